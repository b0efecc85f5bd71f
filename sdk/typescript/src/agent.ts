import { concat, newDecoder } from "./bytes.js";
import { AgentEndedError, CommandNotFoundError, ConflictError, isGone } from "./errors.js";
import type { Process } from "./process.js";
import type { Sandbox } from "./sandbox.js";
import { newIdempotencyKey } from "./transport.js";

/** It asks for no permission, since the sandbox is the boundary. */
const claude = ["claude", "--print", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json", "--dangerously-skip-permissions"];

export interface AgentOptions {
  cwd?: string;
  /** More of the CLI's, such as ["--model", "sonnet"]. */
  args?: string[];
  env?: Record<string, string>;
}

/** The CLI's own, unchanged. */
export interface AgentEvent {
  type: string;
  [member: string]: unknown;
}

/** One conversation with the Claude Code CLI in a sandbox. */
export class Agent implements AsyncDisposable {
  #offset: number;

  private constructor(
    readonly process: Process,
    offset = 0,
  ) {
    this.#offset = offset;
  }

  static async start(sandbox: Sandbox, { args = [], ...options }: AgentOptions = {}): Promise<Agent> {
    const process = await sandbox.start([...claude, ...args], { ...options, stdinOpen: true }).catch((error: unknown) => {
      throw error instanceof CommandNotFoundError ? new ConflictError("this sandbox has no claude; create one from the template coding-agent", "conflict") : error;
    });
    return new Agent(process);
  }

  /** The same conversation as it goes on in a fork. Call it before reading on in this one. */
  async within(fork: Sandbox): Promise<Agent> {
    return new Agent(await fork.process(this.process.id), this.#offset);
  }

  /** Begins a turn. During one, this steers it: the model reads the text after its next tool call, or else in a turn of its own. */
  prompt(text: string): Promise<void> {
    return this.send({ type: "user", message: { role: "user", content: text } });
  }

  /** Ends the turn in progress, and keeps the conversation. */
  interrupt(): Promise<void> {
    return this.send({ type: "control_request", request_id: newIdempotencyKey(), request: { subtype: "interrupt" } });
  }

  /** Those that have not been read, up to the one of type result that ends a turn. To leave the loop loses none. */
  async *events({ signal }: { signal?: AbortSignal } = {}): AsyncGenerator<AgentEvent> {
    let unread: Uint8Array = new Uint8Array();
    for await (const chunk of this.process.output({ stdoutOffset: this.#offset, signal })) {
      if (chunk.stream === "stdout") unread = concat([unread, chunk.data]);
      for (let end; (end = unread.indexOf(10) + 1); unread = unread.subarray(end)) {
        this.#offset += end;
        const event = eventIn(unread.subarray(0, end));
        if (event) yield event;
        if (event?.type === "result") return;
      }
    }
    throw await this.ended();
  }

  async close(): Promise<void> {
    await this.process.kill().catch((error: unknown) => {
      if (!isGone(error)) throw error;
    });
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  private async send(message: object): Promise<void> {
    await this.process.write(`${JSON.stringify(message)}\n`).catch(async (error: unknown) => {
      throw error instanceof ConflictError ? await this.ended() : error;
    });
  }

  private async ended(): Promise<AgentEndedError> {
    return new AgentEndedError(await this.process.output({ stdoutOffset: this.#offset }).result());
  }
}

function eventIn(line: Uint8Array): AgentEvent | undefined {
  try {
    const event = JSON.parse(newDecoder().decode(line)) as AgentEvent | null;
    return typeof event?.type === "string" ? event : undefined;
  } catch {
    return undefined;
  }
}
