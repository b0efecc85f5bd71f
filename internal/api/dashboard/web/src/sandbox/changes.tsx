import { useState } from "preact/hooks";
import { client } from "../api";
import { go } from "../route";
import { Ask } from "../ui/dialog";
import { pageOf, titleOf } from "./describe";
import { Diff } from "./diff";
import type { View } from "./page";
import type { Branch } from "./tree";

/** Compares a sandbox's present files with its template's, or a relative's. */
export function Changes({ info, query, family }: View & { family: Branch[] }) {
  const [round, setRound] = useState(0);
  const relatives = family.map((branch) => branch.info).filter((other) => other.id !== info.id && other.state !== "ended");
  const parent = relatives.find((other) => other.id === info.parentId);
  const from = query.get("from") ?? "";
  const promote = async () => go(pageOf((await client.sandbox(info.id).promote()).id));
  return (
    <>
      <div class="bar">
        <label>
          Compared with{" "}
          <select value={from} onChange={(event) => go(pageOf(info.id, "changes", { from: event.currentTarget.value || undefined }))}>
            <option value="">its template</option>
            {relatives.map((other) => (
              <option key={other.id} value={other.id}>
                {other === parent ? `its parent, ${titleOf(other)}` : titleOf(other)}
              </option>
            ))}
          </select>
        </label>
        <span class="grow" />
        {parent && (
          <Ask verb="Promote" title={`Go on as ${titleOf(parent)}?`} act={promote}>
            <p>The parent keeps its id and name, and takes this fork's processes, memory and files. Its own are lost.</p>
          </Ask>
        )}
        <button onClick={() => setRound(round + 1)}>Refresh</button>
      </div>
      <Diff key={round} from={from ? { sandbox: from } : {}} to={{ sandbox: info.id }} />
    </>
  );
}
