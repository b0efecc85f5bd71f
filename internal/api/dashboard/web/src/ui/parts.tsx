import type { ComponentChildren } from "preact";
import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { printableOutput, relativeTime } from "../format";

export type Tone = "good" | "warn" | "bad" | "plain";

export function Badge({ tone, children }: { tone: Tone; children: ComponentChildren }) {
  return <span class={`badge ${tone}`}>{children}</span>;
}

export function Time({ at }: { at: Date }) {
  const [, redraw] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => redraw(Date.now()), 5000);
    return () => clearInterval(timer);
  }, []);
  return (
    <time dateTime={at.toISOString()} title={at.toLocaleString()}>
      {relativeTime(at, Date.now())}
    </time>
  );
}

/** Names the page, also in the browser's tab. */
export function Heading({ children }: { children: string }) {
  useEffect(() => {
    document.title = `${children} · Ramet`;
  }, [children]);
  return <h1>{children}</h1>;
}

export function Table({ label, columns, children }: { label: string; columns: string[]; children: ComponentChildren }) {
  return (
    <div class="card table" role="region" aria-label={label} tabIndex={0}>
      <table aria-label={label}>
        <thead>
          <tr>{columns.map((name) => <th key={name}>{name}</th>)}</tr>
        </thead>
        <tbody>{children}</tbody>
      </table>
    </div>
  );
}

export interface Choice {
  label: string;
  link: string;
  current: boolean;
}

/** Links of which one is chosen. */
export function Choices({ label, look, choices }: { label: string; look: "tabs" | "segments" | "sections"; choices: Choice[] }) {
  return (
    <nav class={look} aria-label={label}>
      {choices.map((choice) => (
        <a key={choice.label} href={choice.link} aria-current={choice.current && "page"}>
          {choice.label}
        </a>
      ))}
    </nav>
  );
}

export function Meter({ share }: { share: number }) {
  return (
    <span class={share > 0.9 ? "meter full" : "meter"}>
      <span style={{ width: `${100 * Math.min(1, share)}%` }} />
    </span>
  );
}

/** Shows a program's output, and stays at its end unless the reader has scrolled away. */
export function Output({ label, text }: { label: string; text: string }) {
  const element = useRef<HTMLPreElement>(null);
  const atEnd = useRef(true);
  const shown = useMemo(() => printableOutput(text), [text]);
  useLayoutEffect(() => {
    if (atEnd.current) element.current?.scrollTo({ top: element.current.scrollHeight });
  }, [text]);
  return (
    <pre
      ref={element}
      class="text"
      role="region"
      aria-label={label}
      tabIndex={0}
      onScroll={({ currentTarget: pre }) => (atEnd.current = pre.scrollHeight - pre.scrollTop - pre.clientHeight < 20)}
    >
      {shown}
    </pre>
  );
}

export function Copy({ text }: { text: string }) {
  const [said, say] = useState("Copy");
  // The clipboard is missing on plain HTTP, but for localhost.
  if (!navigator.clipboard) return null;
  const copy = () =>
    navigator.clipboard.writeText(text).then(
      () => say("Copied"),
      () => say("Select it to copy"),
    );
  return (
    <button type="button" aria-live="polite" onClick={() => void copy()}>
      {said}
    </button>
  );
}

/** A list of links on the left of what they choose. The arrow keys move in it, and Tab passes it in one press. */
export function Picker({ label, children }: { label: string; children: ComponentChildren }) {
  const element = useRef<HTMLElement>(null);
  useLayoutEffect(() => {
    const chosen = element.current?.querySelector<HTMLElement>("[aria-current=true]");
    if (chosen) element.current?.scrollTo({ top: chosen.offsetTop - element.current.clientHeight / 2 });
  }, []);
  useLayoutEffect(() => {
    const links = [...(element.current?.querySelectorAll("a") ?? [])];
    const stop = links.find((link) => link.ariaCurrent === "true") ?? links[0];
    for (const link of links) link.tabIndex = link === stop ? 0 : -1;
  });
  function move(event: KeyboardEvent) {
    const links = [...(element.current?.querySelectorAll("a") ?? [])];
    const at = links.findIndex((link) => link === document.activeElement);
    const next = links[{ ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: links.length - 1 }[event.key] ?? -1];
    if (!next || event.altKey || event.metaKey) return;
    event.preventDefault();
    next.focus();
    location.replace(next.href);
  }
  return (
    <nav ref={element} class="picker card" aria-label={label} onKeyDown={move}>
      {children}
    </nav>
  );
}
