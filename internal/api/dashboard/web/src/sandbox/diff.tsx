import { useMemo, useState } from "preact/hooks";
import type { Change, FileState, Ref } from "ramet";
import { client } from "../api";
import { bytes, counted, printable, printableName } from "../format";
import { useLoad } from "../load";
import { usePages } from "../ui/pages";
import { Badge } from "../ui/parts";
import { Await } from "../ui/states";

const mostLines = 2000;
const openAtFirst = 8;
const longestOpenAtFirst = 20_000;

interface Line {
  kind: "hunk" | "added" | "removed" | "same";
  number?: number;
  text: string;
}

/** Numbers a removed line as in the old file, and any other as in the new. */
function linesOf(patch: string): Line[] {
  const lines: Line[] = [];
  let [old, now] = [0, 0];
  for (const text of patch.split("\n")) {
    const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(text);
    if (hunk) [old, now] = [Number(hunk[1]), Number(hunk[2])];
    if (hunk || text[0] === "\\") lines.push({ kind: "hunk", text });
    else if (lines.length === 0 || text === "") continue;
    else if (text[0] === "+") lines.push({ kind: "added", number: now++, text });
    else if (text[0] === "-") lines.push({ kind: "removed", number: old++, text });
    else {
      lines.push({ kind: "same", number: now++, text });
      old++;
    }
  }
  return lines;
}

function describe(state?: FileState): string {
  if (!state) return "";
  const what = state.type === "file" ? bytes(state.size) : state.type === "symlink" ? `link to ${printableName(state.target ?? "")}` : state.type;
  return `${what}, mode ${state.mode}, owner ${state.uid}:${state.gid}${state.xattrs ? ", with extended attributes" : ""}`;
}

const tones = { added: "good", removed: "bad", changed: "warn" } as const;
const withoutPatch = { binary: "It is not text.", too_large: "It is too large to show." };

function FileChange({ change, initiallyOpen }: { change: Change; initiallyOpen: boolean }) {
  const [open, setOpen] = useState(initiallyOpen);
  const lines = useMemo(() => linesOf(change.patch ?? ""), [change]);
  const count = (kind: Line["kind"]) => lines.filter((line) => line.kind === kind).length;
  const { old, new: now } = change;
  const onlyData = !old || !now || describe({ ...old, size: now.size }) === describe(now);
  return (
    <details class="card change" open={open} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        <span class="mono grow">
          {printableName(change.path)}
          {(now ?? old)?.type === "directory" && change.path !== "/" && "/"}
        </span>
        {count("added") > 0 && <span class="plus">+{count("added")}</span>}
        {count("removed") > 0 && <span class="minus">−{count("removed")}</span>}
        <Badge tone={tones[change.kind]}>{change.kind}</Badge>
      </summary>
      {open && (lines.length === 0 || !onlyData) && (
        <p class="muted">
          {change.noPatch && withoutPatch[change.noPatch]} {[describe(old), describe(now)].filter(Boolean).join(" → ")}
        </p>
      )}
      {open && lines.length > 0 && (
        <div class="patch">
          {lines.slice(0, mostLines).map(({ kind, number, text }, i) => (
            <div key={i} class={kind} data-number={number}>
              <span>{printable(text)}</span>
            </div>
          ))}
        </div>
      )}
      {open && lines.length > mostLines && <p class="muted">Cut after {counted(mostLines, "line")}. The command “ramet diff” has the rest.</p>}
    </details>
  );
}

function ChangeList({ changes, truncated }: { changes: Change[]; truncated: boolean }) {
  const [search, setSearch] = useState("");
  const { shown, pager } = usePages(
    changes.filter((change) => change.path.includes(search)),
    50,
  );
  const opened = shown.filter((change) => change.patch && change.patch.length < longestOpenAtFirst).slice(0, openAtFirst);
  return (
    <>
      <div class="bar">
        <h3>{changes.length === 0 ? "No file has changed" : `${truncated ? "The first " : ""}${counted(changes.length, "changed path")}`}</h3>
        <span class="grow" />
        {changes.length > openAtFirst && <input type="search" aria-label="Filter paths" placeholder="Filter paths" onInput={(event) => setSearch(event.currentTarget.value)} />}
      </div>
      {shown.map((change) => (
        <FileChange key={change.path} change={change} initiallyOpen={opened.includes(change)} />
      ))}
      {pager}
    </>
  );
}

export function Diff({ from, to }: { from: Ref; to: Ref }) {
  const loaded = useLoad(JSON.stringify([from, to]), () => client.diff(from, to));
  return (
    <section class="diff" aria-label="Changes to files">
      <Await loaded={loaded}>{(diff) => <ChangeList {...diff} />}</Await>
    </section>
  );
}
