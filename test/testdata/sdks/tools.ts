// A scripted model makes the calls of tools.json through the Vercel AI SDK, and checks what that gives it back.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { generateText, stepCountIs } from "ai";
import { MockLanguageModelV3 } from "ai/test";
import { Sandbox } from "ramet";
import { tools } from "ramet/ai";
import { tools as definitions } from "ramet/tools";

type Step = { tool: string; input: object; text: string; images?: number; error?: boolean };
const script: Step[] = JSON.parse(readFileSync(`${process.env.DATA}/sdks/tools.json`, "utf8"));
let calls = 0;

const model = new MockLanguageModelV3({
  async doGenerate() {
    const step = script[calls++];
    return {
      content: step ? [{ type: "tool-call", toolCallId: `call${calls}`, toolName: step.tool, input: JSON.stringify(step.input) }] : [{ type: "text", text: "done" }],
      finishReason: { unified: step ? "tool-calls" : "stop", raw: undefined },
      usage: { inputTokens: { total: 1, noCache: 1, cacheRead: 0, cacheWrite: 0 }, outputTokens: { total: 1, text: 1, reasoning: 0 } },
      warnings: [],
    };
  },
});

async function main() {
  const inPython = execFileSync(process.argv[2], ["-c", "import json, ramet.tools as t; print(json.dumps([vars(each) for each in t.TOOLS]))"]);
  assert.deepEqual(definitions, JSON.parse(String(inPython)));

  await using sandbox = await Sandbox.create({ template: "code-interpreter" });
  assert.equal((await generateText({ model, tools: tools(sandbox), prompt: "go", stopWhen: stepCountIs(50) })).text, "done");
  const last = model.doGenerateCalls[script.length];
  assert.deepEqual(last.tools?.map((tool) => tool.type === "function" && tool.inputSchema), definitions.map((tool) => tool.parameters));
  const results = last.prompt.flatMap((message) => (message.role === "tool" ? message.content : []));
  for (const [index, step] of script.entries()) {
    const result = results[index];
    assert(result.type === "tool-result");
    const { output } = result;
    const [first, ...images] = output.type === "content" ? output.value : [{ text: (output as { value: string }).value }];
    assert.match((first as { text: string }).text, new RegExp(step.text));
    assert.equal(output.type === "error-text", step.error ?? false, step.text);
    assert.equal(images.filter((image) => JSON.stringify(image).includes('"iVBOR')).length, step.images ?? 0);
  }
}

void main().then(() => console.log("passed"));
