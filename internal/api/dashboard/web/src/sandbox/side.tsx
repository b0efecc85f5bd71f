import type { SandboxInfo } from "ramet";
import { client } from "../api";
import { bytes, counted, mebibyte, printableName } from "../format";
import { useLoad } from "../load";
import { usePages } from "../ui/pages";
import { Time } from "../ui/parts";
import { Await } from "../ui/states";
import { baseOf, Labels, pageOf, statusOf, titleOf } from "./describe";
import { Lines, type Branch } from "./tree";

export function Family({ info, family }: { info: SandboxInfo; family: Branch[] }) {
  const { shown, pager } = usePages(family, 100);
  return (
    <section class="card">
      <h2>Fork tree</h2>
      <nav class="family" aria-label="Fork tree">
        {shown.map(({ info: member, lines }) => (
          <a key={member.id} class="branch" href={pageOf(member.id)} aria-current={member.id === info.id && "page"}>
            <Lines lines={lines} />
            <span class={`dot ${statusOf(member).tone}`} />
            <span class={member.name ? "cut grow" : "cut grow mono"}>{titleOf(member)}</span>
            {member.state !== "running" && <small>{statusOf(member).word}</small>}
          </a>
        ))}
      </nav>
      {pager}
      {family.length === 1 && !info.parentId && <p class="muted">It has no forks.</p>}
    </section>
  );
}

export function Details({ info }: { info: SandboxInfo }) {
  const facts = {
    Id: <span class="mono whole">{info.id}</span>,
    [info.template ? "Template" : "Image"]: baseOf(info),
    "Fork of": info.parentId && (
      <a class="mono" href={pageOf(info.parentId)}>
        {info.parentId}
      </a>
    ),
    Size: `${counted(info.cpus, "CPU")}, ${bytes(info.memoryMiB * mebibyte)}`,
    Created: <Time at={info.createdAt} />,
    [info.persistent ? "Pauses" : "Ends"]: info.state === "running" && (info.expiresAt ? <Time at={info.expiresAt} /> : "No deadline"),
    Saved: info.savedAt && <Time at={info.savedAt} />,
    Deleted: info.state === "paused" && info.deletesAt && <Time at={info.deletesAt} />,
    Group: info.group,
    Volumes: info.mounts?.map((mount) => printableName(`${mount.volume} at ${mount.path}`)).join(", "),
    Labels: Object.keys(info.labels ?? {}).length > 0 && <Labels info={info} />,
  };
  return (
    <section class="card">
      <h2>Details</h2>
      <dl class="facts">{Object.entries(facts).map(([name, value]) => value && [<dt key="name">{name}</dt>, <dd key="value">{value}</dd>])}</dl>
    </section>
  );
}

function wordsFor(type: string, reason = "requested"): string {
  const what = type.replace("sandbox.", "");
  const words = reason === "requested" ? what : what === "replaced" ? reason : `${what}: ${reason}`;
  return words.replace(/[._]/g, " ");
}

export function Events({ info }: { info: SandboxInfo }) {
  // Each event comes with a change to one of these.
  const version = [info.state, info.machineId, info.archived, info.cpus, info.memoryMiB, info.diskMiB].join();
  const loaded = useLoad(version, async () => (await client.events.list({ sandbox: info.id })).slice(-8).reverse());
  return (
    <section class="card">
      <h2>Latest events</h2>
      <Await loaded={loaded}>
        {(events) => (
          <ol class="events">
            {events.map(({ id, type, timestamp, data: { reason } }) => (
              <li key={id}>
                <span>{wordsFor(type, reason)}</span>
                <Time at={timestamp} />
              </li>
            ))}
          </ol>
        )}
      </Await>
    </section>
  );
}
