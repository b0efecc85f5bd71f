import { invalid } from "./errors.js";

const defaultUrl = "http://127.0.0.1:7070";
const adminKeyFile = "/var/lib/ramet/api-key";

export interface ClientOptions {
  /** Defaults to $RAMET_URL, and then to the local server's. */
  url?: string;
  /** Defaults to $RAMET_API_KEY, and then, for the local server only, to the key that it has left. */
  apiKey?: string;
  /** How long to wait for a server that was there to come back, or for a rate limit to pass. Defaults to 30 seconds; 0 never retries. */
  retryForMs?: number;
  fetch?: typeof fetch;
}

function variable(name: string): string | undefined {
  return typeof process === "undefined" ? undefined : process.env[name];
}

/** The server says so if a key is missing. An import of node:fs would keep this out of browsers. */
function readIfThere(path: string): string {
  try {
    return process.getBuiltinModule("node:fs").readFileSync(path, "utf8").trim();
  } catch {
    return "";
  }
}

/** What a server leaves for the user who has started it through sudo. */
function localServer(): { url?: string; api_key?: string } {
  try {
    return { ...(JSON.parse(readIfThere(`${variable("HOME")}/.config/ramet/local.json`)) as object) };
  } catch {
    return {};
  }
}

function givenKey(given?: string): string {
  return (given || variable("RAMET_API_KEY") || "").trim();
}

/** A key that is given goes to no URL from a file, which may be stale. */
export function findUrl(given?: string, key?: string): string {
  const asked = (given || variable("RAMET_URL") || (!givenKey(key) && localServer().url) || "").trim() || defaultUrl;
  const url = (asked.includes("://") ? asked : `http://${asked}`).replace(/\/+$/, "");
  if (!/^https?:\/\/[^?#@]+$/.test(url) || !URL.canParse(url)) throw invalid("url", "must look like http://HOST:PORT or https://HOST");
  return url;
}

/** A key from a file goes to no other server than its own. */
export function findKey(url: string, given?: string): string {
  let key = givenKey(given);
  if (!key && url === defaultUrl) key = readIfThere(adminKeyFile);
  const local = key ? {} : localServer();
  if (local.url === url) key = local.api_key ?? "";
  if (!/^[!-~]*$/.test(key)) throw invalid("apiKey", "has a character that no key has");
  return key;
}
