import type { Build, Template } from "ramet";
import { client } from "./api";
import { bytes, duration, printableName } from "./format";
import { pollInterval, useLoad } from "./load";
import { linkTo, type Route } from "./route";
import { NewSandbox } from "./sandbox/create";
import { useStream } from "./stream";
import { usePages } from "./ui/pages";
import { Badge, Heading, Output, Picker, Table, Time } from "./ui/parts";
import { Await, Empty, Failure } from "./ui/states";

/** All that goes by one name. A name whose builds have all failed has no tag. */
interface Named {
  name: string;
  tags: Template[];
  builds: Build[];
}

async function loadAll(): Promise<Named[]> {
  const [templates, builds] = await Promise.all([client.templates.list(), client.templates.builds()]);
  const all = new Map<string, Named>();
  function named(name: string): Named {
    const found = all.get(name) ?? { name, tags: [], builds: [] };
    all.set(name, found);
    return found;
  }
  for (const template of templates) named(template.name.split(":")[0]).tags.push(template);
  for (const build of builds) named(build.template).builds.push(build);
  for (const { tags } of all.values()) tags.sort((a, b) => b.builtAt.getTime() - a.builtAt.getTime());
  return [...all.values()].sort((a, b) => a.name.localeCompare(b.name));
}

const tones = { building: "warn", succeeded: "good", failed: "bad" } as const;

function BuildState({ build }: { build: Build }) {
  return (
    <>
      <Badge tone={tones[build.state]}>{build.state}</Badge> <Time at={build.startedAt} />
    </>
  );
}

export function Templates() {
  const loaded = useLoad("templates", loadAll, pollInterval);
  const { shown, pager } = usePages(loaded.value ?? [], 50);
  return (
    <>
      <div class="bar">
        <Heading>Templates</Heading>
      </div>
      <Await loaded={loaded}>
        {(all) =>
          all.length === 0 ? (
            <Empty title="This project has no template of its own">
              <p>The templates base, code-interpreter and desktop are built in. Build your own from a folder with a Dockerfile:</p>
              <pre class="text">ramet template build my-app .</pre>
            </Empty>
          ) : (
            <Table label="Templates" columns={["Template", "Tags", "Size", "Kept ready", "Latest build"]}>
              {shown.map(({ name, tags, builds }) => (
                <tr key={name}>
                  <td class="name">
                    <a href={linkTo(["templates", name])}>{name}</a>
                  </td>
                  <td class="wrap">
                    {tags.slice(0, 5).map((tag) => tag.name.split(":")[1]).join(", ")}
                    {tags.length > 5 && ` and ${tags.length - 5} more`}
                  </td>
                  <td>{tags[0] && bytes(tags[0].sizeBytes)}</td>
                  <td>{tags.reduce((sum, tag) => sum + (tag.pool ?? 0), 0)}</td>
                  <td>{builds[0] && <BuildState build={builds[0]} />}</td>
                </tr>
              ))}
            </Table>
          )
        }
      </Await>
      {pager}
    </>
  );
}

export function TemplatePage({ name, route }: { name: string; route: Route }) {
  const loaded = useLoad("templates", loadAll, pollInterval);
  const { tags = [], builds = [] } = loaded.value?.find((each) => each.name === name) ?? {};
  const chosen = builds.find((build) => build.id === route.query.get("build")) ?? builds[0];
  const { shown, pager } = usePages(tags, 10);
  return (
    <>
      <div class="bar">
        <Heading>{printableName(name)}</Heading>
      </div>
      <Await loaded={loaded}>
        {() => (
          <>
            {tags.length > 0 && <Tags tags={shown} />}
            {pager}
            {chosen ? (
              <div class="split">
                <Picker label="Builds">
                  {builds.map((build) => (
                    <a key={build.id} href={linkTo(["templates", name], { build: build.id })} aria-current={build === chosen}>
                      <span class="cut">{build.tags.join(", ")}</span>
                      <small>
                        <BuildState build={build} /> {build.endedAt && `· took ${duration(build.endedAt.getTime() - build.startedAt.getTime())}`}
                      </small>
                    </a>
                  ))}
                </Picker>
                <Log id={chosen.id} />
              </div>
            ) : (
              <Empty title={tags.length > 0 ? "No build of it is kept" : "This project has no such template"} />
            )}
          </>
        )}
      </Await>
    </>
  );
}

function Tags({ tags }: { tags: Template[] }) {
  return (
    <Table label="Tags" columns={["Tag", "Size", "Start command", "Kept ready", "Built", "Use"]}>
      {tags.map((tag) => (
        <tr key={tag.name}>
          <td class="name">{tag.name}</td>
          <td>{bytes(tag.sizeBytes)}</td>
          <td class="wrap mono">
            {printableName(tag.start?.command ?? "")} {tag.start?.copies && <Badge tone="plain">copies of one run</Badge>}
          </td>
          <td>{tag.pool ?? 0}</td>
          <td>
            <Time at={tag.builtAt} />
          </td>
          <td class="end">
            <NewSandbox template={tag.name} />
          </td>
        </tr>
      ))}
    </Table>
  );
}

function Log({ id }: { id: string }) {
  const { text, error, retry } = useStream(id, async (add, signal) => {
    for await (const part of client.templates.buildLog(id, { follow: true, signal })) add(part);
  });
  return (
    <section class="detail log">
      <Failure error={error} retry={retry} />
      {text && <Output key={id} label="Build log" text={text} />}
    </section>
  );
}
