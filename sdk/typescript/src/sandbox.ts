import { Client, type Sandboxes } from "./client.js";
import { CellStream, Contexts, type CellOptions } from "./code.js";
import { Desktop } from "./desktop.js";
import { CommandError, ConflictError, invalid, isGone } from "./errors.js";
import type { CellResult, Execution } from "./execution.js";
import { Files } from "./files.js";
import type { Output, OutputHandlers, Result } from "./output.js";
import { Process, startRequest, streamCommand, type Command, type CommandOptions, type ProcessInfo, type StreamOptions } from "./process.js";
import type { Artifact, Snapshot } from "./storage.js";
import { newIdempotencyKey, type RequestOptions, type Transport } from "./transport.js";
import { dial, type Tunnel } from "./tunnel.js";
import type * as api from "./types.js";
import { segment, toWire, ttl } from "./wire.js";

export interface RunOptions extends StreamOptions, OutputHandlers {
  /** Throws a CommandError unless the command exits with 0. */
  check?: boolean;
}

export interface RunCodeOptions extends CellOptions, OutputHandlers {
  onResult?: (result: CellResult) => unknown;
}

/** The children of a fork. `close`, or `await using`, closes all that are still in the array. */
export type Forks = Sandbox[] & AsyncDisposable & { close(): Promise<void> };

function forksOf(children: Sandbox[]): Forks {
  const value = async (): Promise<void> => {
    for (const closed of await Promise.allSettled(children.map((child) => child.close()))) if (closed.status === "rejected") throw closed.reason;
  };
  return Object.defineProperties(children, { close: { value }, [Symbol.asyncDispose]: { value } }) as Forks;
}

/** @internal */
export function refOf(state: Sandbox | api.Ref): api.Ref {
  return state instanceof Sandbox ? { sandbox: state.id } : state;
}

let shared: Client | undefined;

function sandboxesOf(client?: Client): Sandboxes {
  return (client ?? (shared ??= new Client())).sandboxes;
}

/** An isolated Linux machine. `await using` closes it. */
export class Sandbox implements AsyncDisposable {
  readonly files: Files;
  readonly contexts: Contexts;
  readonly #client: Client;
  readonly #transport: Transport;
  readonly #path: string;
  #info?: api.SandboxInfo;

