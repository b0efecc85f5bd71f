// A sandbox as tools for a model, for any framework: offer `tools`, and pass each call to `callTool`.

import { concat, newDecoder } from "./bytes.js";
import { Clip, canBeShown, maxImageBytes, maxText } from "./clip.js";
import { ConflictError, invalid, RametError } from "./errors.js";
import type { Sandbox } from "./sandbox.js";

type Property = { type: "string"; description: string } | { type: "integer"; minimum: number; description: string };

export interface Tool {
  name: string;
  description: string;
  /** A JSON Schema. */
  parameters: { type: "object"; properties: Record<string, Property>; required: string[]; additionalProperties: false };
}

export interface ToolOutput {
  text: string;
  /** PNG. */
  images: Uint8Array[];
  isError: boolean;
}

const defaultTimeout = 120;
const maxImages = 10;
const maxCellOutput = 16 << 20;

function define(name: string, description: string, required: string[], given: Record<string, string | Property>): Tool {
  const entries = Object.entries(given).map(([key, each]): [string, Property] => [key, typeof each === "string" ? { type: "string", description: each } : each]);
  return { name, description, parameters: { type: "object", properties: Object.fromEntries(entries), required, additionalProperties: false } };
}

const timeout: Property = { type: "integer", minimum: 1, description: `When to stop it. Default: ${defaultTimeout}.` };
const path = "Absolute, or from the home directory.";

export const tools: readonly Tool[] = [
  define(
    "run_command",
    "Run a bash command in a Linux sandbox, and return its output and exit code. Files persist between calls, but each call is a new shell " +
      "with no input, so cd and export do not. Start a server or a long job in the background, as in `server >/tmp/server.log 2>&1 &`.",
    ["command"],
    { command: "A line or a script for bash.", cwd: "The working directory. Default: the home directory.", timeout_seconds: timeout },
  ),
  define(
    "run_code",
    "Run code in the sandbox's interpreter, like a notebook's cell: variables and imports persist between calls. " +
      "Returns what it prints and the value of its last expression. Matplotlib figures and Pillow images come back as images.",
    ["code"],
    { code: "The code to run.", language: "python (the default), javascript, typescript or bash.", timeout_seconds: timeout },
  ),
  define("read_file", "Read a text file or a PNG image in the sandbox.", ["path"], {
    path,
    offset: { type: "integer", minimum: 0, description: "The byte to begin at." },
  }),
  define("write_file", "Make or replace a text file in the sandbox, with its parent directories.", ["path", "content"], { path, content: "The whole text." }),
  define("list_files", "List a directory in the sandbox.", [], { path: "Default: the home directory." }),
];

/** Those of all the tools. Each has been checked to have its required ones. */
interface Arguments {
  command: string;
  code: string;
  content: string;
  path: string;
  cwd?: string;
  language?: string;
  offset?: number;
  timeout_seconds?: number;
}

/** Carries out a model's call. A refusal is an output too, for the model to read. */
export async function callTool(sandbox: Sandbox, name: string, input: unknown, { signal }: { signal?: AbortSignal } = {}): Promise<ToolOutput> {
  try {
    const tool = tools.find((each) => each.name === name);
    if (!tool) throw invalid("tool", `there is none named ${name}`);
    return { images: [], isError: false, ...(await handlers[name](sandbox, checked(tool, input), signal)) };
  } catch (error) {
    if (!(error instanceof RametError)) throw error;
    return { text: error.message, images: [], isError: true };
  }
}

function checked({ name: tool, parameters }: Tool, input: unknown): Arguments {
  if (typeof input !== "object" || input === null || Array.isArray(input)) throw invalid("arguments", "must be a JSON object");
  const given = new Map<string, unknown>(Object.entries(input).filter(([, value]) => value !== null && value !== undefined));
  for (const name of parameters.required) if (!given.has(name)) throw invalid(name, "is required");
  for (const [name, value] of given) {
    if (!Object.hasOwn(parameters.properties, name)) throw invalid(name, `is not an argument of ${tool}`);
    const schema = parameters.properties[name];
    if (schema.type === "string" && typeof value !== "string") throw invalid(name, "must be a string");
    if (schema.type === "integer" && !(Number.isInteger(value) && (value as number) >= schema.minimum)) {
      throw invalid(name, `must be a whole number from ${schema.minimum} up`);
    }
  }
  return Object.fromEntries(given) as unknown as Arguments;
}

