/// <reference lib="esnext.disposable" preserve="true" />

// Compilers that lower `await using` look for it by this name where the engine lacks it.
(Symbol as { asyncDispose?: symbol }).asyncDispose ??= Symbol.for("Symbol.asyncDispose");

/** An AbortController that follows the caller's signal until `release`. */
export class Scope extends AbortController {
  private readonly follow = (): void => this.abort(this.outer?.reason);

  constructor(private readonly outer?: AbortSignal) {
    super();
    outer?.throwIfAborted();
    outer?.addEventListener("abort", this.follow, { once: true });
  }

  release(): void {
    this.outer?.removeEventListener("abort", this.follow);
  }
}

/** Events to iterate over. It ends with its loop, with `close`, or with its `await using`. */
export class Subscription<Item> implements AsyncIterable<Item>, AsyncDisposable {
  private closed = false;

  private constructor(
    private readonly items: AsyncGenerator<Item | undefined>,
    private readonly scope: Scope,
  ) {}

  /** @internal Waits for the generator's first value, which only says that it is ready. */
  static async open<Item>(produce: (signal: AbortSignal) => AsyncGenerator<Item | undefined>, signal?: AbortSignal): Promise<Subscription<Item>> {
    const scope = new Scope(signal);
    const items = produce(scope.signal);
    await items.next().catch((error: unknown) => {
      scope.release();
      throw error;
    });
    return new Subscription(items, scope);
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Item> {
    try {
      for await (const item of this.items) if (item && !this.closed) yield item;
    } catch (error) {
      if (!this.closed) throw error;
    } finally {
      this.close();
    }
  }

  close(): void {
    this.closed = true;
    this.scope.release();
    this.scope.abort();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return Promise.resolve(this.close());
  }
}
