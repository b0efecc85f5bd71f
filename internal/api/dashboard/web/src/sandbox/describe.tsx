import type { SandboxInfo } from "ramet";
import { printableName } from "../format";
import { linkTo } from "../route";
import { Badge, type Tone } from "../ui/parts";

export const titleOf = (info: SandboxInfo) => info.name || info.id;

export const baseOf = (info: SandboxInfo) => printableName(info.template || info.image || "");

export const pageOf = (id: string, tab?: string, query?: Record<string, string | number | undefined>) => linkTo(tab ? ["sandboxes", id, tab] : ["sandboxes", id], query);

interface Status {
  word: string;
  tone: Tone;
}

const ends: Record<string, Status | undefined> = {
  deleted: { word: "Deleted", tone: "plain" },
  expired: { word: "Expired", tone: "plain" },
  promoted: { word: "Promoted", tone: "plain" },
  out_of_memory: { word: "Out of memory", tone: "bad" },
  memory_pressure: { word: "Host low on memory", tone: "bad" },
  disk_pressure: { word: "Host low on disk", tone: "bad" },
  guest_failed: { word: "Guest failed", tone: "bad" },
  lost: { word: "Lost", tone: "bad" },
};

export function statusOf({ state, archived, endReason }: SandboxInfo): Status {
  if (state === "running") return { word: "Running", tone: "good" };
  if (state === "paused") return { word: archived ? "Archived" : "Paused", tone: "warn" };
  return ends[endReason ?? ""] ?? { word: endReason ?? "Ended", tone: "plain" };
}

export function State({ info }: { info: SandboxInfo }) {
  const { word, tone } = statusOf(info);
  return <Badge tone={tone}>{word}</Badge>;
}

export function whyEnded({ endDetail = "" }: SandboxInfo): string {
  return endDetail && printableName(`${endDetail[0].toUpperCase()}${endDetail.slice(1)}.`);
}

export function Labels({ info, most }: { info: SandboxInfo; most?: number }) {
  const all = Object.entries(info.labels ?? {});
  const shown = all.slice(0, most);
  return (
    <span class="labels">
      {shown.map(([name, value]) => (
        <span key={name} class="label cut" title={printableName(value)}>
          {printableName(`${name}=${value}`)}
        </span>
      ))}
      {all.length > shown.length && <span class="label">+{all.length - shown.length}</span>}
    </span>
  );
}

/** How a command or a cell has ended. */
export function Outcome({ outcome, exitCode }: { outcome?: string; exitCode?: number }) {
  if (!outcome) return null;
  const good = outcome === "ok" || (outcome === "exited" && exitCode === 0);
  // This one is the server's fault, and not the program's.
  if (outcome === "image_unavailable") return <Badge tone="warn">image not fetched</Badge>;
  return <Badge tone={good ? "good" : "bad"}>{outcome === "exited" ? `exit ${exitCode}` : printableName(outcome.replaceAll("_", " "))}</Badge>;
}
