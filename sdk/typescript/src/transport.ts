import { bytesOf, isWhole, partsOf, type Data } from "./bytes.js";
import { ConnectionError, errorOf, IncompleteListError, invalid, NotFoundError, RateLimitError, StoppingError, type RametError } from "./errors.js";
import { findKey, findUrl, type ClientOptions } from "./settings.js";
import { shortcutTo, small, type BodyReader, type Reply, type Shortcut } from "./shortcut.js";
import { fromWire, toWire, wellFormed } from "./wire.js";

export type Query = Record<string, string | number | boolean | string[] | undefined>;

export interface RequestOptions {
  /** Its names are the HTTP API's. */
  query?: Query;
  json?: object;
  /** A stream is never sent twice. */
  data?: Data;
  /** This, or `repeatable`, says that to send the request twice does no harm. */
  idempotencyKey?: string;
  repeatable?: boolean;
  /** Marks a part of what a process is fed. */
  feed?: boolean;
  signal?: AbortSignal;
}

export interface Request extends RequestOptions {
  method: string;
  /** Below /api/v1, but for /healthz. */
  path: string;
}

/** One line of a stream, with the API's names. */
export interface Line {
  type: string;
  [member: string]: unknown;
}

/** Four of a stream's keepalives. */
const silenceLimitMs = 60_000;
const longestWaitMs = 1000;
/** The status that a browser gives a redirect. */
const hiddenRedirect = 0;

export function newIdempotencyKey(): string {
  return Array.from(crypto.getRandomValues(new Uint32Array(4)), (word) => word.toString(16).padStart(8, "0")).join("");
}

export function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const abort = (): void => {
      clearTimeout(timer);
      reject(signal?.reason as Error);
    };
    const timer = setTimeout(() => {
      signal?.removeEventListener("abort", abort);
      resolve();
    }, ms);
    signal?.addEventListener("abort", abort, { once: true });
  });
}

/** The waits between the tries of one request. */
export class Backoff {
  private waitMs = 10;
  private giveUpAt?: number;
  private openedAt = Infinity;

  constructor(private readonly transport: Transport) {}

  /** Throws the error unless the request may be sent again. */
  async wait(error: unknown, request: Request): Promise<void> {
    const harmless = request.method === "GET" || !!request.idempotencyKey || request.repeatable;
    const undone = error instanceof RateLimitError || (error instanceof ConnectionError && error.unsent);
    const again = (harmless || undone) && (request.data === undefined || isWhole(request.data) || request.data instanceof Blob);
    if (performance.now() - this.openedAt > longestWaitMs) this.reset();
    this.openedAt = Infinity;
    this.giveUpAt ??= performance.now() + this.transport.retryForMs;
    if (!again || !this.transport.mayComeBack(error) || performance.now() >= this.giveUpAt) throw error;
    await sleep(this.waitMs, request.signal);
    this.waitMs = Math.min(2 * this.waitMs, longestWaitMs);
  }

  /** Only tries that get nowhere count against the time. */
  reset(): void {
    this.waitMs = 10;
    this.giveUpAt = undefined;
  }

  /** A stream that stays open from now has got somewhere too, even if it is quiet. */
  opened(): void {
    this.openedAt = performance.now();
  }
}

/** Sends requests, and sends them again where that is safe. */
export class Transport {
  readonly url: string;
  readonly retryForMs: number;
  #key: string;
  readonly #fetch?: typeof fetch;
  readonly #shortcut?: Shortcut;
  /** Until the server has answered, a failure more likely means a wrong URL than a restart. */
  private reached = false;

  constructor(options: ClientOptions) {
    this.url = findUrl(options.url, options.apiKey);
    this.retryForMs = options.retryForMs ?? 30_000;
    this.#key = findKey(this.url, options.apiKey);
    this.#fetch = options.fetch;
    this.#shortcut = options.fetch ? undefined : shortcutTo(this.url);
  }

