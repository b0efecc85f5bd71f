import { concat, fromBase64, newDecoder } from "./bytes.js";
import { ConflictError, isGone, NotFoundError, OutputDroppedError, RametError, SandboxEndedError } from "./errors.js";
import type { Process, ProcessInfo } from "./process.js";
import type { Scope } from "./subscription.js";
import { Backoff, type Line, type Request, type Transport } from "./transport.js";
import { fromWire, segment } from "./wire.js";

/** The end of a command. A command that fails is not an error. */
export interface Exit {
  /** It has exited with 0. */
  ok: boolean;
  outcome: "exited" | "signaled" | "timeout" | "out_of_memory" | "sandbox_lost" | "image_unavailable";
  /** 128 plus its number for a signal, and -1 if the sandbox was lost. */
  exitCode: number;
  signal?: string;
  /** Which limit was reached, or why the sandbox was lost. */
  detail?: string;
  durationMs: number;
}

/** A finished command with all of its output. */
export interface Result extends Exit {
  /** Bytes that are not UTF-8 become U+FFFD. */
  stdout: string;
  stderr: string;
  /** These are exact, and are left out of JSON. */
  readonly stdoutBytes: Uint8Array;
  readonly stderrBytes: Uint8Array;
}

export interface Chunk {
  stream: "stdout" | "stderr";
  /** Where `data` lies in its stream. */
  offset: number;
  data: Uint8Array;
  /** The characters that `data` completes. */
  text: string;
}

/** A promise that one returns is awaited. */
export interface OutputHandlers {
  onStdout?: (text: string) => unknown;
  onStderr?: (text: string) => unknown;
}

/** @internal */
export interface OutputSource {
  transport: Transport;
  sandboxPath: string;
  follow: boolean;
  /** Where each stream goes on from, or -1 for wherever it begins. */
  next: Record<Chunk["stream"], number>;
  /** Either the request that starts the process, or the process. */
  start?: Request;
  process?: Process;
  started?: (info: ProcessInfo) => Process;
  /** Ends the reading. */
  scope?: Scope;
  /** Called if the reader leaves before the end. */
  abandoned?: () => Promise<void>;
}

/** A command's output, to iterate over once. A broken stream is picked up at its offset. */
export class Output implements AsyncIterable<Chunk> {
  /** Set once the loop has ended, unless the command is still running. */
  exit?: Exit;
  readonly #source: OutputSource;
  readonly #chunks = this.read();
  readonly #decoders = { stdout: newDecoder(), stderr: newDecoder() };
  /** Set once output has been missed. Reading goes on, for the sake of the outcome. */
  #gap?: OutputDroppedError;

  /** @internal */
  constructor(source: OutputSource) {
    this.#source = source;
  }

  /** Set before the first chunk. */
  get process(): Process | undefined {
    return this.#source.process;
  }

  [Symbol.asyncIterator](): AsyncGenerator<Chunk> {
    return this.#chunks;
  }

  /** Gathers the rest of the output in memory, up to the command's end. */
  async result(handlers: OutputHandlers = {}): Promise<Result> {
    const chunks: Record<Chunk["stream"], Chunk[]> = { stdout: [], stderr: [] };
    try {
      for await (const chunk of this) {
        chunks[chunk.stream].push(chunk);
        if (chunk.text) await (chunk.stream === "stdout" ? handlers.onStdout : handlers.onStderr)?.(chunk.text);
      }
    } catch (error) {
      if (error instanceof OutputDroppedError && this.exit) error.result = resultOf(this.exit, chunks.stdout, chunks.stderr);
      throw error;
    }
    if (!this.exit) throw new ConflictError("the command has not ended", "conflict");
    return resultOf(this.exit, chunks.stdout, chunks.stderr);
  }

