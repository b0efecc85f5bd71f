import { useId } from "preact/hooks";
import { client } from "../api";
import { useLoad } from "../load";
import { go } from "../route";
import { Ask, Check, field, Field } from "../ui/dialog";
import { pageOf } from "./describe";

export const builtInTemplates = ["base", "code-interpreter", "desktop"];

const minute = 60_000;

export function Lifetime({ label }: { label: string }) {
  return (
    <Field label={label}>
      <select name="ttl">
        <option value={60 * minute}>1 hour</option>
        <option value={5 * minute}>5 minutes</option>
        <option value={24 * 60 * minute}>1 day</option>
        <option value={Infinity}>Until it is deleted</option>
      </select>
    </Field>
  );
}

function TemplateField({ chosen }: { chosen: string }) {
  const own = useLoad("templates", () => client.templates.list());
  const list = useId();
  return (
    <Field label="Template">
      <input name="template" list={list} defaultValue={chosen} placeholder="base" spellcheck={false} autocomplete="off" />
      <datalist id={list}>
        {[...builtInTemplates, ...(own.value ?? []).map((template) => template.name)].map((name) => (
          <option key={name} value={name} />
        ))}
      </datalist>
    </Field>
  );
}

export function NewSandbox({ template = "" }: { template?: string }) {
  async function create(form: FormData) {
    const sandbox = await client.sandboxes.create({
      name: field(form, "name") || undefined,
      template: field(form, "template") || undefined,
      ttlMs: Number(field(form, "ttl")),
      history: form.has("history"),
    });
    go(pageOf(sandbox.id, "terminal"));
  }
  return (
    <Ask opener="New sandbox" verb="Create" title="New sandbox" tone={template ? undefined : "primary"} act={create}>
      <Field label="Name">
        <input name="name" maxLength={63} placeholder="Optional" spellcheck={false} autocomplete="off" />
      </Field>
      <TemplateField chosen={template} />
      <Lifetime label="Lives for" />
      <Check name="history" checked>
        Keep a history, to rewind and fork from
      </Check>
    </Ask>
  );
}
