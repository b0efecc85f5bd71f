import { useRef, useState } from "preact/hooks";
import { failed } from "../api";

/** Runs one thing at a time, so that a double click acts once, and keeps its error. */
export function useAction() {
  const [state, setState] = useState<{ busy: boolean; error?: Error }>({ busy: false });
  const running = useRef(false);
  function run(act: () => Promise<unknown>) {
    if (running.current) return;
    running.current = true;
    setState({ busy: true });
    act()
      .then(
        () => setState({ busy: false }),
        (thrown) => setState({ busy: false, error: failed(thrown) }),
      )
      .finally(() => (running.current = false));
  }
  return { run, ...state };
}
