import { useRef, useState } from "preact/hooks";
import { useLoad } from "./load";

const mostCharacters = 512 << 10;
const drawInterval = 100;

/** Gathers the end of a text as it comes. However fast that is, the page is drawn only now and then. */
export function useStream(key: string, read: (add: (text: string) => void, signal: AbortSignal) => Promise<void>) {
  const gathered = useRef({ key, text: "", cut: false });
  const [, redraw] = useState({});
  const { value, error, reload } = useLoad(key, async (signal) => {
    gathered.current = { key, text: "", cut: false };
    const own = gathered.current;
    let timer: ReturnType<typeof setTimeout> | undefined;
    await read((text) => {
      own.text += text;
      if (own.text.length > 2 * mostCharacters) [own.text, own.cut] = [own.text.slice(-mostCharacters), true];
      timer ??= setTimeout(() => {
        timer = undefined;
        redraw({});
      }, drawInterval);
    }, signal);
    return true;
  });
  const { text, cut } = gathered.current.key === key ? gathered.current : { text: "", cut: false };
  return { text: cut ? `[Only the end is shown.]\n${text}` : text, ended: Boolean(value), error, retry: reload };
}
