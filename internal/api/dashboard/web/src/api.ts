import { AuthenticationError, Client, ConnectionError, PermissionDeniedError, RametError } from "ramet";

const stored = "ramet-key";

/** Local storage has the time of the browser's last sign-out, and each tab the one that it saw at its sign-in. If they differ, its key is void. */
const signedOut = "ramet-signed-out";

/** The key that this page acts with. */
let inUse: string | null = null;

/** The server's URL, also where a proxy has put it below a path. */
const server = new URL("..", location.href).href;

/** Is told when the key stops working, or with no error when the user signs out. */
export const session: { onEnd?: (why?: Error) => void } = {};

/** Acts with the user's key. It is set before any page but the sign-in is drawn. */
export let client: Client;

function clientWith(apiKey: string): Client {
  // A poll comes again by itself, so a lost server is shown soon. `keepalive` lets a closing tab hang up its shell.
  const send: typeof fetch = (url, init) => fetch(url, { ...init, credentials: "omit", keepalive: typeof url === "string" && url.endsWith("/signal") });
  return new Client({ url: server, apiKey, retryForMs: 3000, fetch: send });
}

/** Acts with the user's key, through another way to send. */
export function clientThrough(send: typeof fetch): Client {
  if (!inUse) throw new Error("You are signed out.");
  return new Client({ url: server, apiKey: inUse, retryForMs: 3000, fetch: send });
}

function use(key: string): void {
  inUse = key;
  client = clientWith(key);
}

/** Returns the tab's key and the browser's, either of which may be missing. */
function storedKeys(): (string | null)[] {
  if ((sessionStorage.getItem(signedOut) ?? "") !== (localStorage.getItem(signedOut) ?? "")) sessionStorage.removeItem(stored);
  return [sessionStorage.getItem(stored), localStorage.getItem(stored)];
}

export function resumeSession(): boolean {
  const key = storedKeys().find(Boolean);
  if (key) use(key);
  return Boolean(key);
}

export async function signIn(key: string, remember: boolean): Promise<void> {
  await clientWith(key).sandboxes.page({ limit: 1 });
  sessionStorage.removeItem(stored);
  sessionStorage.setItem(signedOut, localStorage.getItem(signedOut) ?? "");
  (remember ? localStorage : sessionStorage).setItem(stored, key);
  use(key);
}

/** Exchanges the ticket in a link from `ramet dashboard`. */
export async function redeem(ticket: string): Promise<void> {
  const response = await fetch("key", { method: "POST", credentials: "omit", headers: { authorization: `Bearer ${encodeURIComponent(ticket)}` } });
  const answer = (await response.json()) as { key?: string; message?: string };
  if (!answer.key) throw new Error(answer.message);
  await signIn(answer.key, false);
}

function endSession(why?: Error): void {
  inUse = null;
  session.onEnd?.(why);
}

/** Signs every tab of this browser out. */
export function signOut(): void {
  sessionStorage.removeItem(stored);
  localStorage.removeItem(stored);
  localStorage.setItem(signedOut, new Date().toISOString());
  endSession();
}

/** Leaves the tabs that have other keys signed in. */
function dropKey(why: Error): void {
  for (const storage of [sessionStorage, localStorage]) {
    if (storage.getItem(stored) === inUse) storage.removeItem(stored);
  }
  endSession(why);
}

function checkSession(): void {
  if (inUse && !storedKeys().includes(inUse)) endSession();
}

// A page that is frozen, or in the back/forward cache, keeps its memory and hears of no change to the storage.
addEventListener("storage", checkSession);
addEventListener("pageshow", checkSession);
document.addEventListener("visibilitychange", checkSession);

/** Takes in whatever a request has thrown. A key that no longer works ends the session. */
export function failed(thrown: unknown): Error {
  if (thrown instanceof AuthenticationError) dropKey(thrown);
  return thrown instanceof Error ? thrown : new Error(String(thrown));
}

export function explain(error: Error): string {
  if (error instanceof ConnectionError) return "The server does not answer.";
  if (error instanceof AuthenticationError && !error.message.includes("expired")) return "The server does not know this key. It may have been revoked.";
  if (error instanceof PermissionDeniedError) return `Not allowed: ${error.message}.`;
  if (error instanceof RametError && error.field === "apiKey") return "That is not a key: it has a character that no key has.";
  return error.message;
}
