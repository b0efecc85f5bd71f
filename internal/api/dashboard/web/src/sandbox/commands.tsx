import type { Process } from "ramet";
import { client } from "../api";
import { duration, oneLine, printable, printableName } from "../format";
import { useLoad } from "../load";
import { Ask } from "../ui/dialog";
import { Badge, Picker, Time } from "../ui/parts";
import { Await, Empty } from "../ui/states";
import { Outcome, pageOf } from "./describe";
import { ProcessOutput } from "./output";
import type { View } from "./page";

function Progress({ process }: { process: Process }) {
  return process.exit ? <Outcome {...process.exit} /> : <Badge tone="warn">running</Badge>;
}

export function Commands({ info, query }: View) {
  const loaded = useLoad(info.id, async () => (await client.sandbox(info.id).processes()).reverse());
  return (
    <>
      <div class="bar">
        <span class="muted grow">What is running, and the latest 256 that have ended.</span>
        <button onClick={loaded.reload}>Refresh</button>
      </div>
      <Await loaded={loaded}>
        {(all) => {
          if (all.length === 0) return <Empty title="No command has run yet" />;
          const chosen = all.find((process) => process.id === query.get("process")) ?? all[0];
          return (
            <div class="split">
              <Picker label="Commands">
                {all.map((process) => (
                  <a key={process.id} href={pageOf(info.id, "commands", { process: process.id })} aria-current={process === chosen}>
                    <span class="cut mono">{oneLine(process.command)}</span>
                    <small>
                      <Progress process={process} /> <Time at={process.startedAt} />
                    </small>
                  </a>
                ))}
              </Picker>
              <Command key={chosen.id} sandboxId={info.id} process={chosen} reload={loaded.reload} />
            </div>
          );
        }}
      </Await>
    </>
  );
}

function Command({ sandboxId, process, reload }: { sandboxId: string; process: Process; reload: () => void }) {
  const { exit } = process;
  return (
    <section class="detail" aria-label="Command">
      <div class="bar">
        <Progress process={process} />
        <span class="muted grow">{printableName([`as ${process.user}`, exit && `took ${duration(exit.durationMs)}`, exit?.signal, exit?.detail].filter(Boolean).join(" · "))}</span>
        {!exit && (
          <Ask verb="Kill" title="Kill this command?" tone="danger" act={() => process.kill()}>
            <p>It ends at once, with all that it has started.</p>
          </Ask>
        )}
      </div>
      <pre class="text command">{printable(process.command)}</pre>
      <ProcessOutput sandboxId={sandboxId} processId={process.id} onEnd={reload} />
    </section>
  );
}
