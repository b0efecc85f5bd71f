import { useEffect, useRef } from "preact/hooks";
import type { FileInfo, Files as SandboxFiles } from "ramet";
import { client } from "../api";
import { bytes, printableName } from "../format";
import { useLoad } from "../load";
import { go } from "../route";
import { useAction } from "../ui/action";
import { usePages } from "../ui/pages";
import { Table, Time } from "../ui/parts";
import { Await, Empty, Failure } from "../ui/states";
import { arrivals, enqueue } from "../uploads";
import { pageOf, titleOf } from "./describe";
import { download, Preview } from "./file";
import type { View } from "./page";

const nameOf = (path: string) => path.slice(path.lastIndexOf("/") + 1);
const parentOf = (path: string) => path.slice(0, path.lastIndexOf("/")) || "/";

/** Follows links to what they stand for, as far as Linux would. */
async function look(files: SandboxFiles, path: string): Promise<{ file: FileInfo; entries?: FileInfo[] }> {
  let file = await files.stat(path);
  for (let links = 0; file.target && links < 40; links++) file = await files.stat(file.target.startsWith("/") ? file.target : `${parentOf(file.path)}/${file.target}`);
  if (file.type !== "directory") return { file };
  const rank = (entry: FileInfo) => Number(entry.type !== "directory");
  return { file, entries: (await files.list(file.path)).sort((a, b) => rank(a) - rank(b) || a.path.localeCompare(b.path)) };
}

export function Files({ info, query }: View) {
  const path = query.get("path") || ".";
  const user = query.get("user") ?? undefined;
  const own = client.sandbox(info.id).files;
  const files = user ? own.asUser(user) : own;
  const linkOf = (to: string, as = user) => pageOf(info.id, "files", { path: to, user: as || undefined });
  const loaded = useLoad(linkOf(path), () => look(files, path));
  const { file, entries } = loaded.value ?? {};
  const here = file?.path ?? path;
  const { run, busy, error } = useAction();
  const chooser = useRef<HTMLInputElement>(null);
  const crumbs = useRef<HTMLElement>(null);

  useEffect(() => {
    arrivals.addEventListener("upload", loaded.reload);
    return () => arrivals.removeEventListener("upload", loaded.reload);
  }, [loaded.reload]);

  // The link that had the focus is gone with its list.
  useEffect(() => {
    if (document.activeElement === document.body) crumbs.current?.focus();
  }, [path]);

  return (
    <>
      <div class="bar">
        <nav ref={crumbs} class="crumbs mono grow" aria-label="Path" tabIndex={-1}>
          <a href={linkOf("/")} aria-label="The root directory">
            /
          </a>
          {here.startsWith("/") &&
            here
              .split("/")
              .filter(Boolean)
              .map((name, i, names) => (
                <a key={i} href={linkOf("/" + names.slice(0, i + 1).join("/"))}>
                  {printableName(name)}
                </a>
              ))}
        </nav>
        <label class="check">
          <input type="checkbox" checked={user === "root"} onChange={(event) => go(linkOf(here, event.currentTarget.checked ? "root" : ""))} /> As root
        </label>
        {entries && <button onClick={() => chooser.current?.click()}>Upload</button>}
        {file?.type === "file" && (
          <button aria-busy={busy} onClick={() => run(() => download(files, file.path, nameOf(file.path)))}>
            Download
          </button>
        )}
        <button onClick={loaded.reload}>Refresh</button>
        <input
          ref={chooser}
          type="file"
          multiple
          hidden
          onChange={({ currentTarget: input }) => {
            const chosen = [...(input.files ?? [])];
            input.value = "";
            enqueue(chosen, { sandboxId: info.id, sandboxTitle: titleOf(info), directory: here, user });
          }}
        />
      </div>
      <Failure error={error} />
      <Await loaded={loaded}>
        {({ file, entries }) => (entries ? <Directory key={file.path} entries={entries} linkOf={linkOf} /> : <Preview files={files} file={file} />)}
      </Await>
    </>
  );
}

function Directory({ entries, linkOf }: { entries: FileInfo[]; linkOf: (path: string) => string }) {
  const { shown, pager } = usePages(entries, 200);
  if (entries.length === 0) return <Empty title="This directory is empty" />;
  return (
    <>
      <Table label="Files" columns={["Name", "Size", "Mode", "Owner", "Modified"]}>
        {shown.map((entry) => (
          <tr key={entry.path}>
            <td class="wrap mono">
              <a href={linkOf(entry.path)} class={entry.type === "directory" ? "directory" : "file"}>
                {printableName(nameOf(entry.path))}
                {entry.type === "directory" && "/"}
              </a>
              {entry.target && <span class="muted"> → {printableName(entry.target)}</span>}
            </td>
            <td>{entry.type === "file" && bytes(entry.size)}</td>
            <td class="mono muted">{entry.mode}</td>
            <td>{printableName(entry.owner)}</td>
            <td>
              <Time at={entry.modifiedAt} />
            </td>
          </tr>
        ))}
      </Table>
      {pager}
    </>
  );
}
