// Drives one generation of E2B's JavaScript client, whose package the argument names.
const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const fs = require("node:fs");
const http = require("node:http");
const e2b = require(process.argv[2]);

const { Sandbox, Template, Volume } = e2b;
const own = process.argv[2];
const out = async (sandbox, line, options) => (await sandbox.commands.run(line, options)).stdout.trim();
const sleep = (ms) => new Promise((done) => setTimeout(done, ms));

async function until(holds) {
  for (let tries = 0; !(await holds()); tries++) {
    assert.ok(tries < 3000, `never: ${holds}`);
    await sleep(20);
  }
}

/** Node finds no name below localhost, and its fetch takes no Host. */
function visit(host, path, headers = {}) {
  return new Promise((resolve, reject) => {
    const answered = (answer) => answer.toArray().then((body) => resolve([answer.statusCode, body.join("")]), reject);
    http.get(process.env.E2B_API_URL + path, { headers: { host, ...headers } }, answered).on("error", reject);
  });
}

async function commands(s) {
  assert.equal(await out(s, "echo $A $B $E2B_SANDBOX_ID $PWD $USER", { envs: { B: "2" } }), `1 2 ${s.sandboxId} /home/user user`);
  assert.equal(await out(s, "echo $PWD $USER", { user: "root", cwd: "/tmp" }), "/tmp root");
  assert.equal(await out(s, String.raw`printf '\360\237'; sleep 0.1; printf '\231\202'`), "🙂");
  await assert.rejects(s.commands.run("echo no >&2; exit 3"), { exitCode: 3, stderr: "no\n" });

  // The shell that was started ahead reads the profiles as a new one does.
  await s.files.write(".bash_profile", "export SEEN=$A; . ~/.profile; mkdir -p bin");
  await out(s, "true");
  const probe = 'echo "$SEEN $PATH $0 $# $SHLVL $(umask)"; env | sort | grep -v ^_=';
  assert.equal(await out(s, probe), await out(s, probe + " # login_shell"));
  assert.match(await out(s, probe), /^1 \/home\/user\/bin:/);

  const counter = await s.commands.run("wc -c", { background: true, stdin: true, envs: { C: "3" } });
  const [listed] = await s.commands.list();
  assert.deepEqual([listed.pid, listed.args.at(-1), listed.envs], [counter.pid, "wc -c", { C: "3" }]);
  await s.commands.sendStdin(counter.pid, "x".repeat(1 << 20));
  await s.commands.closeStdin(counter.pid);
  assert.equal((await counter.wait()).stdout, "1048576\n");

  const tree = await s.commands.run("sleep 701 & setsid sleep 702 & echo up; wait", { background: true });
  await until(() => tree.stdout === "up\n");
  assert.deepEqual([await tree.kill(), await s.commands.kill(tree.pid), await out(s, "pgrep -c sleep || true")], [true, false, "0"]);

  let screen = "";
  const terminal = await s.pty.create({ cols: 80, rows: 24, onData: (data) => void (screen += Buffer.from(data)) });
  await s.pty.resize(terminal.pid, { cols: 99, rows: 33 });
  await s.pty.sendInput(terminal.pid, Buffer.from("stty size; exit\n"));
  await terminal.wait();
  assert.match(screen, /33 99/);
}