type Handler = (sandbox: Sandbox, input: Arguments, signal?: AbortSignal) => Promise<Partial<ToolOutput> & { text: string }>;

const handlers: Record<string, Handler> = {
  async run_command(sandbox, { command, cwd, timeout_seconds = defaultTimeout }, signal) {
    const clip = new Clip();
    const output = sandbox.stream(command, { cwd, timeoutMs: timeout_seconds * 1000, signal });
    for await (const chunk of output) clip.add(chunk.text);
    const { ok, outcome, exitCode, detail } = output.exit ?? {};
    return { text: clip.withNotes(outcome === "exited" ? `exit code ${exitCode}` : outcome, detail), isError: !ok };
  },

  async run_code(sandbox, input, signal) {
    try {
      return await runCell(sandbox, input, new Clip(), signal);
    } catch (error) {
      if (!(error instanceof ConflictError && error.field === "context")) throw error;
    }
    await sandbox.contexts.restart(input.language || "python");
    const clip = new Clip();
    clip.addLine("[The interpreter had died, so this is a new one, without the earlier variables.]");
    return runCell(sandbox, input, clip, signal);
  },

  async read_file(sandbox, { path, offset = 0 }) {
    let data: Uint8Array = new Uint8Array();
    for await (const part of await sandbox.files.stream(path, { offset })) {
      data = concat([data, part]);
      if (data.length > (data[0] === 0x89 ? maxImageBytes : maxText)) break;
    }
    if (canBeShown(data)) return { text: "[images: 1]", images: [data] };
    let end = Math.min(data.length, maxText);
    if (data.subarray(0, end).includes(0)) throw invalid("path", "is neither text nor a small PNG image");
    while (end > maxText - 3 && (data[end] & 0xc0) === 0x80) end--; // Not within a character.
    const more = end < data.length ? `\n[There is more. Call again with the offset ${offset + end}.]` : "";
    return { text: newDecoder().decode(data.subarray(0, end)) + more || "[empty]" };
  },

  async write_file(sandbox, { path, content }) {
    const written = await sandbox.files.write(path, content);
    return { text: `Wrote ${written.size} bytes to ${written.path}.` };
  },

  async list_files(sandbox, { path }) {
    const clip = new Clip();
    const files = await sandbox.files.list(path);
    for (const file of files) clip.addLine(`${file.type}\t${file.size}\t${file.path}`);
    return { text: files.length > 0 ? clip.withNotes() : "[empty]" };
  },
};

async function runCell(sandbox: Sandbox, { code, language, timeout_seconds = defaultTimeout }: Arguments, clip: Clip, signal?: AbortSignal): Promise<ToolOutput> {
  const images: Uint8Array[] = [];
  const cell = sandbox.streamCode(code, { language, timeoutMs: timeout_seconds * 1000, signal });
  let held = 0;
  for await (const event of cell) {
    if (event.type === "result") {
      const { png, text, data } = event.result;
      if (png && canBeShown(png) && images.length < maxImages) images.push(png);
      else clip.addLine(text + (png ? " [not shown: too large, or too many images]" : ""));
      held += JSON.stringify(data).length;
    } else if (event.type === "error") {
      clip.addLine(event.error.traceback || `${event.error.name}: ${event.error.value}`);
    } else {
      clip.add(event.text);
      held += event.text.length;
    }
    if (held > maxCellOutput) return { text: clip.withNotes("interrupted, since it has shown too much"), images, isError: true };
  }
  const { outcome, detail, context, ok } = cell.execution;
  const notes = [outcome !== "ok" && outcome !== "error" && outcome, detail, images.length > 0 && `images: ${images.length}`];
  if (outcome === "interpreter_died" || outcome === "out_of_memory") {
    await sandbox.contexts.restart(context);
    notes.push("the interpreter was restarted, without its variables");
  }
  return { text: clip.withNotes(...notes), images, isError: !ok };
}
