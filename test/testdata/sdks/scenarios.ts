// scenarios.txt through the TypeScript SDK. The test compiles this against the packed types, as an ES module and as CommonJS.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { createReadStream, readFileSync } from "node:fs";
import { Readable } from "node:stream";
import { buffer, text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import * as ramet from "ramet";
import { Client, Sandbox } from "ramet";

const home = "/home/user";
const { PROJECT, PROXY, TAR, IMAGE, ECHO, UNTIL_GO, SCENARIOS } = process.env as Record<string, string>;
const client = new Client();
const limited = new Client({ url: `${PROXY}/limited` });

function say(...values: unknown[]) {
  console.log(values.map((value) => String(value ?? "none").replaceAll("\n", "\\n")).join(" "));
}

async function refusal<Kind>(kind: abstract new (...args: never[]) => Kind, call: Promise<unknown>): Promise<Kind> {
  const error = await call.then(
    () => new Error(`there was no ${kind.name}`),
    (error: unknown) => error,
  );
  if (error instanceof kind) return error;
  throw error;
}

async function take<Item>(items: AsyncIterable<Item>, count = Infinity, wanted: (item: Item) => boolean = () => true): Promise<Item[]> {
  const taken = [];
  for await (const item of items) if (wanted(item) && taken.push(item) === count) break;
  return taken;
}

const scenarios: Record<string, () => Promise<void>> = {
  async cycle() {
    const sandbox = await Sandbox.create();
    {
      await using closing = sandbox;
      const { state, template, memoryMiB, expiresAt } = closing.info;
      say(state, template, memoryMiB, expiresAt! > new Date());
      const result = await sandbox.run("echo ready");
      say(result.stdout, result.exitCode, result.outcome);
    }
    say((await refusal(ramet.NotFoundError, sandbox.refresh())).code);
  },

  async commands() {
    await using sandbox = await Sandbox.create({ env: { my_Name: "wörld" } });
    const { result } = await refusal(ramet.CommandError, sandbox.run("echo out; echo err >&2; exit 3", { check: true }));
    say(result.exitCode, result.stdout, result.stderr);
    say((await sandbox.run(["printf", "%s|", "a b", "$HOME"])).stdout);
    say((await sandbox.run("echo $my_Name $PWD $(whoami)", { cwd: "/tmp", user: "root" })).stdout);
    say((await sandbox.run("sleep 60", { timeoutMs: 50 })).outcome);
    const killed = await sandbox.run("kill $$");
    say(killed.outcome, killed.signal, killed.exitCode);
    const binary = (await sandbox.run(String.raw`printf 'a\0b\377'`)).stdoutBytes;
    say(binary.length, binary[3]);
    const texts: string[] = [];
    const split = await sandbox.run(String.raw`printf '\342\202'; sleep 0.1; printf '\254'`, { onStdout: (each) => sleep(50).then(() => texts.push(each)) });
    say(...texts, split.stdoutBytes.length);
    // @ts-expect-error It is timeoutMs.
    await refusal(ramet.InvalidArgumentError, sandbox.run("true", { timeout: 1 }));
  },

  async input() {
    await using sandbox = await Sandbox.create();
    say((await sandbox.run("wc -c", { stdin: "x".repeat(3 << 20) })).stdout);
    const result = await sandbox.run("echo unread", { stdin: Readable.from(Array(8).fill("x".repeat(1 << 20))) });
    say(result.stdout);
    say(result.outcome, result.exitCode);
    async function* broken() {
      yield "begun";
      throw new ramet.SandboxEndedError("another one", "sandbox_ended");
    }
    say((await refusal(ramet.SandboxEndedError, sandbox.run("cat && touch whole", { stdin: broken() }))).code);
    assert(!(await sandbox.run("test -e whole")).ok);
  },

  async streams() {
    await using sandbox = await Sandbox.create();
    const output = sandbox.stream("echo one; read; echo two >&2; exit 7", { stdinOpen: true });
    for await (const chunk of output) {
      say(chunk.stream, chunk.text);
      if (chunk.stream === "stdout") await output.process!.write("\n");
    }
    say(output.exit?.outcome, output.exit?.exitCode);
    const left = sandbox.stream("echo begun; sleep 600");
    await take(left, 1);
    const end = await left.process!.wait();
    say(end.outcome, end.signal);
    const stop = new AbortController();
    await refusal(DOMException, sandbox.run("echo begun; sleep 600", { signal: stop.signal, onStdout: () => stop.abort() }));
    assert.equal((await (await sandbox.processes())[2].wait()).signal, "SIGKILL");
  },

  async processes() {
    await using sandbox = await Sandbox.create();
    const cat = await sandbox.start("cat", { stdinOpen: true });
    say(cat.command, cat.exit === undefined);
    await cat.write("hello\n");
    await cat.closeStdin();
    const result = await (await sandbox.process(cat.id)).output().result();
    say(result.stdout, result.exitCode);
    say((await cat.output({ stdoutOffset: 2 }).result()).stdout);
    const listed = await sandbox.processes();
    say(listed.length, listed[0].exit?.outcome);
    const sleeper = await sandbox.start(["sleep", "600"]);
    await sleeper.signal("SIGINT");
    say((await sleeper.wait()).signal);
    assert.deepEqual([listed[0].exit?.ok, (await sleeper.wait()).ok], [true, false]);
    const terminal = await sandbox.start("read; stty size", { pty: { columns: 80, rows: 24 }, stdinOpen: true });
    await terminal.resize({ columns: 100, rows: 30 });
    await terminal.write("\n");
    say((await terminal.output().result()).stdout.trim());
  },

  async files() {
    await using sandbox = await Sandbox.create();
    const [name, { files }] = ["a b/ü&?.txt", sandbox];
    const written = await files.write(name, "héllo", { mode: 0o600 });
    say(written.path, (await files.stat(name)).size, written.mode);
    say(await files.readText(name));
    say(await text(await files.stream(name, { offset: 3 })));
    say(...(await files.list(".", { recursive: true })).map((file) => file.path).filter((path) => path.includes("a b")));
    say((await files.mkdir("d", { mode: 0o700 })).mode);
    say((await files.move(name, "d/moved")).path);
    say((await files.asUser("root").write("/etc/mine", new Uint8Array())).owner);
    await files.writeTar("unpacked", createReadStream(TAR));
    say(await files.readText("unpacked/packed"));
    await files.writeTar("copy", await files.readTar("d"));
    say(await files.readText("copy/moved"));
    const large = randomBytes(8 << 20);
    const { size } = await limited.sandbox(sandbox.id).files.write("large", new Blob([large]));
    say(size, large.equals(await buffer(await files.stream("large"))));
    await files.remove("d", { recursive: true });
    say((await refusal(ramet.NotFoundError, files.read("d/moved"))).code);
    // @ts-expect-error It must not empty the file.
    await refusal(ramet.InvalidArgumentError, files.write("large", undefined));
    await assert.rejects(files.write("large", createReadStream("missing")), { code: "ENOENT" });
    assert.equal((await files.stat("large")).size, size);
  },

  async watch() {
    await using sandbox = await Sandbox.create();
    await sandbox.files.mkdir("d");
    await using events = await sandbox.files.watch("d");
    await sandbox.run("touch d/new");
    const [event] = await take(events, 1);
    say(event.type, event.path);
  },

  async code() {
    await using sandbox = await Sandbox.create();
    await sandbox.runCode("x = 41");
    let printed = "";
    const done = await sandbox.runCode("print('printed'); x + 1", { onStdout: (each) => sleep(50).then(() => (printed += each)) });
    say(done.text, done.outcome);
    say(printed);
    const failed = await sandbox.runCode("1 / 0");
    say(failed.outcome, failed.error?.name);
    say((await sandbox.runCode("import time; time.sleep(60)", { timeoutMs: 200 })).outcome, (await sandbox.runCode("x")).text);
    say((await sandbox.runCode("6 * 7", { language: "javascript" })).text);
    const other = await sandbox.contexts.create();
    await sandbox.contexts.restart(other.id);
    await sandbox.contexts.interrupt(other.id);
    say((await sandbox.runCode("x", { context: other.id })).error?.name, (await sandbox.contexts.list()).length);
    await sandbox.contexts.delete(other.id);
    say(...new Set((await take(sandbox.streamCode("print(1); 2"))).map((event) => event.type)));
    await take(sandbox.streamCode("print(1, flush=True); time.sleep(600)"), 1);
    assert.equal((await sandbox.runCode("x")).text, "41");
  },

  async cancels() {
    await using sandbox = await Sandbox.create();
    const leaveEarly = (how: "run" | "runCode", what: string) => {
      const stop = new AbortController();
      const impatient = new Client({ fetch: (url, init) => fetch(url, init).finally(() => stop.abort()) }).sandbox(sandbox.id);
      return refusal(DOMException, impatient[how](what, { signal: stop.signal }));
    };
    const first = sandbox.streamCode(UNTIL_GO);
    for await (const event of first) if (event.type === "stdout") await leaveEarly("runCode", "x = 0").then(() => sandbox.files.write("go", ""));
    say(first.execution.outcome, (await sandbox.runCode("x")).text);
    await leaveEarly("run", "sleep 600");
    const end = await (await sandbox.processes())[0].wait();
    say(end.outcome, end.signal);
    await sandbox.cancel("early");
    const early = { idempotencyKey: "early" };
    say((await refusal(ramet.ConflictError, sandbox.run("1", early))).code, (await refusal(ramet.ConflictError, sandbox.runCode("1", early))).code);
  },

  async figures() {
    await using sandbox = await Sandbox.create({ template: "code-interpreter" });
    const done = await sandbox.runCode("import pandas as pd; frame = pd.DataFrame({'n': [3, 1, 2]}); frame.plot(); frame");
    say(done.figures.length, done.figures[0][0] === 0x89);
    const frame = done.results.find((result) => result.main)!.dataFrame!;
    say(...frame.columns, frame.totalRows, frame.rows[2][0]);
    const shown = (value: object) => (value as Record<symbol, () => Record<string, string>>)[Symbol.for("Jupyter.display")]();
    assert.match(shown(done)["text/html"], /<img src="data:image\/png/);
    assert(done.results.some((result) => shown(result)["image/png"]));
    const hostile = await sandbox.runCode("from IPython.display import HTML; print('<script>'); HTML('<script>')");
    assert.doesNotMatch(shown(hostile)["text/html"], /<script/);
  },

  async forks() {
    await using sandbox = await Sandbox.create();
    await sandbox.runCode("x = 41");
    await using child = await sandbox.fork();
    say(child.info.parentId === sandbox.id, (await child.runCode("x")).text);
    await using children = await sandbox.fork(3);
    say(children.length, ...(await Promise.all(children.map(async (each) => (await each.runCode("x += 1; x")).text))));
    await using kept = children.pop()!;
    await children.close();
    await kept.refresh();
    await refusal(ramet.NotFoundError, children[0].refresh());
    await refusal(ramet.InvalidArgumentError, sandbox.fork(0));
    await child.runCode("x = 7; open('new', 'w').write('line')");
    const [change] = (await child.diff(sandbox, { paths: [`${home}/new`] })).changes;
    say(change.kind, change.path, change.patch?.includes("+line"));
    const merge = await sandbox.merge(child, { paths: [`${home}/new`] });
    say(merge.merged, merge.changes.length);
    say((await child.promote()).id === sandbox.id, (await sandbox.runCode("x")).text);
  },

  async history() {
    await using sandbox = await Sandbox.create({ history: { maxSteps: 6 } });
    await sandbox.runCode("x = 1");
    await sandbox.run("touch f");
    const steps = await sandbox.steps();
    say(...steps.map((step) => step.kind));
    say((await client.diff(sandbox.at(steps[1].number), sandbox.at(steps[2].number))).changes.at(-1)?.path);
    await sandbox.runCode("x = 2");
    await using child = await sandbox.fork({ step: steps[1].number });
    say((await child.runCode("x")).text);
    await sandbox.rewind(steps[1].number);
    say((await sandbox.runCode("x")).text, (await sandbox.run("test -e f")).ok);
    await sandbox.pause();
    const timeline = await sandbox.timeline();
    const dropped = timeline.dropped[0];
    say(dropped.first, dropped.last, dropped.limit, dropped.lastAt! > steps[0].createdAt, timeline.steps[0].bytes! > 0);
    await sandbox.delete();
  },

  async pauses() {
    {
      await using first = await Sandbox.create({ name: "kept", persistent: true });
      await first.runCode("x = 41; open('f', 'w').close()");
    }
    const sandbox = await Sandbox.get("kept");
    say(sandbox.info.state);
    say((await sandbox.resume()).state, (await sandbox.runCode("x")).text);
    const snapshot = await sandbox.snapshot({ name: "before" });
    const changed = (await client.snapshots.files("before")).map((file) => file.path);
    say((await client.snapshots.get(snapshot.id)).name, changed.includes(`${home}/f`), (await client.snapshots.list()).length);
    await sandbox.runCode("x = 0");
    await sandbox.rollBack("before");
    say((await sandbox.runCode("x")).text);
    await sandbox.pause();
    say((await sandbox.runCode("x")).text);
    const imported = await client.snapshots.import(await client.snapshots.export("before", { withoutImage: true, withMemory: true }), { name: "again" });
    await using copy = await Sandbox.create({ snapshot: "again" });
    say(imported.name, (await copy.runCode("x")).text);
    say((await sandbox.archive()).archived, (await client.snapshots.archive("again")).archived);
    await sandbox.delete();
    for (const name of ["before", "again"]) await client.snapshots.delete(name);
  },

  async settings() {
    await using sandbox = await Sandbox.create({ ttlMs: Infinity, labels: { my_Team: "a" } });
    await using other = await Sandbox.create({ labels: { my_Team: "a" } });
    assert.deepEqual(other.info.labels, { my_Team: "a" });
    say(sandbox.info.expiresAt);
    say(Math.abs(Number((await sandbox.setTtl(3_600_000)).expiresAt) - Number(sandbox.info.createdAt) - 3_500_000) < 500_000);
    const { idle } = await sandbox.setIdle({ afterMs: 90_000, action: "pause" });
    say(idle?.action, idle?.afterMs);
    await sandbox.resize({ cpus: 3, memoryMiB: 2048 });
    say(sandbox.info.cpus, sandbox.info.memoryMiB);
    const both = await Sandbox.list({ labels: { my_Team: "a" } });
    await sandbox.setLabels({ my_Team: "b=c" });
    say(both.length, (await Sandbox.list({ labels: { my_Team: "b=c" } })).length);
    const first = await client.sandboxes.page({ limit: 1 });
    const second = await client.sandboxes.page({ limit: 1, after: first.next });
    say(first.sandboxes.length, !!first.next, second.sandboxes.length, !!second.next);
    const metrics = await sandbox.metrics();
    say(metrics.memoryMiB, metrics.memoryBytes > 0);
    // @ts-expect-error To pass over it would list too many.
    await refusal(ramet.InvalidArgumentError, Sandbox.list({ label: "a" }));
  },

  async network() {
    await client.secrets.set("ONLY", "the-value", { hosts: ["api.example.test"] });
    await using sandbox = await Sandbox.create({ network: { allow: ["api.example.test"], secrets: ["ONLY"] } });
    say(...sandbox.info.network.allow!);
    const [secret] = await client.secrets.list();
    say(secret.name, ...secret.hosts);
    await sandbox.setNetwork({ headers: [{ host: "a.test", name: "X-Key", value: "hidden" }] });
    assert.deepEqual((await sandbox.setNetwork({})).network.headers, [{ host: "a.test", name: "X-Key" }]);
    assert.equal((await sandbox.setNetwork({ headers: [] })).network.headers, undefined);
    assert.deepEqual((await sandbox.setNetwork({ allow: [] })).network.allow, []);
    await sandbox.run("getent hosts other.example.test");
    say((await sandbox.traffic())[0].outcome);
    const port = await sandbox.port(8000);
    say(port.public, port.url.includes(sandbox.id));
    say((await sandbox.link(8000, { ttlMs: 60_000 })).url.includes(sandbox.id));
    await take((await sandbox.start(["python3", "-c", ECHO])).output(), 1);
    await using tunnel = await sandbox.dial(8000);
    const sent = randomBytes(1_000_000);
    await new Blob([sent]).stream().pipeTo(tunnel.writable);
    const received = await buffer(tunnel.readable);
    say(received.length, received.equals(sent));
    await client.secrets.delete("ONLY");
  },

  async storage() {
    const volume = await client.volumes.create("data", { sizeMiB: 16 });
    say(volume.name, (await client.volumes.list())[0].sizeMiB);
    await client.volumes.files("data").write("/report.txt", "shared");
    await client.volumes.resize("data", 32);
    const sandbox = await Sandbox.create({ mounts: [{ volume: "data", path: "/data" }] });
    say((await sandbox.run("cat /data/report.txt")).stdout, (await client.volumes.get("data")).sizeMiB);
    await sandbox.setMounts([{ volume: "data", path: "/data", readOnly: true }]);
    say((await sandbox.run("touch /data/new || printf ro")).stdout);
    const { id, name, expiresAt } = await sandbox.saveArtifact("/data/report.txt", { ttlMs: 600_000 });
    await sandbox.close();
    say(name, (await client.artifacts.get(id)).sizeBytes, expiresAt instanceof Date);
    const link = await client.artifacts.link(id);
    say(Buffer.from(await client.artifacts.read(id)), link.url.includes(id), (await client.artifacts.list({ sandbox: sandbox.id })).length);
    await client.artifacts.delete(id);
    await client.volumes.delete("data");
  },

  async templates() {
    const image = await client.images.pull(IMAGE);
    say(image.digest.startsWith("sha256:"), (await client.images.list()).length, (await client.images.diskBytes()) > 0);
    const [pulled, failed] = await client.images.pullList([IMAGE, "UPPER"], { ifMissing: true });
    assert.deepEqual([pulled?.image?.digest, failed?.reference, failed?.error?.code], [image.digest, "UPPER", "invalid_argument"]);
    const needsSecret = `FROM ${image.reference}\nRUN --mount=type=secret,id=my_Id,env=GIVEN [ "$GIVEN" = é ]`;
    await client.templates.build("web", { dockerfile: needsSecret, secrets: { my_Id: "é" } });
    let seen = "";
    const template = await client.templates.build("web", {
      from: image.reference,
      steps: [{ copy: ["packed"], to: "/packed" }, { env: { my_Name: "set" } }, { run: "echo built-$my_Name" }],
      context: readFileSync(TAR),
      noCache: true,
      onProgress: (progress) => (seen += progress.text),
    });
    say(template.name, seen.includes("built-set"));
    await using sandbox = await Sandbox.create({ template: "web" });
    say((await sandbox.run('printf "%s %s" "$(cat /packed)" $my_Name')).stdout);
    const kept = await client.templates.commit(sandbox, "kept", { env: { my_Other: "1" }, network: { disabled: true }, memoryMiB: 200 });
    say(kept.name, kept.memoryMiB, kept.network?.disabled);
    await client.templates.delete("kept");
    const log = limited.templates.buildLog((await client.templates.builds("web"))[0].id);
    const logged = (await take(log)).join("");
    say(log.build?.state, logged.includes("built-set"));
    say((await new Response(await client.images.export("web", { tag: "app:v1" })).text()).includes('"RepoTags":["app:v1"]'));
    await client.templates.tag("web", "web:stable");
    await client.templates.setPool("web", 1);
    say(...(await client.templates.list()).map((each) => each.name), (await client.templates.get("web")).pool);
    const outside = { files: ["../compose.yaml"] };
    say((await refusal(ramet.InvalidArgumentError, client.templates.build("stack", { compose: outside }))).field);
    for (const name of ["web", "web:stable"]) await client.templates.delete(name);
    await client.images.delete(image.reference);
  },

  async grading() {
    {
      await using group = await client.groups.hold({ leaseMs: 4000 });
      await (await client.groups.hold(group.id)).close(); // It is left as it is.
      say((await client.groups.get(group.id)).leaseMs, (await client.groups.list()).length);
      const work = await Sandbox.create({ group: group.id });
      const { id: snapshot } = await work.snapshot();
      await work.run("printf honest >answer; touch cheat /tmp/conftest.py; sleep 5");
      const files = [{ path: "/tmp/check", data: "hidden" }];
      const command = "echo $(cat /tmp/answer /tmp/check) $USER";
      const grade = await client.grade({ command, snapshot, work, paths: [`${home}/answer`, "/tmp"], files, setup: "cp answer /tmp", grader: "root" });
      say(grade.exitCode, grade.stdout, Number(grade.applied.includes(`${home}/answer`)), Number(grade.ignored.includes(`${home}/cheat`)), grade.ignoredHooks?.[0]);
      assert(grade.ok);
      await client.snapshots.delete(snapshot);
    }
    say((await Sandbox.list()).length);
  },

  async operator() {
    const key = await client.keys.create({ name: "reader", scope: "read", ttlMs: 600_000 });
    say(key.name, key.scope, (await client.keys.list()).some((each) => each.id === key.id));
    const reader = client.withKey(key.secret);
    say((await refusal(ramet.PermissionDeniedError, reader.sandboxes.create())).code);
    const maker = await client.keys.create({ admin: true });
    const made = await client.withKey(maker.secret).keys.create();
    await client.keys.revoke(maker.id, { keepMade: true });
    assert(made.madeBy === maker.id && (await client.keys.list()).some((each) => each.id === made.id));
    await client.keys.revoke(key.id);
    say((await refusal(ramet.AuthenticationError, reader.sandboxes.list())).code);
    await client.projects.setQuota(PROJECT, { sandboxes: 50 });
    const quota = await client.projects.setQuota(PROJECT, await client.projects.quota(PROJECT));
    say(quota.sandboxes, quota.used.sandboxes);
    await client.projects.setCeiling(PROJECT, { privatePorts: true, open: ["host.internal:9"] });
    const ceiling = await client.projects.ceiling(PROJECT);
    say(ceiling.privatePorts, ceiling.open?.length);
    await using events = await client.events.follow({ types: ["sandbox.created", "sandbox.ended"] });
    const sandbox = await Sandbox.create();
    await sandbox.close();
    say(...(await take(events, 2, (event) => event.data.sandboxId === sandbox.id)).map((event) => event.type));
    say((await client.events.list({ sandbox: sandbox.id })).length);
    const webhook = await client.webhooks.create("http://127.0.0.1:9/hook", { types: ["snapshot.archived"] });
    await client.webhooks.retry(webhook.id);
    say((await client.webhooks.list()).length, webhook.secret?.startsWith("whsec_"));
    await client.webhooks.delete(webhook.id);
    const [row] = (await client.usage()).rows;
    say(row.key === PROJECT, row.memoryGiBSeconds > 0);
    const [entry] = await take(client.audit({ about: webhook.id }), 1);
    say(entry.project === PROJECT, entry.outcome === "ok");
    say((await client.archive.status()).objects > 0);
    const disks = await client.disk.usage({ limit: 1 });
    const plans = await client.disk.prune({ dryRun: true, unusedForMs: 3_600_000 });
    say(disks[0].totals[0].kind, disks.length === disks[0].otherNodes.length + 1, plans[0].dryRun);
  },

  async errors() {
    const missing = await refusal(ramet.NotFoundError, Sandbox.get("missing"));
    say(missing.code, missing.status);
    const invalid = await refusal(ramet.InvalidArgumentError, Sandbox.create({ cpus: 1000 }));
    say(invalid.code, invalid.field);
    await using sandbox = await Sandbox.create({ name: "taken" });
    say((await refusal(ramet.CommandNotFoundError, sandbox.run(["no-such-program"]))).code);
    say((await refusal(ramet.InvalidArgumentError, sandbox.run("true", { idempotencyKey: "a\nb" }))).code);
    assert.throws(() => client.sandbox("taken").info, ramet.ConflictError);
    await refusal(ramet.ConflictError, (await sandbox.start("sleep 600")).output({ follow: false }).result());
    // @ts-expect-error It is the first argument.
    await refusal(ramet.InvalidArgumentError, sandbox.fork({ count: 2 }));
    say((await refusal(ramet.ConflictError, Sandbox.create({ name: "taken" }))).code);
    const stranger = await refusal(ramet.AuthenticationError, client.withKey("wrong").sandboxes.list());
    say(stranger.code, stranger.status);
    say((await refusal(ramet.NotFoundError, client.sandbox("../sandboxes/taken").delete())).code);
    const lost = await sandbox.run("echo begun; sleep 600", { onStdout: () => void sandbox.delete() });
    say(lost.outcome, lost.exitCode);
    say((await refusal(ramet.ConnectionError, new Client({ url: "127.0.0.1:8" }).sandboxes.list())).code);
  },

  async lossy() {
    const far = new Client({ url: `${PROXY}/lossy` });
    await far.health();
    const sandbox = await far.sandboxes.create();
    say((await Sandbox.list()).length);
    const lines = (await sandbox.run("echo >>runs; for i in $(seq 40); do echo $i; sleep 0.01; done")).stdout.trim().split("\n");
    say((await sandbox.run("wc -l <runs")).stdout.trim(), lines.length, lines.every((line, index) => line === String(index + 1)));
    say((await sandbox.run("wc -c", { stdin: "x".repeat(3 << 20) })).stdout);
    const done = await sandbox.runCode("import time\nruns = globals().get('runs', 0) + 1\nfor i in range(40): print(i, flush=True); time.sleep(0.01)\nruns");
    say(done.text, done.stdout.trim().split("\n").length);
    {
      await using children = await sandbox.fork(2);
      say(children.length, (await Sandbox.list()).length);
    }
    await using events = await far.events.follow({ sandbox: sandbox.id });
    for (let left = 2; left > 0; left--) await sandbox.pause().then(() => sandbox.resume());
    say(...(await take(events, 4)).map((event) => event.type));
    await sandbox.delete();
    say((await Sandbox.list()).length);
  },

  async cutting() {
    await using sandbox = await Sandbox.create({ history: true });
    const far = new Client({ url: `${PROXY}/cutting`, retryForMs: 100 });
    const cut = far.sandbox(sandbox.id);
    const rewindWithin = async () => {
      const cell = cut.streamCode("open('ran', 'w').close(); print(1, flush=True); import time; time.sleep(600)");
      for await (const event of cell) if (event.type === "stdout") await sandbox.rewind(0);
    };
    say((await refusal(ramet.NotFoundError, rewindWithin())).code, (await sandbox.run("test -e ran")).ok);
    const events = await far.events.follow({ types: ["snapshot.deleted"], sandbox: sandbox.id });
    say(...(await Promise.all([cut.runCode("1"), cut.run("true"), take(events, 1)].map(async (call) => (await refusal(ramet.ConnectionError, call)).code))));
  },

  async connections() {
    const counted = new Client({ url: `${PROXY}/counted` });
    let done = 0;
    for (let left = 5; left > 0; left--) {
      await using sandbox = await counted.sandboxes.create();
      done += Number((await sandbox.run("true")).ok);
    }
    say(done);
  },

  async restart() {
    await using sandbox = await Sandbox.create();
    await sandbox.runCode("x = 41");
    const output = sandbox.stream("echo before; until [ -e go ]; do sleep 0.1; done; echo after");
    let printed = "";
    for await (const chunk of output) {
      if (!printed) await new Client({ url: `${PROXY}/restart` }).health().then(() => sandbox.files.write("go", ""));
      printed += chunk.text;
    }
    say(printed, output.exit?.exitCode);
    say((await sandbox.runCode("x")).text);
  },
};

async function main() {
  for (const [heading, name] of readFileSync(SCENARIOS, "utf8").matchAll(/^== (\w+)/gm)) {
    console.log(heading);
    await scenarios[name]().catch(console.log);
  }
}

void main();
