import { CommandError, CommandNotFoundError, ConflictError, InvalidArgumentError } from "./errors.js";
import type { Result } from "./output.js";
import type { Sandbox } from "./sandbox.js";
import type { Link } from "./types.js";

const viewerPort = 6080;

/** The screen, mouse and keyboard of a sandbox of the template desktop. Points are in pixels from the top left. */
export class Desktop {
  readonly #sandbox: Sandbox;

  /** @internal */
  constructor(sandbox: Sandbox) {
    this.#sandbox = sandbox;
  }

  async screenshot(format: "png" | "jpg" = "png"): Promise<Uint8Array> {
    return (await this.do("screenshot", format)).stdoutBytes;
  }

  async size(): Promise<{ width: number; height: number }> {
    const [width, height] = (await this.do("size")).stdout.split(" ").map(Number);
    return { width, height };
  }

  async move(x: number, y: number): Promise<void> {
    await this.do("move", x, y);
  }

  async click(x: number, y: number, { button = "left", count = 1 }: { button?: "left" | "middle" | "right"; count?: number } = {}): Promise<void> {
    await this.do("click", x, y, button, count);
  }

  async drag(x: number, y: number, toX: number, toY: number): Promise<void> {
    await this.do("drag", x, y, toX, toY);
  }

  async scroll(x: number, y: number, direction: "up" | "down" | "left" | "right" = "down", notches = 3): Promise<void> {
    await this.do("scroll", x, y, direction, notches);
  }

  async type(text: string): Promise<void> {
    await this.do("type", text);
  }

  /** Presses each in turn, such as "Enter" or "ctrl+l". If one is unknown, it presses none. */
  async press(...keys: string[]): Promise<void> {
    await this.do("press", ...keys);
  }

  /** Resolves once Chromium has a window. The page may still be loading. */
  async open(url: string): Promise<void> {
    await this.do("open", url);
  }

  /** Signs a link that shows the live screen in a browser, and lets its holder use it. */
  async link(options: { ttlMs?: number } = {}): Promise<Link> {
    await this.do("view");
    const link = await this.#sandbox.link(viewerPort, options);
    const [site, query] = link.url.split("?");
    // The full viewer needs localStorage, which a browser may deny to a frame.
    return { ...link, url: `${site}vnc_lite.html?${query}&scale=true&path=${encodeURIComponent(`websockify?${query}`)}` };
  }

  private async do(...words: (string | number)[]): Promise<Result> {
    const result = await this.#sandbox.run(["ramet-desktop", ...words.map(String)]).catch((error: unknown) => {
      throw error instanceof CommandNotFoundError ? new ConflictError("this sandbox has no desktop; create one from the template desktop", "conflict") : error;
    });
    const why = result.stderr.trim().split("\n").at(-1) ?? "";
    if (result.exitCode === 2) throw new InvalidArgumentError(why, "invalid_argument");
    if (result.exitCode === 3) throw new ConflictError(why, "conflict");
    if (!result.ok) throw new CommandError(result);
    return result;
  }
}
