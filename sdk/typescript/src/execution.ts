import { fromBase64, toBase64 } from "./bytes.js";

export interface CellError {
  name: string;
  value: string;
  traceback: string;
}

/** Up to the first 1,000 rows. NaN and infinity are null. */
export interface DataFrame {
  columns: unknown[];
  index: unknown[];
  rows: unknown[][];
  totalRows: number;
}

/** How Deno's Jupyter kernel, and others, ask a value to show itself. */
const display = Symbol.for("Jupyter.display");

/** One value that a cell has shown. */
export class CellResult {
  /** @internal */
  constructor(
    /** By media type. The sandbox made these, so trust none of them. */
    readonly data: Record<string, unknown>,
    /** It is the value of the last expression. */
    readonly main: boolean,
    readonly truncated: boolean,
  ) {}

  get text(): string {
    return this.string("text/plain") ?? "";
  }

  get html(): string | undefined {
    return this.string("text/html");
  }

  /** Set for a figure or an image. */
  get png(): Uint8Array | undefined {
    const encoded = this.string("image/png");
    return encoded && /^[A-Za-z0-9+/=\s]*$/.test(encoded) ? fromBase64(encoded) : undefined;
  }

  get dataFrame(): DataFrame | undefined {
    const { columns, index, data, total_rows } = (this.data["application/vnd.ramet.dataframe+json"] ?? {}) as Record<string, unknown>;
    if (!Array.isArray(columns) || !Array.isArray(index) || !Array.isArray(data) || !data.every(Array.isArray)) return undefined;
    return { columns, index, rows: data, totalRows: Number(total_rows) };
  }

  /** A notebook gets only text and pixels, since the sandbox's HTML would run with the notebook's rights. */
  [display](): Record<string, string> {
    const { png, text } = this;
    return png ? { "text/plain": text, "image/png": toBase64(png) } : { "text/plain": text };
  }

  private string(mediaType: string): string | undefined {
    const value = this.data[mediaType];
    return typeof value === "string" ? value : undefined;
  }
}

/** A cell's outcome and all that it has shown. One that throws is not an error. */
export class Execution {
  outcome!: "ok" | "error" | "timeout" | "interpreter_died" | "out_of_memory" | "sandbox_lost" | "image_unavailable";
  detail?: string;
  context = "";
  durationMs = 0;
  stdout = "";
  stderr = "";
  results: CellResult[] = [];
  error?: CellError;
  /** Something was too large, or was missed while the server was away. */
  truncated = false;

  get ok(): boolean {
    return this.outcome === "ok";
  }

  /** The value of the last expression, if it had one. */
  get text(): string | undefined {
    return this.results.find((result) => result.main)?.text;
  }

  /** Its figures and images, as PNG. */
  get figures(): Uint8Array[] {
    return this.results.flatMap((result) => result.png ?? []);
  }

  [display](): Record<string, string> {
    const parts = [this.stdout, this.stderr, ...this.results.map((result) => result.png ?? result.text), this.error?.traceback ?? this.detail ?? ""];
    const html = parts.map((part) => {
      if (typeof part !== "string") return `<img src="data:image/png;base64,${toBase64(part)}">`;
      return part && `<pre>${part.replace(/[&<>]/g, (character) => `&#${character.charCodeAt(0)};`)}</pre>`;
    });
    return { "text/plain": parts.filter((part) => part && typeof part === "string").join("\n"), "text/html": html.join("") };
  }
}