async function files(s) {
  await s.files.write([{ path: "x/y/a.txt", data: "a" }, { path: "/workspace/b", data: "" }], { metadata: { by: "test" } });
  await s.files.write("x/packed", "p".repeat(100000), { gzip: true });
  assert.equal(await out(s, "ln -s y x/link; stat -c %U x x/y x/y/a.txt /workspace / | xargs; wc -c <x/packed"), "user user user user root\n100000");
  assert.deepEqual([await s.files.read("/workspace/b"), (await s.files.getInfo("x/y/a.txt")).metadata], ["", { by: "test" }]);
  assert.deepEqual((await s.files.list("x")).map((entry) => entry.name + " " + entry.type), [own === "e2b" ? "link symlink" : "link dir", "packed file", "y dir"]);
  assert.equal((await s.files.list("x", { depth: 2 })).length, 4);
  assert.deepEqual([await s.files.makeDir("x"), await s.files.makeDir("z"), await s.files.exists("nothing")], [false, true, false]);

  const seen = [];
  const watch = await s.files.watchDir("x", (event) => void seen.push(event.type + " " + event.name), { recursive: true });
  await s.files.write("x/y/a.txt", "0123456789");
  await until(() => seen.length > 0);
  await watch.stop();
  assert.deepEqual([seen, (await s.files.rename("x/y/a.txt", "z/a.html")).metadata], [["write y/a.txt"], undefined]);

  const url = await s.downloadUrl("z/a.html", { useSignatureExpiration: 600 });
  const part = await fetch(url, { headers: { range: "bytes=2-4" } });
  assert.deepEqual([part.status, await part.text(), part.headers.get("content-type")], [206, "234", "application/octet-stream"]);
  assert.deepEqual(await visit(s.getHost(49983), "/files" + new URL(url).search), [200, "0123456789"]);
  for (const [forged, method] of [[url.replace("a.html", "b"), "GET"], [url, "POST"], [url + "&username=root", "GET"], [url.replace(/signature=[^&]*/, ""), "GET"]]) {
    assert.equal((await fetch(forged, { method })).status, 401);
  }
  assert.equal((await fetch(await s.uploadUrl("up"), { method: "POST", body: "sent" })).status, 200);
  assert.equal(await s.files.read("up"), "sent");
}

async function lifeCycle(s) {
  const ticker = await s.commands.run("echo before; while :; do echo tick; sleep 0.05; done", { background: true, timeoutMs: 0 });
  await until(() => ticker.stdout.includes("before"));
  assert.deepEqual([await s.pause(), await s.pause(), await s.isRunning(), (await s.getInfo()).state], [true, false, false, "paused"]);
  await assert.rejects(ticker.wait(), e2b.TimeoutError);
  await assert.rejects(s.files.read("up"), e2b.TimeoutError);
  await s.connect({ timeoutMs: 3_600_000 });
  const { endAt } = await s.getInfo();
  await Sandbox.connect(s.sandboxId);
  assert.deepEqual((await s.getInfo()).endAt, endAt);
  const again = await s.commands.connect(ticker.pid);
  await until(() => again.stdout.includes("tick"));
  assert.ok(!again.stdout.includes("before") && (await again.kill()));

  const [first, second] = await s.fork({ count: 2 });
  assert.equal(await out(second, "echo $E2B_SANDBOX_ID; cat up"), second.sandboxId + "\nsent");
  const pages = Sandbox.list({ query: { metadata: { "a b": own + "&=%" } }, limit: 2 });
  assert.deepEqual([...(await pages.nextItems()), ...(await pages.nextItems())].map((one) => one.sandboxId), [second, first, s].map((one) => one.sandboxId));
  assert.ok(!pages.hasNext && (await s.getMetrics())[0].memUsed > 0);

  await s.createSnapshot({ name: own });
  await first.files.write("up", "newer");
  const { snapshotId } = await first.createSnapshot({ name: own });
  const copy = await Sandbox.create(snapshotId);
  assert.equal(await copy.files.read("up"), "newer");
  assert.deepEqual([(await s.listSnapshots().nextItems()).length, await Sandbox.deleteSnapshot(snapshotId), await Sandbox.deleteSnapshot(snapshotId)], [0, true, false]);
  await Promise.all([first, second, copy].map((one) => one.kill()));

  for (const lifecycle of [{ onTimeout: "pause", autoResume: true }, { onTimeout: { action: "pause", keepMemory: false } }]) {
    const sleeper = await Sandbox.create({ lifecycle });
    const boot = () => sleeper.files.read("/proc/sys/kernel/random/boot_id");
    const before = await boot();
    await sleeper.setTimeout(1000);
    await until(async () => (await sleeper.getInfo()).state === "paused");
    if (!lifecycle.autoResume) await sleeper.connect();
    assert.equal((await boot()) === before, Boolean(lifecycle.autoResume));
    await sleeper.kill();
  }
}

