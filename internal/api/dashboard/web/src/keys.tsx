import { useState } from "preact/hooks";
import { PermissionDeniedError, type Key, type KeyOptions } from "ramet";
import { client } from "./api";
import { printableName } from "./format";
import { useLoad } from "./load";
import { Ask, Check, Dialog, field, Field } from "./ui/dialog";
import { usePages } from "./ui/pages";
import { Badge, Copy, Heading, Table, Time } from "./ui/parts";
import { Await, Empty } from "./ui/states";

const day = 86_400_000;

export function Keys() {
  const loaded = useLoad("keys", async () => (await client.keys.list()).reverse());
  const { shown, pager } = usePages(loaded.value ?? [], 50);
  const [secret, setSecret] = useState("");
  const made = (given: string) => {
    setSecret(given);
    loaded.reload();
  };
  return (
    <>
      <div class="bar">
        <Heading>Keys</Heading>
        <span class="grow" />
        {loaded.value && <NewKey onMade={made} />}
      </div>
      {loaded.error instanceof PermissionDeniedError ? (
        <Empty title="Only an admin key can manage keys" />
      ) : (
        <Await loaded={loaded}>
          {(all) =>
            all.length === 0 ? (
              <Empty title="There is only the server's own key">
                <p>Give each agent or team a key of its own, which you can limit and revoke.</p>
              </Empty>
            ) : (
              <Table label="Keys" columns={["Name", "Id", "Project", "Scope", "Created", "Expires", "Revoke"]}>
                {shown.map((key) => (
                  <Row key={key.id} of={key} made={all.filter((other) => other.madeBy === key.id).length} reload={loaded.reload} />
                ))}
              </Table>
            )
          }
        </Await>
      )}
      {pager}
      {secret && (
        <Dialog title="Your new key" onClose={() => setSecret("")}>
          <p>Copy it now. The server stores only its hash, and cannot show it again.</p>
          <pre class="text whole">{secret}</pre>
          <div class="buttons">
            <Copy text={secret} />
            <button class="primary" onClick={() => setSecret("")}>
              Done
            </button>
          </div>
        </Dialog>
      )}
    </>
  );
}

function Row({ of: key, made, reload }: { of: Key; made: number; reload: () => void }) {
  const revoke = (form: FormData) => client.keys.revoke(key.id, { keepMade: form.has("keep") }).then(reload);
  return (
    <tr>
      <td class="wrap">{printableName(key.name) || <span class="muted">No name</span>}</td>
      <td class="mono">{key.id}</td>
      <td>{key.project}</td>
      <td>
        <Badge tone={key.admin ? "warn" : "plain"}>{key.admin ? "admin" : key.scope}</Badge>
      </td>
      <td>
        <Time at={key.createdAt} />
      </td>
      <td>{key.expiresAt ? <Time at={key.expiresAt} /> : <span class="muted">Never</span>}</td>
      <td class="end">
        <Ask verb="Revoke" title={`Revoke ${printableName(key.name) || key.id}?`} tone="danger" act={revoke}>
          <p>Its tokens, links, open streams and webhooks end with it. The project's sandboxes run on.</p>
          {made > 0 && <Check name="keep">Keep the keys that it has made ({made}), which otherwise end too</Check>}
        </Ask>
      </td>
    </tr>
  );
}

function NewKey({ onMade }: { onMade: (secret: string) => void }) {
  async function create(form: FormData) {
    const scope = field(form, "scope");
    const rights: KeyOptions = scope === "admin" ? { admin: true } : { scope: scope as Key["scope"] };
    const key = await client.keys.create({ ...rights, name: field(form, "name"), project: field(form, "project") || undefined, ttlMs: Number(field(form, "ttl")) || undefined });
    onMade(key.secret);
  }
  return (
    <Ask opener="New key" verb="Create" title="New key" tone="primary" act={create}>
      <Field label="Name">
        <input name="name" maxLength={200} placeholder="Who or what it is for" autocomplete="off" />
      </Field>
      <Field label="Project" hint="A key sees only its project's sandboxes. A new name makes a new project.">
        <input name="project" maxLength={63} placeholder="The same as yours" spellcheck={false} autocomplete="off" />
      </Field>
      <Field label="Scope">
        <select name="scope">
          <option value="sandboxes">sandboxes: make and use them</option>
          <option value="read">read: only list and describe</option>
          <option value="all">all: also templates and secrets</option>
          <option value="admin">admin: also keys and the server</option>
        </select>
      </Field>
      <Field label="Expires">
        <select name="ttl">
          <option value="">With your own key, if that does</option>
          <option value={day}>In a day</option>
          <option value={30 * day}>In 30 days</option>
          <option value={365 * day}>In a year</option>
        </select>
      </Field>
    </Ask>
  );
}
