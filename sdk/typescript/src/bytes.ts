import { invalid } from "./errors.js";
import { wellFormed } from "./wire.js";

/** Something to send. Text goes as UTF-8. A Node stream is an AsyncIterable. */
export type Data = string | Uint8Array | Blob | ReadableStream<Uint8Array> | AsyncIterable<Uint8Array | string>;

const encoder = new TextEncoder();

export function bytesOf(data: string | Uint8Array): Uint8Array {
  if (typeof data === "string") return encoder.encode(wellFormed(data, "data"));
  if (data instanceof Uint8Array) return data;
  throw invalid("data", "must be a string or a Uint8Array, or a stream of those");
}

export function isWhole(data: Data): data is string | Uint8Array {
  return typeof data === "string" || data instanceof Uint8Array;
}

export async function* partsOf(data: Data): AsyncGenerator<Uint8Array> {
  const source = data instanceof Blob ? data.stream() : data;
  if (isWhole(source) || !(Symbol.asyncIterator in Object(source))) yield bytesOf(source as string);
  else for await (const part of source as AsyncIterable<Uint8Array | string>) yield bytesOf(part);
}

export function concat(parts: Uint8Array[]): Uint8Array {
  const whole = new Uint8Array(parts.reduce((size, part) => size + part.length, 0));
  let at = 0;
  for (const part of parts) {
    whole.set(part, at);
    at += part.length;
  }
  return whole;
}

/** Keeps a byte order mark, since that is part of the data. */
export function newDecoder(): InstanceType<typeof TextDecoder> {
  return new TextDecoder("utf-8", { ignoreBOM: true });
}

export function fromBase64(text: string): Uint8Array {
  if (typeof Buffer === "undefined") return Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const { buffer, byteOffset, length } = Buffer.from(text, "base64");
  return new Uint8Array(buffer, byteOffset, length);
}

export function toBase64(data: Uint8Array): string {
  if (typeof Buffer !== "undefined") return Buffer.from(data).toString("base64");
  return btoa(Array.from(data, (byte) => String.fromCharCode(byte)).join(""));
}
