import { useEffect, useRef, useState } from "preact/hooks";
import type { Exit } from "ramet";
import { client, failed } from "../api";
import { Failure } from "../ui/states";
import { Outcome } from "./describe";

/** Starts its shell when it is first shown, and keeps it while other tabs are. */
export function Terminal({ id, shown }: { id: string; shown: boolean }) {
  const [round, setRound] = useState(0);
  const wanted = useRef(false);
  wanted.current ||= shown;
  return <div class="stack" hidden={!shown}>{wanted.current && <Session key={round} id={id} restart={() => setRound(round + 1)} />}</div>;
}

function Session({ id, restart }: { id: string; restart: () => void }) {
  const element = useRef<HTMLDivElement>(null);
  const [end, setEnd] = useState<{ exit?: Exit; error?: Error }>();
  useEffect(() => {
    const stop = new AbortController();
    addEventListener("pagehide", () => stop.abort("pagehide"), { signal: stop.signal });
    import("./shell")
      .then(({ runShell }) => runShell(client.sandbox(id), element.current as HTMLElement, stop.signal))
      .then(
        (exit) => setEnd({ exit }),
        (thrown) => setEnd(stop.signal.aborted ? {} : { error: failed(thrown) }),
      );
    return () => stop.abort();
  }, []);
  return (
    <>
      <Failure error={end?.error} />
      <div class="terminal-frame">
        <div ref={element} />
      </div>
      <div class="bar">
        {end ? (
          <>
            <span role="status">
              The shell has ended. <Outcome {...end.exit} />
            </span>
            <button onClick={restart}>New shell</button>
          </>
        ) : (
          <span class="muted">
            <kbd>Shift</kbd>+<kbd>Tab</kbd> leaves the terminal. The shell ends when you leave this sandbox's page.
          </span>
        )}
      </div>
    </>
  );
}
