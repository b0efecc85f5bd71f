import { render } from "preact";
import { useEffect, useErrorBoundary, useRef, useState } from "preact/hooks";
import { redeem, resumeSession, session, signOut } from "./api";
import { Keys } from "./keys";
import { linkTo, useRoute, type Route } from "./route";
import { SandboxPage } from "./sandbox/page";
import { Sandboxes } from "./sandboxes";
import { SignIn } from "./signin";
import { TemplatePage, Templates } from "./templates";
import { Choices, Heading } from "./ui/parts";
import { Empty, Failure } from "./ui/states";
import { useTheme } from "./ui/theme";
import { Unfinished } from "./unfinished";
import "./style/index.css";

const sections = { sandboxes: "Sandboxes", templates: "Templates", keys: "Keys" };

function Page({ route }: { route: Route }) {
  const [error, retry] = useErrorBoundary() as [Error | undefined, () => void];
  if (error) return <Failure error={error} retry={retry} />;
  const [section = "sandboxes", name] = route.parts;
  if (section === "sandboxes") return name ? <SandboxPage id={name} route={route} /> : <Sandboxes route={route} />;
  if (section === "templates") return name ? <TemplatePage name={name} route={route} /> : <Templates />;
  if (section === "keys") return <Keys />;
  return (
    <>
      <Heading>Not found</Heading>
      <Empty title="There is no such page" />
    </>
  );
}

function App() {
  const [state, setState] = useState<{ signedIn: boolean; why?: Error }>(() => ({ signedIn: resumeSession() }));
  const route = useRoute();
  const themes = useTheme();
  const main = useRef<HTMLElement>(null);
  const ticket = route.query.get("ticket");
  const [section = "sandboxes", name = ""] = route.parts;
  session.onEnd = (why) => setState({ signedIn: false, why });

  useEffect(() => {
    if (ticket === null) return;
    redeem(ticket)
      .then(
        () => setState({ signedIn: true }),
        (why: Error) => setState({ signedIn: false, why }),
      )
      .finally(() => location.replace(linkTo(route.parts)));
  }, [ticket]);

  // What had the focus is gone with its page.
  useEffect(() => {
    if (state.signedIn && document.activeElement === document.body) main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [section, name, state.signedIn, ticket]);

  const ready = state.signedIn && ticket === null;
  return (
    <>
      <header class="top">
        <a class="brand" href="#/">
          <img src="icon.svg" alt="" width={26} height={26} />
          Ramet
        </a>
        {ready && (
          <Choices label="Sections" look="sections" choices={Object.entries(sections).map(([id, label]) => ({ label, link: linkTo([id]), current: id === section }))} />
        )}
        <span class="grow" />
        {themes}
        {ready && <button onClick={() => signOut()}>Sign out</button>}
      </header>
      <main ref={main} tabIndex={-1}>
        {ready && <Unfinished />}
        {ready && <Page key={`${section}/${name}`} route={route} />}
        {!ready && ticket === null && <SignIn why={state.why} onDone={() => setState({ signedIn: true })} />}
      </main>
    </>
  );
}

render(<App />, document.body);
