import { FitAddon } from "@xterm/addon-fit";
import { Terminal } from "@xterm/xterm";
import { ConflictError, type Exit, type Process, type Sandbox } from "ramet";

function openTerminal(element: HTMLElement, signal: AbortSignal): Terminal {
  const style = getComputedStyle(element);
  const terminal = new Terminal({
    fontFamily: style.fontFamily,
    fontSize: 13,
    lineHeight: 1.2,
    scrollback: 5000,
    minimumContrastRatio: 4.5,
    theme: { background: style.getPropertyValue("--terminal"), foreground: "#dfe7e2" },
  });
  // A program could otherwise hide any address behind a text.
  terminal.parser.registerOscHandler(8, () => true);
  const isForBrowser = ({ key, shiftKey, ctrlKey }: KeyboardEvent) => (key === "Tab" && shiftKey) || (key === "c" && ctrlKey && terminal.hasSelection());
  terminal.attachCustomKeyEventHandler((event) => !isForBrowser(event));
  // So that the next Ctrl+C interrupts.
  element.addEventListener("copy", () => terminal.clearSelection(), { signal });
  const fit = new FitAddon();
  terminal.loadAddon(fit);
  terminal.open(element);
  fit.fit();
  const sizes = new ResizeObserver(() => element.clientWidth > 0 && fit.fit());
  sizes.observe(element);
  signal.addEventListener("abort", () => {
    sizes.disconnect();
    terminal.dispose();
  });
  terminal.focus();
  return terminal;
}

/** Sends what is typed in order: one request at a time, with all that came during the last. */
function forwardInput(terminal: Terminal, started: Promise<Process>, fail: (error: unknown) => void): void {
  let waiting: number[] = [];
  let sent: Promise<unknown> = started;
  function send(data: Iterable<number>) {
    for (const byte of data) waiting.push(byte);
    sent = sent.then(async () => {
      const batch = Uint8Array.from(waiting);
      waiting = [];
      if (batch.length > 0) await (await started).write(batch);
    });
    sent.catch(fail);
  }
  terminal.onData((text) => send(new TextEncoder().encode(text)));
  terminal.onBinary((text) => send(Array.from(text, (character) => character.charCodeAt(0))));
}

/** A signal would resume a paused sandbox. A closing page has no time to ask first. */
async function hangUpOn(sandbox: Sandbox, shell: Process, why: unknown): Promise<void> {
  if (why === "pagehide" || (await sandbox.refresh()).state === "running") await shell.signal("SIGHUP");
}

/** Runs a login shell in an element until it ends. The signal hangs it up. */
export async function runShell(sandbox: Sandbox, element: HTMLElement, signal: AbortSignal): Promise<Exit | undefined> {
  signal.throwIfAborted();
  const terminal = openTerminal(element, signal);
  const size = () => ({ columns: terminal.cols, rows: terminal.rows });
  const started = sandbox.start('exec "$SHELL" -l', { pty: size(), stdinOpen: true, env: { TERM: "xterm-256color" } });
  const broken = new AbortController();
  forwardInput(terminal, started, (error) => error instanceof ConflictError || broken.abort(error)); // A conflict is a shell that has just ended.
  const shell = await started;
  const hangUp = () => void hangUpOn(sandbox, shell, signal.reason).catch(() => {}); // It may have ended first.
  if (signal.aborted) hangUp();
  signal.addEventListener("abort", hangUp);
  const resizes = terminal.onResize(() => void shell.resize(size()).catch(() => {})); // Its output tells of any failure.
  const output = shell.output({ signal: AbortSignal.any([signal, broken.signal]) });
  try {
    // To wait for each part to be drawn keeps a flood from filling the page's memory.
    for await (const { data } of output) await new Promise<void>((drawn) => terminal.write(data, drawn));
    return output.exit;
  } finally {
    if (output.exit) signal.removeEventListener("abort", hangUp);
    resizes.dispose();
    if (!signal.aborted) terminal.options.disableStdin = true;
  }
}
