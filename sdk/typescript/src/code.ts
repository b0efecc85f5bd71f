import { RametError } from "./errors.js";
import { CellResult, Execution, type CellError } from "./execution.js";
import { Backoff, newIdempotencyKey, type Line, type Request, type Transport } from "./transport.js";
import { fromWire, segment } from "./wire.js";

export interface CellOptions {
  /** python (the default), javascript, typescript, bash, or the name of a Jupyter kernel. */
  language?: string;
  /** Defaults to the one named after the language, which starts on first use. */
  context?: string;
  /** When to interrupt the cell. The context keeps its variables. */
  timeoutMs?: number;
  /** Makes a second run with it find the first one's cell. */
  idempotencyKey?: string;
  /** Cancels the cell, unless it was given an `idempotencyKey` to be found again by. */
  signal?: AbortSignal;
}

export type CellEvent = { type: "stdout" | "stderr"; text: string } | { type: "result"; result: CellResult } | { type: "error"; error: CellError };

/** A cell's events, to iterate over once. A broken stream is picked up where it broke. */
export class CellStream implements AsyncIterable<CellEvent> {
  /** All that has come so far. It has its outcome once the loop has ended. */
  readonly execution = new Execution();
  readonly #events: AsyncGenerator<CellEvent>;
  /** A repeated request sends everything again, so these say what to pass over. */
  readonly #seen = { text: 0, result: 0 };

  /** @internal */
  constructor(transport: Transport, sandboxPath: string, code: string, { idempotencyKey, signal, ...options }: CellOptions) {
    const request = { method: "POST", path: `${sandboxPath}/code/stream`, json: { ...options, code }, idempotencyKey: idempotencyKey || newIdempotencyKey(), signal };
    this.#events = this.read(transport, request, idempotencyKey ? undefined : () => transport.abandon(sandboxPath, request));
  }

  [Symbol.asyncIterator](): AsyncGenerator<CellEvent> {
    return this.#events;
  }

  private async *read(transport: Transport, request: Request, abandoned?: () => Promise<void>): AsyncGenerator<CellEvent> {
    request.signal?.throwIfAborted();
    let refused = false;
    const backoff = new Backoff(transport);
    const opened = (): void => {
      backoff.opened();
      request.query = { resume: true }; // From now on a sandbox that lacks the cell has been rewound, and must not run it again.
    };
    try {
      while (!this.execution.outcome) {
        try {
          for await (const line of transport.lines(request, ["end"], opened)) {
            const event = this.take(line);
            if (!event) continue;
            backoff.reset();
            yield event;
          }
        } catch (error) {
          await backoff.wait(error, request);
        }
      }
    } catch (error) {
      refused = error instanceof RametError;
      throw error;
    } finally {
      if (!this.execution.outcome && !refused) await abandoned?.();
    }
  }

  private take(line: Line): CellEvent | undefined {
    const { execution } = this;
    const { type } = line;
    const position = line.position as number;
    if ((type === "stdout" || type === "stderr") && position > this.#seen.text) {
      const text = (line.text as string | undefined) ?? "";
      this.#seen.text = position;
      execution[type] += text;
      return { type, text };
    } else if (type === "result" && position > this.#seen.result) {
      const { data, main, truncated } = line.result as CellResult;
      const result = new CellResult(data, main, truncated);
      this.#seen.result = position;
      execution.results.push(result);
      execution.truncated ||= truncated;
      return { type, result };
    } else if (type === "error" && !execution.error) {
      execution.error = line.error as CellError;
      return { type, error: execution.error };
    }
    execution.truncated ||= type === "truncated";
    if (type === "end") Object.assign(execution, fromWire(line.end));
    return undefined;
  }
}

/** One interpreter, with variables of its own. */
export interface Context {
  id: string;
  language: string;
  state: "idle" | "busy" | "dead";
}

/** A sandbox's interpreters. */
export class Contexts {
  readonly #transport: Transport;
  readonly #path: string;

  /** @internal */
  constructor(transport: Transport, sandboxPath: string) {
    this.#transport = transport;
    this.#path = `${sandboxPath}/contexts`;
  }

  /** Starts another one. Pass its id as a cell's `context`. */
  async create(options: { language?: string; cwd?: string; user?: string } = {}): Promise<Context> {
    return this.#transport.call("POST", this.#path, { json: options, idempotencyKey: newIdempotencyKey() });
  }

  async list(): Promise<Context[]> {
    return (await this.#transport.call<{ contexts: Context[] }>("GET", this.#path)).contexts;
  }

  /** Starts it afresh, without its variables. */
  async restart(id: string): Promise<void> {
    await this.#transport.call("POST", `${this.#path}/${segment(id)}/restart`);
  }

  /** Interrupts the running cell, if there is one. The variables stay. */
  async interrupt(id: string): Promise<void> {
    await this.#transport.call("POST", `${this.#path}/${segment(id)}/interrupt`);
  }

  /** Ends it, with all that it started. */
  async delete(id: string): Promise<void> {
    await this.#transport.call("DELETE", `${this.#path}/${segment(id)}`);
  }
}
