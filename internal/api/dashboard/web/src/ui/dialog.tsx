import type { ComponentChildren } from "preact";
import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { useAction } from "./action";
import { Failure } from "./states";

interface DialogProps {
  title: string;
  onClose: () => void;
  children: ComponentChildren;
}

/** Is open for as long as it is rendered. The browser keeps the focus in it, and gives it back. */
export function Dialog({ title, onClose, children }: DialogProps) {
  const element = useRef<HTMLDialogElement>(null);
  const heading = useId();
  useLayoutEffect(() => {
    const dialog = element.current;
    dialog?.showModal();
    return () => dialog?.close();
  }, []);
  return (
    <dialog ref={element} aria-labelledby={heading} onClose={onClose}>
      <h2 id={heading}>{title}</h2>
      {children}
    </dialog>
  );
}

interface AskProps {
  /** The label of the button that opens it, and of the one that goes ahead. */
  verb: string;
  title: string;
  tone?: "primary" | "danger";
  /** Replaces the label of the first. */
  opener?: string;
  act: (form: FormData) => Promise<unknown>;
  children: ComponentChildren;
}

/** A button that asks before it acts. Its children are the question, and any fields. */
export function Ask(props: AskProps) {
  const [open, setOpen] = useState(false);
  return (
    <>
      <button class={props.tone} onClick={() => setOpen(true)}>
        {props.opener ?? props.verb}
      </button>
      {open && <Question {...props} onClose={() => setOpen(false)} />}
    </>
  );
}

function Question({ verb, title, tone, act, children, onClose }: AskProps & { onClose: () => void }) {
  const { run, busy, error } = useAction();
  function submit(event: Event) {
    event.preventDefault();
    const form = new FormData(event.currentTarget as HTMLFormElement);
    run(() => act(form).then(onClose));
  }
  return (
    <Dialog title={title} onClose={onClose}>
      <form onSubmit={submit}>
        {children}
        <Failure error={error} />
        <div class="buttons">
          <button type="button" onClick={onClose}>
            Cancel
          </button>
          <button class={tone === "danger" ? "primary danger" : "primary"} aria-busy={busy}>
            {verb}
          </button>
        </div>
      </form>
    </Dialog>
  );
}

export function field(form: FormData, name: string): string {
  const value = form.get(name);
  return typeof value === "string" ? value.trim() : "";
}

export function Field({ label, hint, children }: { label: string; hint?: string; children: ComponentChildren }) {
  return (
    <label class="field">
      <span>{label}</span>
      {children}
      {hint && <small>{hint}</small>}
    </label>
  );
}

export function Check({ name, checked, children }: { name: string; checked?: boolean; children: ComponentChildren }) {
  return (
    <label class="check">
      <input type="checkbox" name={name} defaultChecked={checked} /> {children}
    </label>
  );
}