async function network() {
  const secret = own.replace("-", "_");
  await e2b.Secret.create(secret, "first-value-of-it");
  const header = (value) => [{ transform: { headers: { Authorization: value } } }];
  const rules = { "api.ok.test": header("Bearer ${e2b.secrets." + secret + "}"), "*.ok.test": header("for the others") };
  const worker = execFileSync("ramet", ["keys", "create", "--scope", "sandboxes"]).toString().trim();
  await assert.rejects(Sandbox.create({ apiKey: worker, network: { rules } }), /is bound to no host yet/);
  const s = await Sandbox.create({ network: { allowOut: ["*.ok.test"], denyOut: [e2b.ALL_TRAFFIC], rules, allowPublicTraffic: false } });
  const sent = (host) => out(s, `curl -sS https://${host}/seen || echo refused`);
  assert.deepEqual([await sent("api.ok.test"), await sent("registry.ok.test"), await sent("other.test")], ["BEARER FIRST-VALUE-OF-IT", "FOR THE OTHERS", "refused"]);
  assert.equal((await e2b.Secret.update(secret, "second-value-of-it")).version, 2);
  assert.equal(await sent("api.ok.test"), "BEARER SECOND-VALUE-OF-IT");

  // Its first use has bound it, for all keys.
  await (await Sandbox.create({ apiKey: worker, network: { rules } })).kill();
  await assert.rejects(Sandbox.create({ network: { rules: { "other.test": rules["api.ok.test"] } } }), /may go only to api.ok.test:443, as Authorization/);

  // A literal value is never shown, and outlasts being sent back as it was shown.
  const shown = (await s.getInfo()).network.rules;
  assert.deepEqual(shown, { ...rules, "*.ok.test": header("********") });
  await s.updateNetwork({ allowOut: ["*.ok.test"], denyOut: [e2b.ALL_TRAFFIC], rules: shown });
  assert.deepEqual([await sent("registry.ok.test"), await out(s, "curl -sS https://registry.ok.test/said")], ["FOR THE OTHERS", "*".repeat("for the others".length)]);
  await assert.rejects(s.updateNetwork({ rules: { "other.test": shown["*.ok.test"] } }), /is masked/);
  await assert.rejects(s.updateNetwork({ rules: { "other.test": header("${e2b.secrets.BOUND}") } }), /may go only to api.ok.test/);
  await assert.rejects(s.updateNetwork({ rules: { "api.ok.test": [{ transform: { headers: { "User-Agent": "${e2b.secrets.BOUND}" } } }] } }), /as Authorization/);
  await e2b.Secret.create(secret + "_long", "<".repeat(8192));
  await assert.rejects(s.updateNetwork({ rules: { "a.test": header(("${e2b.secrets." + secret + "_long}").repeat(8)), "b.test": header("x") } }), /65536 bytes together/);
  execFileSync("ramet", ["network", s.sandboxId, "--deny", "other.test"]);
  assert.equal(await sent("api.ok.test"), "BEARER SECOND-VALUE-OF-IT");
  const settings = (...flags) => execFileSync("ramet", ["network", s.sandboxId, ...flags], { stdio: "pipe" }).toString();
  assert.match(settings(), /headers +\*.ok.test\/Authorization,api.ok.test\/Authorization\n/);
  assert.doesNotMatch(settings("--json"), /others/);
  assert.throws(() => settings("--headers", "api.ok.test/Other"), /has no header Other for api.ok.test/);
  settings("--headers", "api.ok.test/Authorization");
  assert.deepEqual([await sent("api.ok.test"), await sent("registry.ok.test")], ["BEARER SECOND-VALUE-OF-IT", ""]);
  settings("--headers", "");
  assert.equal(await sent("api.ok.test"), "");
  settings("--no-network");
  await s.updateNetwork({ allowOut: ["198.51.100.0/25"], denyOut: ["198.51.100.0/24"] });
  assert.deepEqual([await sent("api.ok.test"), (await s.getInfo()).network.denyOut], ["", ["198.51.100.128/25"]]);

  await s.commands.run("python3 -m http.server 8000", { background: true });
  await until(async () => (await visit(s.getHost(8000), "/", { "e2b-traffic-access-token": s.trafficAccessToken }))[0] === 200);
  assert.equal((await visit(s.getHost(8000), "/"))[0], 401);
  assert.equal((await visit(s.getHost(49983), "/files?path=.profile", { "x-access-token": s.trafficAccessToken }))[0], 401);
  await s.kill();
}

