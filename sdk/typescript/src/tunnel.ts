import type { Duplex } from "node:stream";
import { ConnectionError } from "./errors.js";
import type { Transport } from "./transport.js";

/** A TCP connection to a port inside a sandbox. To close `writable` says that all has been sent; `readable` fails on a reset. */
export interface Tunnel extends AsyncDisposable {
  readable: ReadableStream<Uint8Array>;
  writable: WritableStream<Uint8Array>;
  /** Hangs up. Unless `writable` was closed first, the other side sees a reset. */
  close(): void;
}

const maxFrame = 256 << 10;

/** @internal */
export async function dial(transport: Transport, path: string): Promise<Tunnel> {
  const socket = await transport.retrying({ method: "GET", path }, () => upgrade(transport, path));
  const broken = (cause: unknown): ConnectionError => new ConnectionError(transport.url, cause);
  const close = (): void => void socket.destroy();
  let open = 2;
  const finish = (): void => void (--open === 0 && close());
  const send = (data: Uint8Array): Promise<void> => {
    const frame = Buffer.concat([Buffer.alloc(4), data]);
    frame.writeUInt32BE(data.length);
    return new Promise((resolve, reject) => socket.write(frame, (error) => (error ? reject(broken(error)) : resolve())));
  };
  socket.on("error", () => {}); // Its readers and writers are told.
  const parts = unframe(socket.iterator({ destroyOnReturn: false }) as AsyncIterable<Buffer>);
  const readable = new ReadableStream<Uint8Array>({
    async pull(controller) {
      const next = await parts.next().catch((error: unknown) => Promise.reject(broken(error)));
      if (!next.done) return controller.enqueue(next.value);
      controller.close();
      finish();
    },
    cancel: close,
  });
  const writable = new WritableStream<Uint8Array>({
    async write(data) {
      for (let at = 0; at < data.length; at += maxFrame) await send(data.subarray(at, at + maxFrame));
    },
    close: () => send(new Uint8Array()).then(finish),
    abort: close,
  });
  return { readable, writable, close, [Symbol.asyncDispose]: () => Promise.resolve(close()) };
}

async function* unframe(received: AsyncIterable<Buffer>): AsyncGenerator<Uint8Array> {
  let pending = Buffer.alloc(0);
  let unread = 0;
  for await (const part of received) {
    for (pending = Buffer.concat([pending, part]); pending.length >= (unread > 0 ? 1 : 4); ) {
      const taken = pending.subarray(0, unread || 4);
      pending = pending.subarray(taken.length);
      if (unread > 0) {
        unread -= taken.length;
        yield taken;
      } else if ((unread = taken.readUInt32BE()) === 0) {
        return;
      }
    }
  }
  throw new Error("the connection was reset");
}

/** fetch cannot upgrade a connection, so this needs Node's own client. */
async function upgrade(transport: Transport, path: string): Promise<Duplex> {
  const { request } = transport.url.startsWith("https:") ? await import("node:https") : await import("node:http");
  const headers = { authorization: transport.authorization(), connection: "Upgrade", upgrade: "ramet-tcp" };
  return new Promise((resolve, reject) => {
    const fail = (error: Error): void => reject(new ConnectionError(transport.url, error));
    request(`${transport.url}/api/v1${path}`, { headers, agent: false })
      .on("upgrade", (_, socket, begun) => {
        socket.unshift(begun);
        resolve(socket);
      })
      .on("response", (response) => {
        response.toArray().then((body) => reject(transport.refusal(response.statusCode ?? 0, Buffer.concat(body as Buffer[]).toString(), response.headers.location)), fail);
      })
      .on("error", fail)
      .end();
  });
}
