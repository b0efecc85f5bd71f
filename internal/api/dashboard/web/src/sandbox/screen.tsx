import { ConflictError } from "ramet";
import { client } from "../api";
import { printableName } from "../format";
import { useLoad } from "../load";
import { Await, Empty } from "../ui/states";
import type { View } from "./page";

/** A link lasts an hour, and the screen's connection ends with it. */
const renewalInterval = 55 * 60_000;

/** The frame is the sandbox's own page, on another origin. It can neither reach the key nor leave its box. */
export function Screen({ info }: View) {
  const link = useLoad(info.id, () => client.sandbox(info.id).desktop.link(), renewalInterval);
  if (link.error instanceof ConflictError) {
    return (
      <Empty title="There is no screen to show">
        <p>{printableName(link.error.message)}</p>
      </Empty>
    );
  }
  return (
    <Await loaded={link}>
      {({ url }) => (
        <>
          <iframe class="screen" title="The sandbox's screen" src={url} sandbox="allow-scripts allow-same-origin" />
          <span class="muted">Your mouse and keyboard work here. The sandbox draws all that is in the frame, so give it no key or password.</span>
        </>
      )}
    </Await>
  );
}