  /** @internal */
  constructor(
    client: Client,
    readonly id: string,
    info?: api.SandboxInfo,
  ) {
    this.#client = client;
    this.#transport = client.transport;
    this.#path = `/sandboxes/${segment(id)}`;
    this.#info = info;
    this.files = new Files(this.#transport, this.#path);
    this.contexts = new Contexts(this.#transport, this.#path);
  }

  /** Returns a new, running sandbox. Without a `client`, the server is found as by `new Client()`. */
  static async create({ client, ...options }: api.CreateOptions & { client?: Client } = {}): Promise<Sandbox> {
    return sandboxesOf(client).create(options);
  }

  /** Finds one by its id or name. */
  static async get(id: string, { client }: { client?: Client } = {}): Promise<Sandbox> {
    return sandboxesOf(client).get(id);
  }

  /** Lists the project's, newest first. */
  static async list({ client, ...filter }: api.Filter & { client?: Client } = {}): Promise<Sandbox[]> {
    return sandboxesOf(client).list(filter);
  }

  get client(): Client {
    return this.#client;
  }

  get desktop(): Desktop {
    return new Desktop(this);
  }

  /** What the server last said of it. Each call that changes it updates this. */
  get info(): api.SandboxInfo {
    if (!this.#info) throw new ConflictError("this handle has only an id; call refresh() first", "conflict");
    return this.#info;
  }

  refresh(): Promise<api.SandboxInfo> {
    return this.update("GET", "");
  }

  /** Runs a command to its end, and gathers its output in memory. */
  async run(command: Command, { check, onStdout, onStderr, ...options }: RunOptions = {}): Promise<Result> {
    const result = await this.stream(command, options).result({ onStdout, onStderr });
    if (check && !result.ok) throw new CommandError(result);
    return result;
  }

  /** Runs a command for a `for await` loop over its output. To leave the loop early kills it. */
  stream(command: Command, options: StreamOptions = {}): Output {
    return streamCommand(this.#transport, this.#path, command, options);
  }

  /** Starts a command in the background. */
  async start(command: Command, options: CommandOptions = {}): Promise<Process> {
    const request = startRequest(`${this.#path}/processes`, command, options);
    return this.processOf(await this.call("POST", "/processes", { json: request.json, idempotencyKey: request.idempotencyKey }));
  }

  /** Finds a command that is running or has recently ended. */
  async process(id: string): Promise<Process> {
    return this.processOf(await this.call("GET", `/processes/${segment(id)}`));
  }

  /** Lists those, oldest first. */
  async processes(): Promise<Process[]> {
    return (await this.call<{ processes: ProcessInfo[] }>("GET", "/processes")).processes.map((info) => this.processOf(info));
  }

  /** Runs code in an interpreter that keeps its variables between calls. */
  async runCode(code: string, { onStdout, onStderr, onResult, ...options }: RunCodeOptions = {}): Promise<Execution> {
    const cell = this.streamCode(code, options);
    for await (const event of cell) {
      if (event.type === "result") await onResult?.(event.result);
      else if (event.type !== "error") await (event.type === "stdout" ? onStdout : onStderr)?.(event.text);
    }
    return cell.execution;
  }

  /** Runs code for a `for await` loop over its events. To leave the loop early cancels it. */
  streamCode(code: string, options: CellOptions = {}): CellStream {
    return new CellStream(this.#transport, this.#path, code, options);
  }

  /** Kills the command, or interrupts the cell, that has this key. One that has not begun never does. */
  cancel(idempotencyKey: string): Promise<void> {
    return this.call("POST", "/cancel", { json: { idempotencyKey }, repeatable: true });
  }

  /** Returns a copy that carries on from the present state: processes, memory and files. This one runs on. */
  fork(options?: api.ForkOptions): Promise<Sandbox>;
  /** Returns up to 100 such copies. */
  fork(count: number, options?: api.ForkOptions): Promise<Forks>;
  async fork(first?: number | api.ForkOptions, second?: api.ForkOptions): Promise<Sandbox | Forks> {
    const [count, { idempotencyKey, ...options } = {}] = typeof first === "number" ? [first, second] : [1, first];
    if ("count" in options) throw invalid("count", "is the first argument of fork");
    const json = { ...options, count };
    const { sandboxes } = await this.call<{ sandboxes: api.SandboxInfo[] }>("POST", "/fork", { json, idempotencyKey: idempotencyKey || newIdempotencyKey() });
    const children = sandboxes.map((info) => new Sandbox(this.#client, info.id, info));
    return typeof first === "number" ? forksOf(children) : children[0];
  }

  /** Has this fork go on as its parent, or as the ancestor `into`, and returns that. It keeps its id, name and token. */
  async promote({ into }: { into?: Sandbox | string } = {}): Promise<Sandbox> {
    const info = await this.call<api.SandboxInfo>("POST", "/promote", { json: { into: into instanceof Sandbox ? into.id : into } });
    return new Sandbox(this.#client, info.id, info);
  }

  /** Names its files at one of its steps. */
  at(step: number): api.Ref {
    return { sandbox: this.id, step };
  }

  /** Lists how its files differ from those of another state, by default the template. */
  diff(from: Sandbox | api.Ref = {}, options?: api.DiffOptions): Promise<api.Diff> {
    return this.#client.diff(from, this, options);
  }

  /** Brings in what another has changed in its files since `base`, by default the last state that both come from. */
  async merge(from: Sandbox | api.Ref, { base, ...options }: api.Paths & { base?: Sandbox | api.Ref; dryRun?: boolean } = {}): Promise<api.Merge> {
    return this.call("POST", "/merge", { json: { ...options, from: refOf(from), base: base && refOf(base) } });
  }

  /** The history of a sandbox that was created with one, oldest first. */
  steps(): Promise<api.Step[]> {
    return this.#transport.all(`${this.#path}/steps`, "steps", {}, "from");
  }

  /** Its steps, and also which were dropped, when and why. */
  async timeline(): Promise<api.Timeline> {
    const all: api.Timeline = { dropped: [], steps: [] };
    for await (const page of this.#transport.pages<Partial<api.Timeline>>(`${this.#path}/steps`, {}, "from")) {
      all.dropped.push(...(page.dropped ?? []));
      all.steps.push(...(page.steps ?? []));
    }
    return all;
  }

  /** Takes its processes, memory and files to a step. The later steps stay. */
  rewind(step: number): Promise<api.SandboxInfo> {
    return this.update("POST", "/rewind", { json: { step } });
  }

  /** Stores its present state. It stays as it is. */
  snapshot(options: { name?: string; filesOnly?: boolean } = {}): Promise<Snapshot> {
    return this.call("POST", "/snapshots", { json: options });
  }

  /** Replaces its processes, memory and files with a snapshot's. */
  rollBack(snapshot: string): Promise<api.SandboxInfo> {
    return this.update("POST", "/rollback", { json: { snapshot } });
  }

  /** Stores it on the server's disk, and frees its memory. Its next use resumes it. `filesOnly` drops its processes. */
  pause(options: { filesOnly?: boolean } = {}): Promise<api.SandboxInfo> {
    return this.update("POST", "/pause", { json: options, repeatable: true });
  }

  /** Resolves once it takes commands. `filesOnly` boots afresh on its files. */
  resume(options: { ttlMs?: number; filesOnly?: boolean } = {}): Promise<api.SandboxInfo> {
    return this.update("POST", "/resume", { json: options, repeatable: true });
  }

  /** Pauses it, and moves it to the server's archive now. */
  archive(): Promise<api.SandboxInfo> {
    return this.update("POST", "/archive", { repeatable: true });
  }

  /** Its programs run on. Memory can shrink only while it runs, and the disk can only grow. */
  resize(size: api.Size): Promise<api.SandboxInfo> {
    return this.update("POST", "/resize", { json: size, repeatable: true });
  }

  /** Makes it live for so long from now, or with Infinity until it is closed. */
  setTtl(ttlMs: number): Promise<api.SandboxInfo> {
    return this.update("PATCH", "", { json: ttl(ttlMs), repeatable: true });
  }

  setIdle(idle: api.Idle): Promise<api.SandboxInfo> {
    return this.update("PATCH", "", { json: { idle }, repeatable: true });
  }

  /** Replaces all of them. */
  setLabels(labels: Record<string, string>): Promise<api.SandboxInfo> {
    return this.update("PATCH", "", { json: { labels }, repeatable: true });
  }

  /** Replaces all of them. */
  setMounts(mounts: api.Mount[]): Promise<api.SandboxInfo> {
    return this.update("PUT", "/mounts", { json: { mounts }, repeatable: true });
  }

  /** Replaces the settings, or `only` some of them, and cuts the connections that they forbid. */
  setNetwork(network: api.Network, options: { only?: (keyof api.Network)[] } = {}): Promise<api.SandboxInfo> {
    const fields = Object.fromEntries((options.only ?? []).map((field) => [field, true]));
    const only = Object.keys(toWire(fields) as object);
    return this.update("PUT", "/network", { json: network, query: { only }, repeatable: true });
  }

  /** Its connections, look-ups and refusals, the latest first. */
  async traffic(): Promise<api.Traffic[]> {
    return (await this.call<{ traffic: api.Traffic[] }>("GET", "/traffic")).traffic;
  }

  /** A port's URL, whether or not anything listens there yet. */
  port(port: number): Promise<api.Port> {
    return this.call("GET", `/ports/${segment(String(port))}`);
  }

  /** Signs a link that opens a port in a browser, by default for an hour. */
  link(port: number, options: { ttlMs?: number } = {}): Promise<api.Link> {
    return this.call("POST", `/ports/${segment(String(port))}/links`, { json: options, repeatable: true });
  }

  /** Opens a TCP connection to a port inside it. A browser cannot. */
  dial(port: number): Promise<Tunnel> {
    return dial(this.#transport, `${this.#path}/ports/${segment(String(port))}/tunnel`);
  }

  /** Keeps a file, or a directory as tar, beyond the sandbox's life: by default for ever. */
  saveArtifact(path: string, options: { name?: string; user?: string; ttlMs?: number } = {}): Promise<Artifact> {
    return this.call("POST", "/artifacts", { json: { ...options, path } });
  }

  /** Neither resumes it nor keeps it from being idle. */
  metrics(): Promise<api.Metrics> {
    return this.call("GET", "/metrics");
  }

  /** Pauses a persistent sandbox, and deletes any other. One that is gone already is no error. */
  async close(): Promise<void> {
    try {
      await this.call("POST", "/close", { repeatable: true });
    } catch (error) {
      if (!isGone(error)) throw error;
    }
  }

  /** Ends it, even if it is persistent. */
  delete(): Promise<void> {
    return this.#transport.end("DELETE", this.#path);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  private call<Answer>(method: string, route: string, options?: RequestOptions): Promise<Answer> {
    return this.#transport.call(method, this.#path + route, options);
  }

  private async update(method: string, route: string, options?: RequestOptions): Promise<api.SandboxInfo> {
    return (this.#info = await this.call<api.SandboxInfo>(method, route, options));
  }

  private processOf(info: ProcessInfo): Process {
    return new Process(this.#transport, this.#path, info);
  }
}
