import { invalid } from "./errors.js";

export const defaultUrl = "http://127.0.0.1:7070";
const localKeyFile = "/var/lib/ramet/api-key";

export interface ClientOptions {
  /** Defaults to $RAMET_URL, and then to http://127.0.0.1:7070. */
  url?: string;
  /** Defaults to $RAMET_API_KEY, and then, for the default URL only, to the local server's key file. */
  apiKey?: string;
  /** How long to wait for a server that was there to come back, or for a rate limit to pass. Defaults to 30 seconds; 0 never retries. */
  retryForMs?: number;
  fetch?: typeof fetch;
}

export function variable(name: string): string | undefined {
  return typeof process === "undefined" ? undefined : process.env[name];
}

export function findUrl(given?: string): string {
  const asked = (given || variable("RAMET_URL") || "").trim() || defaultUrl;
  const url = (asked.includes("://") ? asked : `http://${asked}`).replace(/\/+$/, "");
  if (!/^https?:\/\/[^?#@]+$/.test(url) || !URL.canParse(url)) throw invalid("url", "must look like http://HOST:PORT or https://HOST");
  return url;
}

export async function findKey(url: string, given?: string): Promise<string> {
  let key = given?.trim() ?? "";
  if (!key && url === defaultUrl && typeof process !== "undefined") {
    const { readFile } = await import("node:fs/promises");
    key = (await readFile(localKeyFile, "utf8").catch(() => "")).trim(); // The server says so if a key is missing.
  }
  if (!/^[!-~]*$/.test(key)) throw invalid("apiKey", "has a character that no key has");
  return key;
}
