import { useEffect } from "preact/hooks";
import { explain } from "./api";
import { bytes, printable, printableName } from "./format";
import { lateFailures } from "./ui/action";
import { useShared } from "./ui/shared";
import { cancel, sendAgain, uploads, type Upload } from "./uploads";

/** Shows, above every page, the uploads that have not arrived, and what failed after its own page was left. It ends both at a sign-out. */
export function Unfinished() {
  const queue = useShared(uploads);
  const failures = useShared(lateFailures);
  useEffect(() => {
    const warn = (event: Event) => {
      if (uploads.items.length > 0) event.preventDefault();
    };
    lateFailures.replace([]); // They are an earlier session's.
    addEventListener("beforeunload", warn);
    return () => {
      removeEventListener("beforeunload", warn);
      uploads.items.forEach(cancel);
    };
  }, []);
  return (
    <>
      {failures.map((error, i) => (
        <div key={i} class="notice bad" role="alert">
          <span class="grow">Something that you began earlier has failed. {printable(explain(error))}</span>
          <button onClick={() => lateFailures.remove(error)}>Dismiss</button>
        </div>
      ))}
      {queue.length > 0 && (
        <section class="uploads" aria-label="Uploads" tabIndex={0}>
          {queue.map((upload) => (
            <Row key={upload} upload={upload} />
          ))}
        </section>
      )}
    </>
  );
}

function Row({ upload }: { upload: Upload }) {
  const { file, state, error, sentBytes } = upload;
  const name = <strong>{printableName(file.name)}</strong>;
  const place = printableName(`${upload.directory} of ${upload.sandboxTitle}`);
  if (state === "taken") {
    return (
      <div class="notice warn" role="alert">
        <div class="grow">
          {name} is in {place} already.
        </div>
        <button onClick={() => sendAgain(upload, { replace: true })}>Replace</button>
        <button onClick={() => cancel(upload)}>Skip</button>
      </div>
    );
  }
  if (error) {
    return (
      <div class="notice bad" role="alert">
        <div class="grow">
          The upload of {name} to {place} has failed: {printable(explain(error))}
        </div>
        <button onClick={() => sendAgain(upload, { replace: false })}>Try again</button>
        <button onClick={() => cancel(upload)}>Dismiss</button>
      </div>
    );
  }
  return (
    <div class="notice plain">
      <div class="grow">
        {name} to {place}: {state === "waiting" ? "waiting" : `${bytes(sentBytes)} of ${bytes(file.size)}`}
      </div>
      <progress aria-label={printableName(file.name)} value={sentBytes} max={file.size || 1} />
      <button onClick={() => cancel(upload)}>Cancel</button>
    </div>
  );
}
