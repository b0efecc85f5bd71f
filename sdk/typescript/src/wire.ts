// The API's names are in snake case and its times are strings. The SDK's are in camel case, and Dates.

import { invalid } from "./errors.js";

/** Members whose own keys are the user's. */
const verbatim = new Set(["env", "labels", "args", "named_contexts", "registry_logins"]);
const loneSurrogate = /\p{Surrogate}/u;

/** Refuses what would otherwise reach the sandbox as other text. */
export function wellFormed(text: string, field: string): string {
  if (loneSurrogate.test(text)) throw invalid(field, "has half of a surrogate pair, which UTF-8 cannot hold");
  return text;
}

export function toWire(value: unknown, field = "body"): unknown {
  if (typeof value === "string") return wellFormed(value, field);
  if (typeof value === "number") {
    if (!Number.isFinite(value)) throw invalid(field, `cannot be ${value}`);
    return field.endsWith("_ms") ? Math.ceil(value) : value; // Upward, so that a short time does not turn into none.
  }
  if (typeof value === "function") throw invalid(field, "is not an option of this call");
  if (value === null || typeof value !== "object") return value;
  if (Array.isArray(value)) return value.map((item) => toWire(item, field));
  const members = Object.entries(value).filter(([, member]) => member !== undefined);
  return Object.fromEntries(
    members.map(([key, member]) => {
      if (verbatim.has(field)) return [key, toWire(member, `${field}.${key}.`)];
      const name = key.replace(/[KMG]iB|[A-Z]/g, (part) => `_${part.toLowerCase()}`);
      return [name, toWire(member, name)];
    }),
  );
}

const units: Record<string, string> = { _kib: "KiB", _mib: "MiB", _gib: "GiB" };

export function fromWire<Value>(value: unknown): Value {
  if (value === null || typeof value !== "object") return value as Value;
  if (Array.isArray(value)) return value.map(fromWire) as Value;
  const converted: Record<string, unknown> = {};
  for (const [key, member] of Object.entries(value)) {
    const name = key.replace(/_[kmg]ib|_[a-z]/g, (part) => units[part] ?? part.slice(1).toUpperCase());
    if (key === "at" || key === "timestamp" || key.endsWith("_at")) converted[name] = new Date(member as string);
    else converted[name] = verbatim.has(key) ? member : fromWire(member);
  }
  return converted as Value;
}

/** Keeps an id from changing the route, as "", ".." or "a/b" would. */
export function segment(id: string): string {
  if (typeof id !== "string") throw invalid("id", "must be a string");
  return id === "" || id === "." || id === ".." ? "-" : encodeURIComponent(wellFormed(id, "id"));
}

export function ttl(ttlMs: number | undefined): { ttlMs?: number; noTtl?: boolean } {
  return ttlMs === Infinity ? { noTtl: true } : { ttlMs };
}

export function labelQuery(labels: Record<string, string> = {}): string[] {
  return Object.entries(labels).map(([name, value]) => `${name}=${value}`);
}
