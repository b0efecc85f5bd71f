// Keeps what a model is shown within what it can take.

export const maxText = 20_000;
export const maxImageBytes = 3 << 20;
const maxImageSide = 8000;

/** An image that a model's API refuses would fail every later turn too. */
export function canBeShown(png: Uint8Array): boolean {
  if (png.length < 24 || png.length > maxImageBytes) return false;
  const view = new DataView(png.buffer, png.byteOffset, png.length);
  const whole = view.getBigUint64(0) === 0x89504e470d0a1a0an && view.getBigUint64(png.length - 8) === 0x49454e44ae426082n;
  return whole && [view.getUint32(16), view.getUint32(20)].every((side) => side > 0 && side <= maxImageSide);
}

/** Keeps both ends of a text of any length. */
export class Clip {
  private head = "";
  private tail = "";
  private length = 0;

  add(text: string): void {
    const room = maxText / 2 - this.head.length;
    this.head += text.slice(0, room);
    this.tail = (this.tail + text.slice(room)).slice(-maxText / 2);
    this.length += text.length;
  }

  addLine(text: string): void {
    this.add(`${(this.tail || this.head || "\n").endsWith("\n") ? "" : "\n"}${text}\n`);
  }

  withNotes(...notes: (string | false | undefined)[]): string {
    const cut = this.length - this.head.length - this.tail.length;
    const gap = cut > 0 ? `\n[${cut} characters are left out here. To get all, send the output to a file, and use read_file or grep.]\n` : "";
    const text = (this.head + gap + this.tail).replace(/\p{Surrogate}/gu, "").replace(/\n$/, ""); // A cut may have split a pair.
    return [text, ...notes.map((note) => note && `[${note}]`)].filter(Boolean).join("\n") || "[no output]";
  }
}
