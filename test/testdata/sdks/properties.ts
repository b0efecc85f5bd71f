// However a stream is split or cut, its output is exact; and one that is garbled gives a RametError. A cancel starts nothing.

import assert from "node:assert/strict";
import { subscribe } from "node:diagnostics_channel";
import { once } from "node:events";
import { createServer } from "node:http";
import { Readable } from "node:stream";
import { Client, RametError } from "ramet";

let state = Number(process.env.RAPID_SEED) || 1;
const below = (limit: number) => (state = (state * 48271) % 2147483647) % limit;
const started = { id: "p", pid: 2, command: "c", user: "user", pty: false, started_at: "2026-01-02T03:04:05.123456789Z", newer: 1 };

function* pieces(whole: Buffer, most: number) {
  for (let at = 0; at < whole.length; ) yield { at, data: whole.subarray(at, (at += 1 + below(most))) };
}

function streamOf(output: Buffer, begin: number): Buffer {
  const chunks = [...pieces(output.subarray(begin), 9)].map(({ at, data }) => ({ type: "stdout", offset: begin + at, data: data.toString("base64") }));
  const exit = { type: "exit", exit: { outcome: "exited", exit_code: 0, duration_ms: 1 } };
  return Buffer.from([{ type: "process", process: started }, { type: "keepalive" }, { type: "newer" }, ...chunks, exit].map((line) => `${JSON.stringify(line)}\n`).join(""));
}

function run(bodyFor: (begin: number) => Buffer, retryForMs: number) {
  const fetch = async (url: unknown) => {
    const body = bodyFor(Number(new URL(String(url)).searchParams.get("stdout_offset")));
    return new Response(Readable.from([...pieces(body, 80)].map(({ data }) => data)));
  };
  return new Client({ url: "127.0.0.1:9", apiKey: "key", retryForMs, fetch }).sandbox("s").run("c");
}

async function cancelStartsNothing() {
  const stop = new AbortController();
  const sent: [string, boolean][] = [];
  const fetch = async (url: unknown, init?: RequestInit) => {
    sent.push([new URL(String(url)).pathname.replace("/api/v1/sandboxes/s", ""), init?.signal?.aborted === false]);
    stop.abort();
    return sent.length === 1 ? Response.json({ code: "rate_limited" }, { status: 429 }) : new Response(null, { status: 204 });
  };
  await assert.rejects(new Client({ url: "127.0.0.1:9", apiKey: "key", fetch }).sandbox("s").run("c", { signal: stop.signal }), DOMException);
  assert.deepEqual(sent, [["/exec/stream", true], ["/cancel", true]]);
}

/** It must come before any other use of fetch. */
async function firstRequestWaitsWithoutLimit() {
  const limits: unknown[] = [];
  const server = createServer((_, answer) => answer.end("{}")).listen(0, "127.0.0.1");
  await once(server, "listening");
  subscribe("undici:request:create", (message) => limits.push((message as { request: { headersTimeout: unknown } }).request.headersTimeout));
  await new Client({ url: `127.0.0.1:${(server.address() as { port: number }).port}`, apiKey: "key" }).sandbox("s").files.write("f", "");
  server.close();
  assert.deepEqual(limits, [0]);
}

async function main() {
  await firstRequestWaitsWithoutLimit();
  await cancelStartsNothing();
  const alphabet = [...["a", "\n", "é€😀", "\ufeff"].map((text) => Buffer.from(text)), Buffer.of(0xff), Buffer.of(0xe2, 0x82)];
  for (let left = 50; left > 0; left--) {
    const output = Buffer.concat(Array.from({ length: below(30) }, () => alphabet[below(alphabet.length)]));
    const result = await run((begin) => streamOf(output, begin).subarray(0, below(2) ? undefined : below(1000)), 30_000);
    assert.deepEqual([Buffer.from(result.stdoutBytes), result.stdout, result.ok], [output, output.toString(), true]);
  }
  for (let left = 500; left > 0; left--) {
    const whole = streamOf(Buffer.from("some output"), 0);
    const at = below(whole.length - 1);
    await assert.rejects(run(() => Buffer.concat([whole.subarray(0, at), Buffer.of([10, 0, 1][below(3)]), whole.subarray(at)]), 0), RametError);
  }
}

void main().then(() => console.log("passed"));
