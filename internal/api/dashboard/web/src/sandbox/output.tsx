import { NotFoundError } from "ramet";
import { client } from "../api";
import { useStream } from "../stream";
import { Output } from "../ui/parts";
import { Failure } from "../ui/states";

/** Follows both of a command's outputs, to its end. */
export function ProcessOutput({ sandboxId, processId, onEnd }: { sandboxId: string; processId: string; onEnd?: () => void }) {
  const { text, ended, error, retry } = useStream(processId, async (add, signal) => {
    const process = await client.sandbox(sandboxId).process(processId);
    const begun = new Set<string>();
    for await (const chunk of process.output({ signal })) {
      if (chunk.offset > 0 && !begun.has(chunk.stream)) add(`[The beginning of the ${chunk.stream} is no longer kept.]\n`);
      begun.add(chunk.stream);
      add(chunk.text);
    }
    if (!process.exit) onEnd?.();
  });
  if (error instanceof NotFoundError) return <p class="muted">Its output is no longer kept.</p>;
  return (
    <>
      {text ? <Output label="Output" text={text} /> : !error && <p class="muted">{ended ? "It printed nothing." : "Waiting for output…"}</p>}
      <Failure error={error} retry={retry} />
    </>
  );
}
