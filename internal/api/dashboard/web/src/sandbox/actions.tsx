import { client } from "../api";
import { go } from "../route";
import { useAction } from "../ui/action";
import { Ask, field, Field } from "../ui/dialog";
import { Failure } from "../ui/states";
import { Lifetime } from "./create";
import { pageOf, titleOf } from "./describe";
import type { View } from "./page";

export function PauseOrResume({ info, changed, label }: View & { label: string }) {
  const { run, busy, error } = useAction();
  const sandbox = client.sandbox(info.id);
  return (
    <>
      <button aria-busy={busy} onClick={() => run(() => (info.state === "running" ? sandbox.pause() : sandbox.resume()).then(changed))}>
        {label}
      </button>
      <Failure error={error} />
    </>
  );
}

/** Forks the present, or a step. It goes to a single fork, and several appear in the tree. */
export function Fork({ info, changed, step }: View & { step?: number }) {
  async function fork(form: FormData) {
    const forks = await client.sandbox(info.id).fork(Number(field(form, "count")), { step });
    if (forks.length === 1) go(pageOf(forks[0].id));
    else changed();
  }
  const whole = step === undefined;
  return (
    <Ask opener={whole ? "Fork" : "Fork from here"} verb="Fork" title={whole ? `Fork ${titleOf(info)}` : `Fork from step ${step}`} tone={whole ? "primary" : undefined} act={fork}>
      <p>Each fork is a new sandbox with the same processes, memory and files. This one stays as it is.</p>
      <Field label="Forks">
        <input name="count" type="number" min={1} max={100} defaultValue="1" required />
      </Field>
    </Ask>
  );
}

export function Actions(view: View) {
  const { info, changed } = view;
  const sandbox = client.sandbox(info.id);
  return (
    <>
      <Fork {...view} />
      <PauseOrResume {...view} label={info.state === "running" ? "Pause" : "Resume"} />
      {info.state === "running" && (
        <Ask opener="Deadline" verb="Set" title="Move its deadline" act={(form) => sandbox.setTtl(Number(field(form, "ttl"))).then(changed)}>
          <Lifetime label="From now, it lives for" />
        </Ask>
      )}
      <Ask verb="Delete" title={`Delete ${titleOf(info)}?`} tone="danger" act={() => sandbox.delete().then(changed)}>
        <p>Its processes, files and history are lost. Its forks and snapshots stay.</p>
      </Ask>
    </>
  );
}
