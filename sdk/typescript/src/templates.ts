import { bytesOf, partsOf, toBase64, type Data } from "./bytes.js";
import { Resource } from "./resource.js";
import { refOf, type Sandbox } from "./sandbox.js";
import { Backoff, type Request, type Transport } from "./transport.js";
import type { Login, Network, Ref, Size } from "./types.js";
import { fromWire, segment, toWire } from "./wire.js";

/** An event of a pull or a build. */
export interface Progress {
  type: "layer" | "step" | "output" | "result";
  text?: string;
  /** `total` is 0 if it is not known. */
  layer?: { layer: number; layers: number; bytes: number; total: number; done: boolean; cached: boolean };
  /** In the pull of a list, the image that the event is about. */
  reference?: string;
  result?: PullResult;
}

interface Watched {
  onProgress?: (progress: Progress) => unknown;
  signal?: AbortSignal;
}

/** Returns what the last line, whose type is `result`, has. */
function follow<Value>(transport: Transport, request: Request, result: string, onProgress: Watched["onProgress"]): Promise<Value> {
  return transport.retrying(request, async () => {
    let last: unknown;
    for await (const line of transport.lines(request, [result])) {
      if (line.type === result) last = line[result];
      else await onProgress?.(fromWire(line));
    }
    return fromWire(last);
  });
}

export interface Image {
  reference: string;
  digest: string;
  layers: number;
  /** Unpacked, with what it shares. */
  sizeBytes: number;
  /** Its next use fetches the same digest again. */
  evicted: boolean;
  pulledAt: Date;
}

/** An image of a list, or why its pull has failed. */
export interface PullResult {
  /** As it was given. */
  reference: string;
  image?: Image;
  /** A pull that has failed with the code "unavailable" may work later. */
  error?: { code: string; message: string };
}

export interface PullOptions extends Watched {
  /** By registry, such as ghcr.io. The server does not store them. */
  registryLogins?: Record<string, Login>;
  /** Does nothing if the image is there, as a create would. */
  ifMissing?: boolean;
}

export class Images extends Resource {
  /** Fetches one, or asks again what its tag stands for. */
  pull(image: string, { onProgress, signal, ...options }: PullOptions = {}): Promise<Image> {
    return follow(this.transport, { method: "POST", path: "/images/pull", json: { ...options, image }, repeatable: true, signal }, "image", onProgress);
  }

  /** Pulls up to 5,000, and returns their results in the same order. An image that fails does not fail the call. */
  pullList(images: string[], { onProgress, signal, ...options }: PullOptions = {}): Promise<PullResult[]> {
    return follow(this.transport, { method: "POST", path: "/images/pull-list", json: { ...options, images }, repeatable: true, signal }, "results", onProgress);
  }

  list(): Promise<Image[]> {
    return this.transport.all("/images", "images");
  }

  /** Reads a template, or else an image that has been pulled, as an OCI archive. Docker loads it under `tag`, or its own name. */
  async export(image: string, { tag }: { tag?: string } = {}): Promise<ReadableStream<Uint8Array>> {
    return this.transport.download({ method: "GET", path: "/images/export", query: { image, tag } });
  }

  /** What all the project's images, templates and cached steps take together. */
  async diskBytes(): Promise<number> {
    return (await this.transport.call<{ diskBytes: number }>("GET", "/images", { query: { limit: 1 } })).diskBytes;
  }

  /** Sandboxes, snapshots and templates keep what they need of it. */
  async delete(image: string): Promise<void> {
    await this.transport.call("DELETE", "/images", { query: { image } });
  }
}

/** What runs before a template's snapshot is taken. Each probe that is set must succeed. */
export interface Startup {
  /** It runs on in every sandbox, as the process "start". */
  command?: string;
  readyPort?: number;
  /** It must answer a GET at `readyPort` with a status below 400. */
  readyPath?: string;
  readyCommand?: string;
  /** Defaults to a minute. A stack gets this long too, or by default five minutes. */
  timeoutMs?: number;
  /** Has sandboxes be copies of one run. Otherwise a command that leaves programs running is run for each. */
  copies?: boolean;
  /** Starts the build's ENTRYPOINT and CMD, and probes with its HEALTHCHECK. `command` then replaces CMD, and `readyCommand` HEALTHCHECK. */
  useEntrypoint?: boolean;
}

export interface TemplateSettings extends Size {
  start?: Startup;
  isolation?: "gvisor" | "microvm";
  /** How many sandboxes are kept ready. */
  pool?: number;
}

/** One tag of a template. */
export interface Template extends TemplateSettings {
  /** NAME:TAG. */
  name: string;
  sizeBytes: number;
  builtAt: Date;
  /** The rules and limits that its start command has, and its sandboxes inherit. */
  network?: Network;
  /** Set if its sandboxes run a stack. */
  compose?: Compose;
}

/** A stack of containers, which runs in each sandbox of a template. */
export interface Compose {
  /** Paths in the build's context. Without any, docker compose looks for its usual names. */
  files?: string[];
}

export type BuildStep = { run: string } | { copy: string[]; to: string } | { env: Record<string, string> } | { workdir: string } | { user: string };

