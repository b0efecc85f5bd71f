// The queue of uploads. It belongs to no page, so that it goes on while the user looks at another.

import { ConflictError, NotFoundError, type Files } from "ramet";
import { clientThrough, failed } from "./api";
import { bytes } from "./format";
import { mostTransferred } from "./sandbox/file";
import { SharedList } from "./ui/shared";

export interface Destination {
  sandboxId: string;
  sandboxTitle: string;
  directory: string;
  user?: string;
}

export interface Upload extends Destination {
  file: File;
  /** `taken` waits for the user to say whether to replace what has that name. */
  state: "waiting" | "sending" | "taken" | "failed";
  replace: boolean;
  sentBytes: number;
  error?: Error;
  cancelled: AbortController;
}

export const uploads = new SharedList<Upload>();

/** Has an `upload` event for each one that has arrived. */
export const arrivals = new EventTarget();

let sending = false;

export function enqueue(files: File[], destination: Destination): void {
  for (const file of files) uploads.add({ ...destination, file, state: "waiting", replace: false, sentBytes: 0, cancelled: new AbortController() });
  void sendAll();
}

export function sendAgain(upload: Upload, { replace }: { replace: boolean }): void {
  uploads.change(upload, { state: "waiting", replace, sentBytes: 0, error: undefined });
  void sendAll();
}

export function cancel(upload: Upload): void {
  upload.cancelled.abort();
  uploads.remove(upload);
}

async function sendAll(): Promise<void> {
  if (sending) return;
  sending = true;
  for (let next; (next = uploads.items.find(({ state }) => state === "waiting")); ) {
    uploads.change(next, { state: "sending" });
    try {
      await send(next);
      uploads.remove(next);
      arrivals.dispatchEvent(new Event("upload"));
    } catch (thrown) {
      uploads.change(next, thrown instanceof Taken ? { state: "taken" } : { state: "failed", error: failed(thrown) });
    }
  }
  sending = false;
}

class Taken extends Error {}

async function send(upload: Upload): Promise<void> {
  const { file, replace, user } = upload;
  if (file.size > mostTransferred) throw new Error(`It is larger than ${bytes(mostTransferred)}; use “ramet cp” for it.`);
  const own = clientThrough(fetchWithProgress(upload)).sandbox(upload.sandboxId).files;
  const files = user ? own.asUser(user) : own;
  const path = `${upload.directory}/${file.name}`;
  // This only spares sending a large file twice. The server decides, once it has all the data.
  if (!replace && (await exists(files, path))) throw new Taken();
  try {
    await files.write(path, new Uint8Array(await file.arrayBuffer()), { exclusive: !replace });
  } catch (thrown) {
    throw thrown instanceof ConflictError && !replace && (await exists(files, path)) ? new Taken() : thrown;
  }
}

async function exists(files: Files, path: string): Promise<boolean> {
  try {
    await files.stat(path);
    return true;
  } catch (thrown) {
    if (thrown instanceof NotFoundError) return false;
    throw thrown;
  }
}

/** fetch itself does not say how much it has sent. */
function fetchWithProgress(upload: Upload): typeof fetch {
  const { signal } = upload.cancelled;
  // An answer, since the SDK would take a failure for a lost connection, and try again.
  const cancelled = () => Response.json({ code: "cancelled", message: "it was cancelled" }, { status: 499 });
  return (url, init = {}) =>
    new Promise((resolve, reject) => {
      if (signal.aborted) return resolve(cancelled());
      const request = new XMLHttpRequest();
      const address = new URL(url as string).href;
      request.open(init.method ?? "GET", address);
      new Headers(init.headers).forEach((value, name) => request.setRequestHeader(name, value));
      request.upload.onprogress = ({ loaded }) => uploads.change(upload, { sentBytes: loaded });
      request.onload = () => {
        // It cannot be kept from following a redirect, which the page's policy holds to this origin.
        const moved = request.responseURL !== address;
        resolve(moved ? Response.redirect(request.responseURL) : new Response(request.responseText, { status: request.status }));
      };
      request.onerror = () => reject(new Error("the connection was lost"));
      request.onabort = () => resolve(cancelled());
      signal.addEventListener("abort", () => request.abort());
      request.send(init.body as XMLHttpRequestBodyInit | undefined);
    });
}
