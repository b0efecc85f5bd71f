import type { ComponentChildren } from "preact";
import { PermissionDeniedError } from "ramet";
import { explain } from "../api";
import { printable } from "../format";
import type { Loaded } from "../load";

export function Empty({ title, children }: { title: string; children?: ComponentChildren }) {
  return (
    <div class="empty">
      <strong>{title}</strong>
      {children}
    </div>
  );
}

export function Failure({ error, retry }: { error?: Error; retry?: () => void }) {
  if (!error) return null;
  return (
    <div class="notice bad" role="alert">
      <span>{printable(explain(error))}</span>
      {retry && !(error instanceof PermissionDeniedError) && <button onClick={retry}>Try again</button>}
    </div>
  );
}

/** Shows what has loaded, that it is on its way, or why it has not come. */
export function Await<Value>({ loaded, children }: { loaded: Loaded<Value>; children: (value: Value) => ComponentChildren }) {
  const { value, error, reload } = loaded;
  return (
    <>
      <Failure error={error} retry={reload} />
      {value !== undefined && children(value)}
      {value === undefined && !error && (
        <div class="loading" role="status">
          Loading…
        </div>
      )}
    </>
  );
}
