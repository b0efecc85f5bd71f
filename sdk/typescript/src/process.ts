import { bytesOf, partsOf, type Data } from "./bytes.js";
import { ConflictError, invalid, isGone, OutputDroppedError } from "./errors.js";
import { Output, withOk, type Exit } from "./output.js";
import { Scope } from "./subscription.js";
import { newIdempotencyKey, type Request, type Transport } from "./transport.js";
import { segment } from "./wire.js";

/** A line for `bash -c`, or a program and its arguments to run without a shell. */
export type Command = string | readonly string[];

export interface TerminalSize {
  columns: number;
  rows: number;
}

export interface CommandOptions {
  env?: Record<string, string>;
  /** Defaults to the user's home. */
  cwd?: string;
  /** USER or USER:GROUP, by name or number. */
  user?: string;
  /** When to kill the command and all that it started. Defaults to never. */
  timeoutMs?: number;
  /** Runs it on a terminal, whose output is all stdout. */
  pty?: TerminalSize;
  /** Keeps the standard input open for `Process.write`. */
  stdinOpen?: boolean;
  /** Makes a second start with it find the first one's process. */
  idempotencyKey?: string;
}

export interface StreamOptions extends CommandOptions {
  /** The whole standard input. */
  stdin?: Data;
  /** Kills the command, unless it was given an `idempotencyKey` to be found again by. */
  signal?: AbortSignal;
}

export interface OutputOptions {
  /** Waits for more until the command ends. This is the default. */
  follow?: boolean;
  /** Where to begin, in bytes. Defaults to the oldest output that is kept. */
  stdoutOffset?: number;
  stderrOffset?: number;
  signal?: AbortSignal;
}

/** @internal */
export interface ProcessInfo {
  id: string;
  pid: number;
  command: string;
  user: string;
  pty: boolean;
  startedAt: Date;
  exit?: Exit;
}

const maxInputPart = 1 << 20;

/** A command in a sandbox. Its fields are as of the call that returned it. */
export class Process {
  readonly id!: string;
  /** Its number inside the sandbox. */
  readonly pid!: number;
  readonly command!: string;
  readonly user!: string;
  readonly pty!: boolean;
  readonly startedAt!: Date;
  /** Missing while it runs. */
  readonly exit?: Exit;
  readonly #transport: Transport;
  readonly #sandboxPath: string;
  readonly #path: string;

  /** @internal */
  constructor(transport: Transport, sandboxPath: string, info: ProcessInfo) {
    Object.assign(this, info, info.exit && { exit: withOk(info.exit) });
    this.#transport = transport;
    this.#sandboxPath = sandboxPath;
    this.#path = `${sandboxPath}/processes/${segment(info.id)}`;
  }

  /** Reads its output. To leave the loop does nothing to the command. */
  output({ follow = true, stdoutOffset = -1, stderrOffset = -1, signal }: OutputOptions = {}): Output {
    const next = { stdout: stdoutOffset, stderr: stderrOffset };
    return new Output({ transport: this.#transport, sandboxPath: this.#sandboxPath, process: this, follow, next, scope: signal && new Scope(signal) });
  }

  /** Waits for its end. `output().result()` also gathers what it prints. */
  async wait({ signal }: { signal?: AbortSignal } = {}): Promise<Exit> {
    const output = this.output({ signal });
    try {
      for await (const chunk of output) void chunk;
    } catch (error) {
      if (!(error instanceof OutputDroppedError && output.exit)) throw error;
    }
    return output.exit as Exit;
  }

  /** Adds to its standard input. */
  async write(data: string | Uint8Array): Promise<void> {
    await this.#transport.call("POST", `${this.#path}/stdin`, { data: bytesOf(data) });
  }

  async closeStdin(): Promise<void> {
    await this.#transport.call("POST", `${this.#path}/stdin`, { query: { close: true }, repeatable: !this.pty });
  }

  /** Sends the rest of its standard input, and then ends that. It gets over a lost connection: a second `feed` skips what the first has delivered. */
  async feed(data: Data): Promise<void> {
    let offset = 0;
    const send = async (part: Uint8Array, close: boolean): Promise<void> => {
      await this.#transport.call("POST", `${this.#path}/stdin`, { query: { offset, close }, data: part, repeatable: true, feed: true });
      offset += part.length;
    };
    for await (const part of partsOf(data)) {
      for (let at = 0; at < part.length; at += maxInputPart) await send(part.subarray(at, at + maxInputPart), false);
    }
    await send(new Uint8Array(), true);
  }

  /** Sends a signal, such as SIGTERM, to its process group. */
  async signal(name: string): Promise<void> {
    await this.#transport.call("POST", `${this.#path}/signal`, { json: { signal: name }, repeatable: name === "SIGKILL" });
  }

  /** Ends it, and all that it started. */
  kill(): Promise<void> {
    return this.signal("SIGKILL");
  }

  async resize(size: TerminalSize): Promise<void> {
    await this.#transport.call("POST", `${this.#path}/resize`, { json: size, repeatable: true });
  }
}

/** @internal */
export function startRequest(path: string, command: Command, { idempotencyKey, ...options }: CommandOptions): Request {
  if (typeof command !== "string" && !Array.isArray(command)) throw invalid("command", "must be a string, or an array of strings");
  const json = { ...options, [typeof command === "string" ? "command" : "argv"]: command };
  return { method: "POST", path, json, idempotencyKey: idempotencyKey || newIdempotencyKey() };
}

/** @internal Starts a command that belongs to its reader. */
export function streamCommand(transport: Transport, sandboxPath: string, command: Command, { stdin, signal, ...options }: StreamOptions): Output {
  const scope = signal || stdin !== undefined ? new Scope(signal) : undefined;
  if (stdin !== undefined) options.stdinOpen = true;
  const start = { ...startRequest(`${sandboxPath}/exec/stream`, command, options), query: { raw: true } };
  let unfed = false;
  const started = (info: ProcessInfo): Process => {
    const process = new Process(transport, sandboxPath, info);
    if (stdin === undefined) return process;
    process.feed(watched(stdin, (error) => { unfed = true; scope?.abort(error); })).catch((error: unknown) => {
      if (!(error instanceof ConflictError || isGone(error))) scope?.abort(error); // A command need not read all of its input.
    });
    return process;
  };
  const abandoned = async (): Promise<void> => {
    if (unfed || !options.idempotencyKey) await transport.abandon(sandboxPath, start);
  };
  return new Output({ transport, sandboxPath, follow: true, next: { stdout: 0, stderr: 0 }, start, started, scope, abandoned });
}

/** Any error of the source itself ends the command, even one that looks like the server's. */
async function* watched(source: Data, failed: (error: unknown) => void): AsyncGenerator<Uint8Array> {
  try {
    yield* partsOf(source);
  } catch (error) {
    failed(error);
    throw error;
  }
}