/** It has a `dockerfile`, or `from` and `steps`, or only `compose`. */
export interface BuildOptions extends TemplateSettings, Watched {
  /** The text of one. */
  dockerfile?: string;
  /** An image, or template:NAME. Defaults to template:base, or with `compose` to template:docker. */
  from?: string;
  steps?: BuildStep[];
  /** After any other steps, copies the whole context to /app, and pulls and builds the stack's images. */
  compose?: Compose;
  /** A tar of the files to copy from. It may be compressed. */
  context?: Data;
  /** The text of an ignore file, in place of any in the context. */
  dockerignore?: string;
  /** More for the same name. */
  tags?: string[];
  /** Values for ARG. */
  args?: Record<string, string>;
  /** The stage to stop at. */
  target?: string;
  /** Replace stages and images by name. Each is docker-image://REFERENCE, template:NAME or a URL. */
  namedContexts?: Record<string, string>;
  noCache?: boolean;
  /** Asks again what the base images' tags stand for. */
  pull?: boolean;
  /** That of the steps. The template keeps its rules and limits. */
  network?: Network;
  registryLogins?: Record<string, Login>;
  /** For RUN --mount=type=secret, by id. The server does not store them. */
  secrets?: Record<string, string | Uint8Array>;
  /** The text of private keys without a passphrase for RUN --mount=type=ssh, by id. A mount without an id takes `default`. */
  ssh?: Record<string, string[]>;
}

export interface CommitOptions extends TemplateSettings, Watched {
  /** More for the same name. */
  tags?: string[];
  /** Keeps the sandbox's own variables, which may be secrets. */
  withVariables?: boolean;
  /** More variables for the template. */
  env?: Record<string, string>;
  /** Only rules and limits. It defaults to those that the sandbox has. */
  network?: Network;
}

/** One attempt to make a template. */
export interface Build {
  id: string;
  template: string;
  tags: string[];
  state: "building" | "succeeded" | "failed";
  startedAt: Date;
  endedAt?: Date;
}

/** A build's log, to iterate over once. */
export class BuildLog implements AsyncIterable<string> {
  /** Set once the loop has ended, to the build as it is then. */
  build?: Build;
  readonly #parts: AsyncGenerator<string>;

  /** @internal */
  constructor(transport: Transport, request: Request) {
    this.#parts = this.read(transport, request);
  }

  [Symbol.asyncIterator](): AsyncGenerator<string> {
    return this.#parts;
  }

  private async *read(transport: Transport, request: Request): AsyncGenerator<string> {
    const backoff = new Backoff(transport);
    for (let begun = false; ; ) {
      try {
        for await (const { text, build } of transport.lines(request, ["end"])) {
          if (build) this.build = fromWire(build);
          if (!text) continue;
          begun = true;
          yield text as string;
        }
        return;
      } catch (error) {
        if (begun) throw error; // Another try would repeat what it has given.
        await backoff.wait(error, request);
      }
    }
  }
}

export class Templates extends Resource {
  /** Makes one, as NAME or NAME:TAG. The name changes only if all goes well. To abort ends the build. */
  async build(name: string, { onProgress, signal, context, secrets, ssh, ...options }: BuildOptions): Promise<Template> {
    const encoded = secrets && Object.fromEntries(Object.entries(secrets).map(([id, value]) => [id, toBase64(bytesOf(value))]));
    const json = JSON.stringify({ ...(toWire(options) as object), secrets: encoded, ssh }); // The ids keep their case.
    async function* withContext(files: Data): AsyncGenerator<Uint8Array | string> {
      yield json;
      yield* partsOf(files);
    }
    const request = { method: "POST", path: `/templates/${segment(name)}/build`, data: context ? withContext(context) : json, signal };
    return follow(this.transport, request, "template", onProgress);
  }

  /** Makes one of the files of a sandbox, a step or a snapshot, which stays as it is. Volumes, secrets and Docker's storage are not kept. */
  async commit(from: Sandbox | Ref, name: string, { onProgress, signal, ...options }: CommitOptions = {}): Promise<Template> {
    const request = { method: "POST", path: `/templates/${segment(name)}/commit`, json: { ...options, from: refOf(from) }, signal };
    return follow(this.transport, request, "template", onProgress);
  }

  /** The running and recent ones, newest first. */
  async builds(template?: string): Promise<Build[]> {
    return (await this.transport.call<{ builds: Build[] }>("GET", "/builds", { query: { template } })).builds;
  }

  /** A build's log in parts, with `follow` until the build ends. */
  buildLog(id: string, { follow = false, signal }: { follow?: boolean; signal?: AbortSignal } = {}): BuildLog {
    return new BuildLog(this.transport, { method: "GET", path: `/builds/${segment(id)}/log`, query: { follow }, signal });
  }

  /** The project's own, by name. */
  list(): Promise<Template[]> {
    return this.transport.all("/templates", "templates");
  }

  async get(name: string): Promise<Template> {
    return this.transport.call("GET", `/templates/${segment(name)}`);
  }

  /** Gives it another name or tag, or moves that to it. */
  async tag(name: string, newName: string): Promise<Template> {
    return this.transport.call("POST", `/templates/${segment(name)}/tags`, { json: { name: newName }, repeatable: true });
  }

  /** Changes how many of its sandboxes are kept ready. */
  async setPool(name: string, pool: number): Promise<Template> {
    return this.transport.call("PATCH", `/templates/${segment(name)}`, { json: { pool }, repeatable: true });
  }

  /** Removes one tag. Its sandboxes run on. */
  async delete(name: string): Promise<void> {
    await this.transport.call("DELETE", `/templates/${segment(name)}`);
  }
}