async function volumes() {
  const volume = await Volume.create(own);
  await volume.makeDir("/a/b", { force: true });
  const written = await volume.writeFile("/a/b/f", "kept", { uid: 7, mode: 0o664 });
  assert.deepEqual([written.uid, written.mode, written.size, (await volume.list("/", { depth: 2 })).length], [7, 0o664, 4, 2]);
  await assert.rejects(volume.writeFile("/a/b/f", "lost"), /exists/);
  const s = await Sandbox.create({ volumeMounts: { "/v": volume } });
  await out(s, "cp /v/a/b/f /v/copy");
  assert.deepEqual([await volume.readFile("/copy"), await volume.exists("/none")], ["kept", false]);
  assert.equal((await visit("api", `/volumecontent/${volume.volumeId}/path?path=/`, { authorization: "Bearer default.0" }))[0], 401);
  await s.kill();
  assert.ok(await Volume.destroy(volume.volumeId));
}

async function templates() {
  fs.mkdirSync("site", { recursive: true });
  fs.writeFileSync("site/index.html", own);
  const from = () => Template({ fileContextPath: process.cwd() }).fromImage(process.env.PRIVATE_IMAGE, { username: "team", password: "s3cret" });
  const template = from().setEnvs({ PATH: "/opt:$PATH" }).copy("site/*.html", "www").runCmd("id -un >/by", { user: "root" }).setUser("worker").setWorkdir("/job")
    .setStartCmd("httpd -f -p 8080 -h /home/user/www", e2b.waitForPort(8080));
  const log = [];
  const { buildId } = await Template.build(template, own, { memoryMB: 256, onBuildLogs: (entry) => log.push(entry.message) });
  assert.match(log.join("\n"), /RUN id -un/);
  await Template.assignTags(own, "v1");
  assert.deepEqual((await Template.getTags(own)).map((one) => one.tag + one.buildId), ["default" + buildId, "v1" + buildId]);
  const s = await Sandbox.create(`${own}:${buildId}`);
  assert.equal(await out(s, "cat /by; id -un; pwd; stat -c %U /home/user/www/*; echo ${PATH%%:*}"), "root\nworker\n/job\nuser\n/opt");
  assert.deepEqual([await visit(s.getHost(8080), "/"), (await s.getInfo()).memoryMB], [[200, own], 256]);
  await s.kill();
  await assert.rejects(Template.build(from().runCmd("exit 4"), own + "-broken"), { name: "BuildError", message: /code 4/ });
  assert.deepEqual([await Template.exists(own), await Template.exists(own + "-broken")], [true, false]);
}

async function errors(s) {
  await assert.rejects(Sandbox.connect("sb00" + "0".repeat(20)), e2b.SandboxNotFoundError);
  await assert.rejects(Sandbox.create("nothing"), /'nothing' was not found/);
  await assert.rejects(s.files.read("nothing"), e2b.FileNotFoundError);
  await assert.rejects(s.commands.run("sleep 703 & wait", { timeoutMs: 500 }), e2b.TimeoutError);
  await until(async () => (await out(s, "pgrep -c sleep || true")) === "0");
  await assert.rejects(Sandbox.create({ apiKey: "e2b_00" }), e2b.AuthenticationError);
  await assert.rejects(s.commands.run("true", { user: "nobody-here" }), e2b.AuthenticationError);
  await assert.rejects(Sandbox.create({ apiKey: process.env.FULL_PROJECT_KEY }), e2b.RateLimitError);
  await assert.rejects(Sandbox.getInfo(s.sandboxId, { apiKey: process.env.FULL_PROJECT_KEY }), e2b.SandboxNotFoundError);
  await assert.rejects(Sandbox.create({ network: { egressProxy: { address: "proxy.test:1080" } } }), /egressProxy: Ramet does not support/);
  const small = await Sandbox.connect(process.env.SMALL_SANDBOX);
  await assert.rejects(small.files.write("large", "x".repeat(20 << 20)), e2b.NotEnoughSpaceError);
  const running = await s.commands.run("sleep 1000", { background: true });
  assert.deepEqual([await s.kill(), await s.kill(), await s.isRunning()], [true, false, false]);
  await assert.rejects(running.wait(), e2b.TimeoutError);
}

async function main() {
  const s = await Sandbox.create({ envs: { A: "1" }, metadata: { "a b": own + "&=%" } });
  for (const part of [commands, files, lifeCycle, network, volumes, templates, errors]) await part(s);
  console.log("passed");
}

main();
