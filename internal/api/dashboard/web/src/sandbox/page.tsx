import { useEffect, useState } from "preact/hooks";
import { NotFoundError, type SandboxInfo } from "ramet";
import { client } from "../api";
import { printableName } from "../format";
import { pollInterval, useLoad } from "../load";
import type { Route } from "../route";
import { Choices, Heading, Time } from "../ui/parts";
import { Await, Empty } from "../ui/states";
import { Actions, PauseOrResume } from "./actions";
import { Changes } from "./changes";
import { Commands } from "./commands";
import { pageOf, State, statusOf, titleOf, whyEnded } from "./describe";
import { Files } from "./files";
import { History } from "./history";
import { Network } from "./network";
import { Screen } from "./screen";
import { Details, Events, Family } from "./side";
import { Terminal } from "./terminal";
import { familyOf } from "./tree";
import { isActive, Use, useReadings } from "./use";

/** What each tab is given. */
export interface View {
  info: SandboxInfo;
  query: URLSearchParams;
  /** To be called after a change to the sandbox. */
  changed: () => void;
}

const recentSandboxes = async () => (await client.sandboxes.page({ state: "all", limit: 1000 })).sandboxes.map(({ info }) => info);

/** A deleted sandbox is only in the lists. */
async function find(id: string): Promise<SandboxInfo> {
  try {
    return await client.sandbox(id).refresh();
  } catch (error) {
    const listed = error instanceof NotFoundError && (await recentSandboxes()).find((info) => info.id === id);
    if (!listed) throw error;
    return listed;
  }
}

export function SandboxPage({ id, route }: { id: string; route: Route }) {
  const [ended, setEnded] = useState(false);
  const loaded = useLoad(id, () => find(id), ended ? undefined : pollInterval);
  useEffect(() => setEnded(loaded.value?.state === "ended"), [loaded.value]);
  if (loaded.error instanceof NotFoundError) {
    return (
      <>
        <Heading>Not found</Heading>
        <Empty title="This project has no such sandbox">
          <p>One that has ended is kept for 24 hours.</p>
        </Empty>
      </>
    );
  }
  return <Await loaded={loaded}>{(info) => <Found key={info.id} info={info} route={route} reload={loaded.reload} />}</Await>;
}

const tabs = { history: "History", commands: "Commands", changes: "Changes", terminal: "Terminal", files: "Files", network: "Network", screen: "Screen" };

function Found({ info, route, reload }: { info: SandboxInfo; route: Route; reload: () => void }) {
  const recent = useLoad("recent", recentSandboxes, 2 * pollInterval);
  const readings = useReadings(info);
  const family = familyOf(info, recent.value ?? []);
  const ended = info.state === "ended";
  const offered = ended ? ["network"] : Object.keys(tabs);
  const tab = offered.find((name) => name === route.parts[2]) ?? (ended ? "network" : info.history ? "history" : "commands");
  const changed = () => [reload, recent.reload].forEach((again) => again());
  const view = { info, query: route.query, changed };
  const inside = ["commands", "terminal", "files", "screen"].includes(tab);
  return (
    <>
      <div class="bar">
        <Heading>{titleOf(info)}</Heading>
        <State info={info} />
        <span class="grow" />
        {!ended && <Actions {...view} />}
      </div>
      {info.endedAt && (
        <div class={`notice ${statusOf(info).tone}`} role="status">
          <span>
            <strong>
              Ended <Time at={info.endedAt} />.
            </strong>{" "}
            {whyEnded(info)} Only its network record and its events are kept.
          </span>
        </div>
      )}
      {info.stateLost && (
        <div class="notice bad" role="alert">
          <span>
            <strong>This sandbox has lost its latest work:</strong> {printableName(info.notice ?? "")}. Resume it to go on from that save.
          </span>
        </div>
      )}
      {info.notice && !ended && !info.stateLost && <div class="notice warn">{printableName(info.notice)}</div>}
      <div class="columns">
        <div class="stack">
          {info.state === "running" && <Use readings={readings} />}
          <Choices
            label="Views"
            look="tabs"
            choices={Object.entries(tabs).flatMap(([name, label]) => (offered.includes(name) ? [{ label, link: pageOf(info.id, name), current: name === tab }] : []))}
          />
          {tab === "history" && <History {...view} active={isActive(readings)} />}
          {tab === "changes" && <Changes {...view} family={family} />}
          {tab === "network" && <Network {...view} />}
          {info.state === "paused" && inside && (
            <Empty title="This sandbox is paused">
              {!info.stateLost && <p>Its history, changes and network record can be read as it is.</p>}
              <PauseOrResume {...view} label="Resume to look inside" />
            </Empty>
          )}
          {info.state === "running" && (
            <div key={info.machineId} class="stack">
              {tab === "commands" && <Commands {...view} />}
              {tab === "files" && <Files {...view} />}
              {tab === "screen" && <Screen {...view} />}
              <Terminal id={info.id} shown={tab === "terminal"} />
            </div>
          )}
        </div>
        <aside aria-label="About this sandbox">
          <Family info={info} family={family} />
          <Details info={info} />
          <Events info={info} />
        </aside>
      </div>
    </>
  );
}
