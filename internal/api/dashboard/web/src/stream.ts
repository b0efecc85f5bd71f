import { useState } from "preact/hooks";
import { useLoad } from "./load";

/** More would keep the browser busy with laying it out. */
const mostCharacters = 256 << 10;
const mostLines = 5000;
const drawInterval = 250;

function endOf(text: string): string {
  const end = text.slice(-mostCharacters).split("\n").slice(-mostLines).join("\n");
  return end.length < text.length ? `[Only the end is shown.]\n${end}` : end;
}

/** Gathers the end of a text as it comes. However fast that is, the page is drawn only now and then. */
export function useStream(key: string, read: (add: (text: string) => void, signal: AbortSignal) => Promise<void>) {
  const [shown, show] = useState({ key, text: "" });
  const { value, error, reload } = useLoad(key, async (signal) => {
    let text = "";
    let timer: ReturnType<typeof setTimeout> | undefined;
    function draw() {
      clearTimeout(timer);
      timer = undefined;
      if (!signal.aborted) show({ key, text: endOf(text) });
    }
    await read((more) => {
      text += more;
      if (text.length > 4 * mostCharacters) text = text.slice(-2 * mostCharacters);
      timer ??= setTimeout(draw, drawInterval);
    }, signal).finally(draw);
    return true;
  });
  return { text: shown.key === key ? shown.text : "", ended: Boolean(value), error, retry: reload };
}
