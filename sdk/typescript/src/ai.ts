// Tools for the Vercel AI SDK.

import { jsonSchema, tool, type ToolSet } from "ai";
import { toBase64 } from "./bytes.js";
import type { Sandbox } from "./sandbox.js";
import { callTool, tools as definitions, type ToolOutput } from "./tools.js";

/** It has its images in base64, since a chat keeps it as JSON. */
type Output = Omit<ToolOutput, "images"> & { images: string[] };

/** Pass these as `tools` to generateText or streamText. */
export function tools(sandbox: Sandbox): ToolSet {
  const adapted = definitions.map(({ name, description, parameters }): [string, ToolSet[string]] => [
    name,
    tool<unknown, Output>({
      description,
      inputSchema: jsonSchema<unknown>(parameters),
      async execute(input, { abortSignal }) {
        const output = await callTool(sandbox, name, input, { signal: abortSignal });
        return { ...output, images: output.images.map(toBase64) };
      },
      toModelOutput({ output: { text, images, isError } }) {
        if (isError || images.length === 0) return { type: isError ? "error-text" : "text", value: text };
        return { type: "content", value: [{ type: "text", text }, ...images.map((data) => ({ type: "image-data" as const, data, mediaType: "image/png" }))] };
      },
    }),
  ]);
  return Object.fromEntries(adapted);
}