  private async *read(): AsyncGenerator<Chunk> {
    const { scope, abandoned, next } = this.#source;
    let left = true;
    try {
      yield* this.resuming();
      left = false;
    } catch (error) {
      left = !(error instanceof RametError) || scope?.signal.aborted === true;
      throw error;
    } finally {
      scope?.release();
      if (left) await abandoned?.();
    }
    for (const stream of ["stdout", "stderr"] as const) {
      const text = this.exit && this.#decoders[stream].decode();
      if (text) yield { stream, offset: next[stream], data: new Uint8Array(), text };
    }
    if (this.#gap) throw this.#gap;
  }

  private async *resuming(): AsyncGenerator<Chunk> {
    const source = this.#source;
    const backoff = new Backoff(source.transport);
    let resumed = false;
    for (let skipping = false; ; ) {
      const request = { ...this.request(skipping), signal: source.scope?.signal };
      let attached = false;
      try {
        for await (const line of source.transport.lines(request, ["exit", "end"], () => backoff.opened())) {
          if (line.type === "process") {
            [attached, resumed, skipping] = [true, true, false];
            source.process ??= source.started?.(fromWire(line.process));
          } else if (line.type === "stdout" || line.type === "stderr") {
            const chunk = this.chunk(line.type, line);
            if (chunk.data.length === 0) continue;
            backoff.reset();
            yield chunk;
          } else if (line.type === "exit") {
            this.exit = withOk(fromWire<Exit>(line.exit));
          }
        }
        return;
      } catch (error) {
        request.signal?.throwIfAborted(); // Its reason may look like an error of the stream.
        if (error instanceof OutputDroppedError && resumed && !skipping) {
          if (!attached) [this.#gap, skipping] = [this.#gap ?? error, true]; // Otherwise it was too slow, and may find the rest kept.
        } else if (resumed && isGone(error) && (error instanceof SandboxEndedError || (await this.sandboxIsGone()))) {
          this.exit = { ok: false, outcome: "sandbox_lost", exitCode: -1, detail: error.message, durationMs: 0 };
          return;
        } else {
          await backoff.wait(error, request);
        }
      }
    }
  }

  /** To skip is to ask for the oldest output that is kept, wherever that is. */
  private request(skipping: boolean): Request {
    const { start, process, sandboxPath, follow, next } = this.#source;
    if (start && !process) return start;
    const offsets = skipping ? {} : { stdout_offset: next.stdout, stderr_offset: next.stderr };
    return { method: "GET", path: `${sandboxPath}/processes/${segment(process?.id ?? "")}/output`, query: { raw: true, follow, ...offsets } };
  }

  private chunk(stream: Chunk["stream"], line: Line): Chunk {
    const { next } = this.#source;
    const [wanted, offset, sent] = [next[stream], line.offset as number, fromBase64((line.data as string | undefined) ?? "")];
    if (wanted >= 0 && wanted < offset) this.#gap = new OutputDroppedError(`bytes ${wanted} to ${offset} of the ${stream} are no longer kept`, "output_dropped");
    next[stream] = Math.max(wanted, offset + sent.length);
    const data = sent.subarray(Math.max(wanted - offset, 0)); // After a skip, one stream may repeat.
    return { stream, offset: Math.max(wanted, offset), data, text: this.#decoders[stream].decode(data, { stream: true }) };
  }

  private sandboxIsGone(): Promise<boolean> {
    return this.#source.transport.call("GET", this.#source.sandboxPath).then(
      () => false,
      (error: unknown) => error instanceof NotFoundError,
    );
  }
}

/** @internal Adds what the API leaves out. */
export function withOk<End extends Exit>(end: End): End {
  return { ...end, ok: end.outcome === "exited" && end.exitCode === 0 };
}

function resultOf(exit: Exit, stdout: Chunk[], stderr: Chunk[]): Result {
  const text = (chunks: Chunk[]): string => chunks.map((chunk) => chunk.text).join("");
  const bytes = (chunks: Chunk[]): PropertyDescriptor => ({ value: concat(chunks.map((chunk) => chunk.data)) });
  const result = { ...exit, stdout: text(stdout), stderr: text(stderr) };
  return Object.defineProperties(result, { stdoutBytes: bytes(stdout), stderrBytes: bytes(stderr) }) as Result;
}
