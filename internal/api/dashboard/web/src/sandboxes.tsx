import { useRef, useState } from "preact/hooks";
import type { Metrics, SandboxInfo, State as SandboxState } from "ramet";
import { client } from "./api";
import { bytes, duration, mebibyte } from "./format";
import { pollInterval, useLoad } from "./load";
import { linkTo, type Route } from "./route";
import { NewSandbox } from "./sandbox/create";
import { baseOf, Labels, pageOf, State, statusOf, titleOf, whyEnded } from "./sandbox/describe";
import { arrange, Lines, type Branch } from "./sandbox/tree";
import { usePages } from "./ui/pages";
import { Choices, Heading, Meter, Table, Time } from "./ui/parts";
import { Await, Empty } from "./ui/states";

const mostListed = 1000;
const pageSize = 25;

async function list(states: SandboxState[]) {
  const pages = await Promise.all(states.map((state) => client.sandboxes.page({ state, limit: mostListed })));
  // One that pauses between the two requests is in both answers.
  const byId = new Map(pages.flatMap((page) => page.sandboxes.map(({ info }) => [info.id, info] as const)));
  return { all: [...byId.values()].sort((a, b) => b.createdAt.getTime() - a.createdAt.getTime()), more: pages.some((page) => page.next) };
}

function matches(info: SandboxInfo, search: string): boolean {
  const labels = Object.entries(info.labels ?? {}).map((pair) => pair.join("="));
  const text = [info.id, info.name, info.template, info.image, statusOf(info).word, ...labels].join("\n").toLowerCase();
  return search.toLowerCase().split(" ").every((word) => text.includes(word));
}

export function Sandboxes({ route }: { route: Route }) {
  const ended = route.query.get("show") === "ended";
  const [search, setSearch] = useState("");
  const loaded = useLoad(String(ended), () => list(ended ? ["ended"] : ["running", "paused"]), pollInterval);
  const views = [
    { label: "Live", link: linkTo(["sandboxes"]), current: !ended },
    { label: "Ended", link: linkTo(["sandboxes"], { show: "ended" }), current: ended },
  ];
  return (
    <>
      <div class="bar">
        <Heading>Sandboxes</Heading>
        <Choices label="Which sandboxes" look="segments" choices={views} />
        <span class="grow" />
        <input type="search" aria-label="Search" placeholder="Name, id, template or label" value={search} onInput={(event) => setSearch(event.currentTarget.value)} />
        <NewSandbox />
      </div>
      <Await loaded={loaded}>
        {({ all, more }) => {
          if (all.length === 0) return ended ? <Empty title="No sandbox has ended in the last 24 hours" /> : <Welcome />;
          const found = arrange(all.filter((info) => matches(info, search)));
          return (
            <>
              {!ended && <Totals all={all} />}
              {found.length === 0 ? <Empty title="No sandbox matches that" /> : ended ? <Ended all={found} /> : <Live all={found} />}
              {more && <p class="muted">Only the newest {mostListed.toLocaleString("en")} of each state are listed.</p>}
            </>
          );
        }}
      </Await>
    </>
  );
}

function Welcome() {
  return (
    <Empty title="No sandbox is running">
      <p>Make one with the button above, or from a terminal. With a history, you can see what each command changed, and rewind it.</p>
      <pre class="text">{'ramet create --name first --history\nramet exec first "echo hello > hello.txt"'}</pre>
    </Empty>
  );
}

function Totals({ all }: { all: SandboxInfo[] }) {
  const running = all.filter((info) => info.state === "running");
  const totals = {
    Running: running.length,
    Paused: all.length - running.length,
    "CPUs allotted": running.reduce((sum, info) => sum + info.cpus, 0),
    "Memory allotted": bytes(running.reduce((sum, info) => sum + info.memoryMiB * mebibyte, 0)),
  };
  return (
    <dl class="figures">
      {Object.entries(totals).map(([name, value]) => (
        <div key={name} class="card">
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

function Name({ info, lines }: Branch) {
  return (
    <td class="name">
      <div class="branch">
        <Lines lines={lines} />
        <div>
          <a href={pageOf(info.id)} class={info.name ? undefined : "mono"}>
            {titleOf(info)}
          </a>
          <Labels info={info} most={2} />
        </div>
      </div>
    </td>
  );
}

/** Asks for one at a time, which leaves the browser's few connections to the rest. */
async function measure(ids: string[], signal: AbortSignal): Promise<Map<string, Metrics | undefined>> {
  const measured = new Map<string, Metrics | undefined>();
  for (const id of ids) {
    signal.throwIfAborted();
    measured.set(id, await client.sandbox(id).metrics().catch(() => undefined)); // It may have just ended.
  }
  return measured;
}

function Use({ text, share }: { text: string; share: number }) {
  return (
    <td class="use">
      {text}
      <Meter share={share} />
    </td>
  );
}

function Live({ all }: { all: Branch[] }) {
  const { shown, pager } = usePages(all, pageSize);
  const running = shown.filter(({ info }) => info.state === "running").map(({ info }) => info.id);
  const latest = useRef(running);
  latest.current = running;
  const measured = useLoad("metrics", (signal) => measure(latest.current, signal), pollInterval).value;
  return (
    <>
      <Table label="Live sandboxes" columns={["Sandbox", "State", "Template", "CPU", "Memory", "Disk", "Created", "Deadline"]}>
        {shown.map(({ info, lines }) => {
          const now = info.state === "running" ? measured?.get(info.id) : undefined;
          return (
            <tr key={info.id}>
              <Name info={info} lines={lines} />
              <td>
                <State info={info} />
              </td>
              <td class="wrap">{baseOf(info)}</td>
              {now ? (
                <>
                  <Use text={`${now.busyCpus.toFixed(2)} / ${now.cpus}`} share={now.busyCpus / now.cpus} />
                  <Use text={`${bytes(now.memoryBytes)} / ${bytes(now.memoryMiB * mebibyte)}`} share={now.memoryBytes / mebibyte / now.memoryMiB} />
                  <Use text={`${bytes(now.diskBytes)} / ${bytes(now.diskMiB * mebibyte)}`} share={now.diskBytes / mebibyte / now.diskMiB} />
                </>
              ) : (
                [0, 1, 2].map((i) => (
                  <td key={i} class="use muted">
                    –
                  </td>
                ))
              )}
              <td>
                <Time at={info.createdAt} />
              </td>
              <td>{info.state === "running" && info.expiresAt ? <Time at={info.expiresAt} /> : <span class="muted">None</span>}</td>
            </tr>
          );
        })}
      </Table>
      {pager}
    </>
  );
}

function Ended({ all }: { all: Branch[] }) {
  const { shown, pager } = usePages(all, pageSize);
  return (
    <>
      <Table label="Ended sandboxes" columns={["Sandbox", "End", "Why", "Template", "Lived", "Ended"]}>
        {shown.map(({ info, lines }) => (
          <tr key={info.id}>
            <Name info={info} lines={lines} />
            <td>
              <State info={info} />
            </td>
            <td class="wrap">{whyEnded(info)}</td>
            <td class="wrap">{baseOf(info)}</td>
            <td>{info.endedAt && duration(info.endedAt.getTime() - info.createdAt.getTime())}</td>
            <td>{info.endedAt && <Time at={info.endedAt} />}</td>
          </tr>
        ))}
      </Table>
      {pager}
    </>
  );
}