  withKey(apiKey: string): ClientOptions {
    return { url: this.url, retryForMs: this.retryForMs, fetch: this.#fetch, apiKey };
  }

  authorization(): string {
    return `Bearer ${(this.#key ||= findKey(this.url))}`; // The server may not have left one before.
  }

  mayComeBack(error: unknown): boolean {
    return (error instanceof ConnectionError && this.reached) || error instanceof StoppingError || error instanceof RateLimitError;
  }

  async call<Answer = void>(method: string, path: string, options?: RequestOptions): Promise<Answer> {
    const request = { method, path, ...options };
    return this.retrying(request, () => this.answer<Answer>(request));
  }

  /** For a request that ends something. If a second try finds that gone, the one whose answer was lost did it. */
  async end(method: string, path: string): Promise<void> {
    const request = { method, path, repeatable: true };
    let unsure = false;
    await this.retrying(request, () =>
      this.answer(request).catch((error: unknown) => {
        if (unsure && error instanceof NotFoundError) return;
        unsure ||= !(error instanceof RateLimitError);
        throw error;
      }),
    );
  }

  /** Cancels a command or a cell for a caller that is leaving, and so does not wait for long. */
  async abandon(sandboxPath: string, { idempotencyKey }: Request): Promise<void> {
    const options = { json: { idempotencyKey }, repeatable: true, signal: AbortSignal.timeout(5000) };
    await this.call("POST", `${sandboxPath}/cancel`, options).catch(() => {}); // The caller's own error matters more.
  }

  async bytes(request: Request): Promise<Uint8Array> {
    return this.retrying(request, async () => new Uint8Array(await this.guard((await this.once(request)).arrayBuffer(), request)));
  }

  async download(request: Request): Promise<ReadableStream<Uint8Array>> {
    const reader = readerOf(await this.retrying(request, () => this.once(request)));
    return new ReadableStream({
      pull: async (controller) => {
        const { value } = await this.guard(reader.read(), request);
        if (value) controller.enqueue(value);
        else controller.close();
      },
      cancel: () => reader.cancel(),
    });
  }

  async *pages<Page>(path: string, query: Query = {}, cursor = "after"): AsyncGenerator<Page> {
    for (let next = query[cursor]; ; ) {
      const page = await this.call<Page & { next?: string | number }>("GET", path, { query: { limit: 1000, ...query, [cursor]: next } });
      yield page as Awaited<Page>;
      if (!(next = page.next)) return;
    }
  }

  async all<Item>(path: string, key: string, query?: Query, cursor?: string): Promise<Item[]> {
    const items: Item[] = [];
    const missing: string[] = [];
    for await (const page of this.pages<Record<string, Item[]> & { missingRegions?: string[] }>(path, query, cursor)) {
      items.push(...page[key]);
      missing.push(...(page.missingRegions ?? []));
    }
    if (missing.length) throw new IncompleteListError(missing, items);
    return items;
  }

  /** One try at a stream, which is whole only if it ends with a line of one of the `last` types. */
  async *lines(request: Request, last: string[], opened?: () => void): AsyncGenerator<Line> {
    const reader = readerOf(await this.once(request));
    opened?.();
    const decoder = new TextDecoder();
    let ended = false;
    const hangUp = (): Promise<void> => reader.cancel().catch(() => {});
    const read = async (): Promise<Uint8Array | undefined> => {
      const silence = setTimeout(() => void hangUp(), silenceLimitMs);
      const { value } = await this.guard(reader.read(), request).finally(() => clearTimeout(silence));
      ended = !value;
      return value;
    };
    try {
      for (let begun = "", part = await read(); part; part = await read()) {
        const texts = decoder.decode(part, { stream: true }).split("\n");
        texts[0] = begun + texts[0];
        begun = texts.pop() ?? "";
        for (const text of texts) {
          const line = this.parse(text) as Line;
          const refusal = line.failure ?? line.error;
          if (isRefusal(refusal)) throw errorOf(refusal);
          const isLast = last.includes(line.type);
          if (isLast) await read().catch(() => {}); // This lets the connection be used again.
          if (line.type !== "keepalive") yield line;
          if (isLast) return;
        }
      }
      throw new ConnectionError(this.url, new Error("the stream was cut off"));
    } finally {
      if (!ended) await hangUp();
    }
  }

  async retrying<Value>(request: Request, attempt: () => Promise<Value>): Promise<Value> {
    for (const backoff = new Backoff(this); ; ) {
      try {
        return await attempt();
      } catch (error) {
        await backoff.wait(error, request);
      }
    }
  }

  async answer<Answer>(request: Request): Promise<Answer> {
    const response = await this.once(request);
    return response.status === 204 ? (undefined as Answer) : fromWire(this.parse(await this.guard(response.text(), request)));
  }

  /** The error that an answer of 300 or above stands for. */
  refusal(status: number, body: string, location?: string | null): RametError {
    if (status === hiddenRedirect || (status < 400 && location)) return this.redirection(status, location);
    let refusal: unknown;
    try {
      refusal = JSON.parse(body);
    } catch {
      // It is not ours.
    }
    if (isRefusal(refusal)) return errorOf(refusal, status);
    if (status >= 502 && status <= 504) return new ConnectionError(this.url, new Error(`a proxy answered ${status}`));
    return errorOf({ code: "internal", message: `${this.url} answered ${status}; is it a Ramet server?` }, status);
  }

  /** To follow one would turn a write into a GET, or take the key to another server. */
  private redirection(status?: number, location?: string | null): RametError {
    const server = location && URL.canParse(location, this.url) ? new URL(location, this.url).href.replace(/(\/api\/v1\/|\/healthz$|[?#]).*/, "") : "another URL";
    const message = `${this.url} redirects to ${server.slice(0, 200)}, and no redirect is followed; if that is your server, use it as the URL, such as in RAMET_URL`;
    return errorOf({ code: "invalid_argument", message, field: "url" }, status || undefined);
  }

  /** For an upload fetch does not say where a redirect leads, so this asks again, with no key and no data. */
  private async findRedirection(address: string): Promise<RametError> {
    const response = await (this.#fetch ?? fetch)(address, { method: "HEAD", redirect: "manual", signal: AbortSignal.timeout(5000) }).catch(() => undefined);
    const location = response?.headers.get("location");
    return location ? this.redirection(response?.status, location) : this.redirection();
  }

  private parse(text: string): unknown {
    try {
      return JSON.parse(text);
    } catch {
      throw errorOf({ code: "internal", message: `${this.url} did not answer with JSON; is it a Ramet server?` });
    }
  }

  private async guard<Value>(network: Promise<Value>, request: Request): Promise<Value> {
    try {
      return await network;
    } catch (error) {
      request.signal?.throwIfAborted();
      throw new ConnectionError(this.url, error);
    }
  }

  private async once(request: Request): Promise<Reply> {
    const { method, path, json, data, signal } = request;
    const headers: Record<string, string> = { authorization: this.authorization() };
    if (request.idempotencyKey) headers["idempotency-key"] = checkedKey(request.idempotencyKey);
    if (request.feed) headers["ramet-feed"] = "true";
    // Unless it is told to fail on a redirect, fetch keeps a copy of all that it sends.
    const init: Record<string, unknown> = { method, headers, signal, redirect: data === undefined ? "manual" : "error", window: null };
    let source: { error: unknown } | undefined;
    if (json) init.body = JSON.stringify(toWire(json));
    else if (data !== undefined && isWhole(data)) init.body = bytesOf(data);
    else if (data !== undefined) Object.assign(init, { duplex: "half", body: streamOf(data, (error) => (source = { error })) });
    if (init.body) headers["content-type"] = json ? "application/json" : "application/octet-stream";
    const address = this.url + (path === "/healthz" ? "" : "/api/v1") + path + queryString(request.query);
    const text = init.body as string | undefined;
    const shortcut = data === undefined && address.length + (text?.length ?? 0) < small ? this.#shortcut : undefined;
    if (!shortcut && !this.#fetch) init.dispatcher = patientDispatcher();
    const response = await this.guard<Reply>(shortcut?.(address, { method, headers, signal }, text) ?? (this.#fetch ?? fetch)(address, init), request).catch(async (error: unknown) => {
      if (source) throw source.error;
      throw error instanceof ConnectionError && error.message.endsWith("unexpected redirect") ? await this.findRedirection(address) : error;
    });
    const accepted = response.status !== hiddenRedirect && response.status < 300;
    const refusal = accepted ? undefined : this.refusal(response.status, await this.guard(response.text(), request), response.headers.get("location"));
    this.reached ||= !(refusal instanceof ConnectionError);
    if (refusal) throw refusal;
    return response;
  }
}

/** fetch would refuse some others with an error that looks like a lost server. */
function checkedKey(key: string): string {
  if (!/^[!-~]([ -~]*[!-~])?$/.test(key)) throw invalid("idempotencyKey", "must be printable ASCII, with no space at either end");
  return key;
}

function isRefusal(value: unknown): value is { code: string; message: string } {
  return typeof (value as { code?: unknown } | null)?.code === "string";
}

function readerOf(response: Reply): BodyReader {
  return (response.body ?? new Blob([]).stream()).getReader();
}

function queryString(query: Query = {}): string {
  const pairs = Object.entries(query).flatMap(([name, values]) =>
    [values ?? []].flat().map((value) => `${name}=${encodeURIComponent(wellFormed(String(value), name))}`),
  );
  return pairs.length > 0 ? `?${pairs.join("&")}` : "";
}

function streamOf(data: Data, failed: (error: unknown) => void): ReadableStream<Uint8Array> {
  const parts = partsOf(data);
  return new ReadableStream({
    async pull(controller) {
      const next = await parts.next().catch((error: unknown) => {
        failed(error);
        throw error;
      });
      if (next.done) controller.close();
      else controller.enqueue(next.value);
    },
    cancel: () => void parts.return(undefined),
  });
}

interface Dispatcher {
  dispatch(options: object, handler: unknown): boolean;
}

/** Lifts the five minutes that Node's fetch waits for an answer to begin. Any call may need a template built, or a sandbox taken from the archive. */
function patientDispatcher(): Dispatcher | undefined {
  const version = typeof process === "undefined" ? NaN : parseInt(process.versions.undici ?? "");
  const name = Symbol.for(`undici.globalDispatcher.${version < 8 ? 1 : 2}`);
  const globals = globalThis as Record<symbol, Dispatcher | undefined>;
  if (!globals[name]) new Headers(); // Node makes its dispatcher on the first use of any part of fetch.
  const usual = globals[name];
  return usual && { dispatch: (options, handler) => usual.dispatch({ ...options, headersTimeout: 0 }, handler) };
}
