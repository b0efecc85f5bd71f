import { useRef } from "preact/hooks";
import type { DroppedSteps, Step } from "ramet";
import { client } from "../api";
import { bytes, oneLine, printable, printableName } from "../format";
import { pollInterval, useLoad } from "../load";
import { Ask } from "../ui/dialog";
import { usePages } from "../ui/pages";
import { Badge, Picker, Time } from "../ui/parts";
import { Await, Empty } from "../ui/states";
import { Fork } from "./actions";
import { Outcome, pageOf } from "./describe";
import { Diff } from "./diff";
import { ProcessOutput } from "./output";
import type { View } from "./page";

/** Each list of steps is audited, so that of a quiet sandbox is seldom asked for. */
const quietInterval = 30_000;

const isCode = (step: Step) => step.kind === "command" || step.kind === "cell";

function summary(step: Step): string {
  if (isCode(step)) return oneLine(step.command);
  return printableName(`${step.kind[0].toUpperCase()}${step.kind.slice(1)} ${step.command}`);
}

export function History(view: View & { active: boolean }) {
  if (view.info.history) return <Steps {...view} />;
  return (
    <Empty title="This sandbox keeps no history">
      <p>With one, each command leaves a step that you can compare, rewind to and fork from. Ask for it when you create a sandbox:</p>
      <pre class="text">ramet create --history</pre>
    </Empty>
  );
}

function Steps(view: View & { active: boolean }) {
  const { info, query, active } = view;
  const loaded = useLoad(info.id, () => client.sandbox(info.id).timeline(), active ? pollInterval : quietInterval);
  const steps = [...(loaded.value?.steps ?? [])].reverse();
  const drops = [...(loaded.value?.dropped ?? [])].reverse();
  const { shown, pager } = usePages(steps, 200);
  // A new step does not take the reader away from the one that was the latest.
  const first = useRef<number | undefined>(undefined);
  first.current ??= steps[0]?.number;
  const wanted = Number(query.get("step") ?? first.current);
  const chosen = steps.find((step) => step.number === wanted);
  const wantedDrop = drops.find((drop) => drop.first <= wanted && wanted <= drop.last);
  const changed = () => [view.changed, loaded.reload].forEach((again) => again());
  return (
    <Await loaded={loaded}>
      {() => (
        <div class="split">
          <div>
            <Picker label="Steps">
              {shown.map((step) => (
                <a key={step.number} href={pageOf(info.id, "history", { step: step.number })} aria-current={step === chosen}>
                  <span class="number">{step.number}</span>
                  <span class={isCode(step) ? "cut mono" : "cut"}>{summary(step)}</span>
                  <small>
                    <Outcome {...step} /> {!step.available && <Badge tone="warn">not stored</Badge>} <Time at={step.createdAt} />
                    {step.bytes !== undefined && ` · ${bytes(step.bytes)}`}
                  </small>
                </a>
              ))}
            </Picker>
            {pager}
            {drops.map((drop) => (
              <Dropped key={drop.first} drop={drop} />
            ))}
          </div>
          {chosen ? (
            <StepView key={chosen.number} {...view} changed={changed} step={chosen} before={steps.find((step) => step.available && step.number < wanted)} />
          ) : (
            <Empty title="That step is not kept">{wantedDrop && <Dropped drop={wantedDrop} />}</Empty>
          )}
        </div>
      )}
    </Await>
  );
}

function Dropped({ drop }: { drop: DroppedSteps }) {
  const which = drop.first === drop.last ? `Step ${drop.first} was` : `Steps ${drop.first} to ${drop.last} were`;
  return (
    <p class="muted dropped">
      {which} dropped, since {drop.detail}.{" "}
      {drop.lastAt && (
        <>
          Last drop: <Time at={drop.lastAt} />.
        </>
      )}
    </p>
  );
}

function StepView({ step, before, ...view }: View & { step: Step; before?: Step }) {
  const sandbox = client.sandbox(view.info.id);
  return (
    <section class="detail" aria-label={`Step ${step.number}`}>
      <div class="bar">
        <h2>Step {step.number}</h2>
        <Outcome {...step} />
        <span class="grow" />
        {step.available && (
          <>
            <Ask opener="Rewind to here" verb="Rewind" title={`Rewind to step ${step.number}?`} act={() => sandbox.rewind(step.number).then(view.changed)}>
              <p>Its processes, memory and files go back to just after this step, and what is running now ends.</p>
              <p>Whatever has changed since the last step is first kept in a new one, so you can go forward again.</p>
            </Ask>
            <Fork {...view} step={step.number} />
          </>
        )}
      </div>
      {isCode(step) ? <pre class={`text ${step.kind}`}>{printable(step.command)}</pre> : <p>{summary(step)}</p>}
      {step.processId && view.info.state === "running" && <ProcessOutput sandboxId={sandbox.id} processId={step.processId} />}
      {!step.available && <p class="muted">Its state was not stored: {printable(step.notStoredDetail ?? "the server does not say why")}.</p>}
      {step.available && before?.number !== step.number - 1 && step.number > 0 && (
        <p class="muted">The step before is not kept, so this is compared with {before ? `step ${before.number}` : "the template"}.</p>
      )}
      {step.available && <Diff from={before ? sandbox.at(before.number) : {}} to={sandbox.at(step.number)} />}
    </section>
  );
}
