import type { SandboxInfo } from "ramet";

/** A sandbox in a list that puts forks below their parents. */
export interface Branch {
  info: SandboxInfo;
  /** For each level below the root, whether a later sibling follows there. */
  lines: boolean[];
}

/** Keeps the order of the roots, and has the oldest fork first. One whose parent is not in the list is a root. */
export function arrange(newestFirst: SandboxInfo[]): Branch[] {
  const forks = new Map(newestFirst.map((info) => [info.id, [] as SandboxInfo[]]));
  for (const info of newestFirst) forks.get(info.parentId ?? "")?.unshift(info);
  const grow = (info: SandboxInfo, lines: boolean[]): Branch[] => [
    { info, lines },
    ...(forks.get(info.id) ?? []).flatMap((fork, i, all) => grow(fork, [...lines, i < all.length - 1])),
  ];
  return newestFirst.filter((info) => !forks.has(info.parentId ?? "")).flatMap((root) => grow(root, []));
}

/** The tree that a sandbox is in. */
export function familyOf(own: SandboxInfo, recent: SandboxInfo[]): Branch[] {
  const listed = recent.some((info) => info.id === own.id);
  const all = arrange(listed ? recent.map((info) => (info.id === own.id ? own : info)) : [...recent, own]);
  const at = all.findIndex((branch) => branch.info.id === own.id);
  const root = all.findLastIndex((branch, i) => i <= at && branch.lines.length === 0);
  const next = all.findIndex((branch, i) => i > at && branch.lines.length === 0);
  return all.slice(root, next < 0 ? undefined : next);
}

const deepestDrawn = 6;

export function Lines({ lines }: { lines: boolean[] }) {
  return (
    <>
      {lines.slice(-deepestDrawn).map((more, i, all) => (
        <span key={i} class={`line${more ? " more" : ""}${i === all.length - 1 ? " elbow" : ""}`} />
      ))}
    </>
  );
}
