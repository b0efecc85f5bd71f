const units = ["B", "KiB", "MiB", "GiB", "TiB"];

export const mebibyte = 1 << 20;

export function bytes(count: number): string {
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(1, count)) / 10));
  const scaled = count / 1024 ** power;
  return `${Number(scaled.toFixed(scaled < 10 ? 1 : 0))} ${units[power]}`;
}

export function duration(milliseconds: number): string {
  const seconds = milliseconds / 1000;
  if (seconds < 1) return `${Math.max(0, Math.round(milliseconds))} ms`;
  if (seconds < 60) return `${Math.floor(seconds)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 2 * 86400) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86400)} days`;
}

export function relativeTime(at: Date, now: number): string {
  const ahead = at.getTime() - now;
  if (Math.abs(ahead) < 5000) return "just now";
  return ahead > 0 ? `in ${duration(ahead)}` : `${duration(-ahead)} ago`;
}

export function counted(count: number, thing: string): string {
  return `${count.toLocaleString("en")} ${thing}${count === 1 ? "" : "s"}`;
}

// Control characters but tab and line feed, and those that reorder the text around them.
const unseen = /[^\P{Cc}\t\n]|\p{Bidi_Control}/gu;

/** Spells out the characters with which a sandbox could make one text look like another. */
export function printable(text: string): string {
  return text.replaceAll("\r\n", "\n").replace(unseen, (character) => {
    const code = character.charCodeAt(0);
    return code < 0x100 ? `\\x${code.toString(16).padStart(2, "0")}` : `\\u${code.toString(16).padStart(4, "0")}`;
  });
}

/** Is `printable` for a name, which must stay on its line. */
export function printableName(text: string): string {
  return printable(text.replaceAll("\n", "\\n").replaceAll("\t", "\\t"));
}

/** Is `printable` for the beginning of a script, in a list. */
export function oneLine(text: string): string {
  return printable(text.slice(0, 200).trim().replace(/\s+/g, " "));
}

/** Is `printable` for a program's output. It drops colours, modes and titles, and keeps the last state of a line that was redrawn. */
export function printableOutput(text: string): string {
  // eslint-disable-next-line no-control-regex
  const lines = text.replace(/\x1b\[[0-9;?]{0,40}[mKhl]|\x1b\]0;[^\x07\n]{0,200}\x07/g, "").split("\n");
  return printable(lines.map((line) => line.split("\r").findLast((part) => part !== "") ?? "").join("\n"));
}
