import { useCallback, useEffect, useState } from "preact/hooks";
import { PermissionDeniedError } from "ramet";
import { failed } from "./api";

export interface Loaded<Value> {
  /** The last that came, also while a later try fails. */
  value?: Value;
  error?: Error;
  reload: () => void;
}

export const pollInterval = 2000;

/** Waits for a time, and then until the page is in view. */
async function rest(milliseconds: number, signal: AbortSignal): Promise<void> {
  await new Promise((resolve) => setTimeout(resolve, milliseconds));
  while (document.hidden && !signal.aborted) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/**
 * Loads what a key names, and with `every` does so again and again.
 * Never poll a sandbox's commands or files: that would keep it from being idle, or resume it.
 */
export function useLoad<Value>(key: string, load: (signal: AbortSignal) => Promise<Value>, every?: number): Loaded<Value> {
  const [state, setState] = useState<{ key: string; value?: Value; error?: Error }>({ key });
  const [round, setRound] = useState(0);
  useEffect(() => {
    const stop = new AbortController();
    const { signal } = stop;
    async function run() {
      while (!signal.aborted) {
        try {
          const value = await load(signal);
          if (!signal.aborted) setState({ key, value });
        } catch (thrown) {
          if (signal.aborted) return;
          const error = failed(thrown);
          setState((last) => ({ key, value: last.key === key ? last.value : undefined, error }));
          if (error instanceof PermissionDeniedError) return; // Each refusal is audited, and the next would be the same.
        }
        if (every === undefined) return;
        await rest(every, signal);
      }
    }
    void run();
    return () => stop.abort();
  }, [key, round, every]);
  const reload = useCallback(() => setRound((last) => last + 1), []);
  return state.key === key ? { value: state.value, error: state.error, reload } : { reload };
}
