import { useEffect, useRef, useState } from "preact/hooks";
import { failed } from "../api";
import { SharedList } from "./shared";

/** The errors of actions whose page or dialog was gone by then. */
export const lateFailures = new SharedList<Error>();

/** Runs one thing at a time, so that a double click acts once, and keeps its error. */
export function useAction() {
  const [state, setState] = useState<{ busy: boolean; error?: Error }>({ busy: false });
  const running = useRef(false);
  const gone = useRef(false);
  useEffect(() => () => void (gone.current = true), []);
  function fail(thrown: unknown) {
    const error = failed(thrown);
    if (gone.current) lateFailures.add(error);
    else setState({ busy: false, error });
  }
  function run(act: () => Promise<unknown>) {
    if (running.current) return;
    running.current = true;
    setState({ busy: true });
    act()
      .then(() => setState({ busy: false }), fail)
      .finally(() => (running.current = false));
  }
  return { run, ...state };
}
