import { newDecoder, type Data } from "./bytes.js";
import { Subscription } from "./subscription.js";
import type { Query, Request, Transport } from "./transport.js";

/** For a symbolic link, it describes the link. */
export interface FileInfo {
  path: string;
  type: "file" | "directory" | "symlink" | "other";
  size: number;
  /** In octal, such as "0644". */
  mode: string;
  owner: string;
  group: string;
  modifiedAt: Date;
  /** What a symbolic link points to. */
  target?: string;
}

export interface FileEvent {
  /** A rename is of the old name. */
  type: "create" | "write" | "remove" | "rename" | "chmod";
  path: string;
}

/** A sandbox's files, where a relative path begins at the user's home; or a volume's. */
export class Files {
  readonly #transport: Transport;
  readonly #owner: string;
  readonly #user?: string;

  /** @internal */
  constructor(transport: Transport, owner: string, user?: string) {
    this.#transport = transport;
    this.#owner = owner;
    this.#user = user;
  }

  /** Acts with another user's permissions. What is made belongs to that user. */
  asUser(user: string): Files {
    return new Files(this.#transport, this.#owner, user);
  }

  async read(path: string): Promise<Uint8Array> {
    return this.#transport.bytes(this.request("GET", "", path));
  }

  /** Bytes that are not UTF-8 become U+FFFD. */
  async readText(path: string): Promise<string> {
    return newDecoder().decode(await this.read(path));
  }

  /** Reads a file of any size. */
  async stream(path: string, { offset }: { offset?: number } = {}): Promise<ReadableStream<Uint8Array>> {
    return this.#transport.download(this.request("GET", "", path, { offset }));
  }

  /**
   * Makes or replaces a file, and makes its parents. On an error the old content stays. Without a `mode`, it keeps its own or gets 0o644.
   * With `exclusive`, it is a ConflictError if anything has that name.
   */
  async write(path: string, data: Data, { mode, exclusive }: { mode?: number; exclusive?: boolean } = {}): Promise<FileInfo> {
    return this.call({ ...this.request("PUT", "", path, { mode: octal(mode), exclusive: exclusive || undefined }), data: data ?? {}, repeatable: !exclusive });
  }

  async stat(path: string): Promise<FileInfo> {
    return this.call(this.request("GET", "/stat", path));
  }

  async list(path = ".", { recursive }: { recursive?: boolean } = {}): Promise<FileInfo[]> {
    return (await this.call<{ files: FileInfo[] }>(this.request("GET", "/list", path, { recursive }))).files;
  }

  /** Makes a directory and its parents, unless it is there. Its `mode` defaults to 0o755. */
  async mkdir(path: string, { mode }: { mode?: number } = {}): Promise<FileInfo> {
    return this.call({ ...this.request("POST", "/mkdir", path, { mode: octal(mode) }), repeatable: true });
  }

  async move(path: string, destination: string): Promise<FileInfo> {
    return this.call(this.request("POST", "/move", path, { destination }));
  }

  /** Removes a file or an empty directory, or with `recursive` any directory. */
  async remove(path: string, { recursive }: { recursive?: boolean } = {}): Promise<void> {
    await this.call(this.request("DELETE", "", path, { recursive }));
  }

  /** Reads what is in a directory as tar. The sandbox chose the names in it, so unpack it with care. */
  async readTar(path: string): Promise<ReadableStream<Uint8Array>> {
    return this.#transport.download(this.request("GET", "/archive", path));
  }

  /** Unpacks tar into a directory, which it makes. */
  async writeTar(path: string, archive: Data): Promise<FileInfo> {
    return this.call({ ...this.request("PUT", "/archive", path), data: archive });
  }

  /** Resolves once the watch is in place. It ends by itself when the path is gone. A volume cannot be watched. */
  async watch(path: string, { recursive, signal }: { recursive?: boolean; signal?: AbortSignal } = {}): Promise<Subscription<FileEvent>> {
    const transport = this.#transport;
    const request = this.request("GET", "/watch", path, { recursive });
    async function* events(signal: AbortSignal): AsyncGenerator<FileEvent | undefined> {
      for await (const line of transport.lines({ ...request, signal }, ["end"])) {
        yield line.path === undefined || line.type === "ready" || line.type === "end" ? undefined : (line as unknown as FileEvent);
      }
    }
    return transport.retrying({ ...request, signal }, () => Subscription.open(events, signal));
  }

  private request(method: string, route: string, path: string, more?: Query): Request {
    return { method, path: `${this.#owner}/files${route}`, query: { path, user: this.#user, ...more } };
  }

  private call<Answer>(request: Request): Promise<Answer> {
    return this.#transport.call(request.method, request.path, request);
  }
}

function octal(mode?: number): string | undefined {
  return mode?.toString(8).padStart(4, "0");
}
