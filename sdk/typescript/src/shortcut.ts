// Sends small requests to a server on this host with Node's own client, where fetch would take a third of a call's time.

import type { Agent, IncomingMessage } from "node:http";

/** The part of fetch's Response that the SDK reads. */
export interface Reply {
  status: number;
  headers: { get(name: "location"): string | null };
  text(): Promise<string>;
  arrayBuffer(): Promise<ArrayBuffer>;
  body: { getReader(): BodyReader } | null;
}

export interface BodyReader {
  read(): Promise<{ value?: Uint8Array }>;
  cancel(): Promise<void>;
}

export type Shortcut = (address: string, init: { method: string; headers: Record<string, string>; signal?: AbortSignal }, body?: string) => Promise<Reply>;

/** A socket takes this many characters at once, so no answer can come in the middle of them. */
export const small = 4096;

let agent: Agent | undefined;

/** There is none to another host, or outside of Node. */
export function shortcutTo(url: string): Shortcut | undefined {
  if (typeof process === "undefined" || !process.versions.undici || !/^http:\/\/(localhost|127(\.\d+){3}|\[::1\])([:/]|$)/.test(url)) return undefined;
  const http = process.getBuiltinModule?.("node:http");
  if (!http) return undefined;
  agent ??= new http.Agent({ keepAlive: true, maxFreeSockets: 32, timeout: 60_000 }); // Only an idle socket ends at its timeout.
  return (address, { method, headers, signal }, body) =>
    new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const request = http.request(address, { method, headers, agent }, (message) => resolve(replyOf(message)));
      // Node's own option would stay with the socket, and end a later request on it.
      const abort = (): void => void request.destroy(new Error("the request was aborted"));
      signal?.addEventListener("abort", abort);
      request.on("close", () => signal?.removeEventListener("abort", abort));
      request.on("error", reject).end(body);
    });
}

function replyOf(message: IncomingMessage): Reply {
  if (message.statusCode === 204) message.resume(); // Nobody reads it, and its socket is free only then.
  const whole = async (): Promise<Buffer> => {
    const parts: Buffer[] = [];
    for await (const part of message) parts.push(part as Buffer);
    return Buffer.concat(parts);
  };
  const getReader = (): BodyReader => {
    const parts = message[Symbol.asyncIterator]() as AsyncIterator<Buffer, undefined>;
    return {
      read: async () => ({ value: (await parts.next()).value }),
      cancel: () => Promise.resolve(void message.destroy()),
    };
  };
  const headers = { get: (name: "location") => message.headers[name] ?? null };
  return { status: message.statusCode ?? 0, headers, text: async () => (await whole()).toString(), arrayBuffer: async () => new Uint8Array(await whole()).buffer, body: { getReader } };
}
