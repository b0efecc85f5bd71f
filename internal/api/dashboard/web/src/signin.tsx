import { useEffect, useRef } from "preact/hooks";
import { signIn } from "./api";
import { useAction } from "./ui/action";
import { Check, field, Field } from "./ui/dialog";
import { Heading } from "./ui/parts";
import { Failure } from "./ui/states";

export function SignIn({ why, onDone }: { why?: Error; onDone: () => void }) {
  const { run, busy, error } = useAction();
  const input = useRef<HTMLInputElement>(null);
  useEffect(() => input.current?.focus(), []);
  function submit(event: Event) {
    event.preventDefault();
    const form = new FormData(event.currentTarget as HTMLFormElement);
    run(() => signIn(field(form, "key"), form.has("remember")).then(onDone));
  }
  return (
    <form class="card signin" onSubmit={submit}>
      <Heading>Sign in</Heading>
      <p class="muted">
        Run <code>ramet dashboard</code> for a link, or paste an API key. A server keeps its first key in <code>/var/lib/ramet/api-key</code>.
      </p>
      <Field label="API key">
        <input ref={input} name="key" type="password" autocomplete="off" placeholder="e2b_…" required />
      </Field>
      <Check name="remember">Stay signed in on this browser</Check>
      {!busy && <Failure error={error ?? why} />}
      <button class="primary" aria-busy={busy}>
        Sign in
      </button>
    </form>
  );
}
