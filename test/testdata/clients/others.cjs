// Drives the packages that are built on E2B's JavaScript client.
const assert = require("node:assert/strict");
const { Sandbox } = require("@e2b/code-interpreter");
const { e2b } = require("@computesdk/e2b");

async function interpreter() {
  const s = await Sandbox.create({ envs: { A: "sandbox's" } });
  const text = async (code, options) => (await s.runCode(code, options)).text;
  const first = await s.runCode("import os; n = 5; print('hi'); os.environ['A']", { envs: { A: "cell's" } });
  assert.deepEqual([first.text, first.logs.stdout, first.executionCount, await text("os.environ['A']")], ["cell's", ["hi\n"], 1, "sandbox's"]);
  assert.deepEqual([await text("process.env.B", { language: "ts", envs: { B: "b" } }), await text("process.env.B ?? 0", { language: "ts" })], ["b", "0"]);
  const echo = async (envs) => (await s.runCode('echo "<$B>"', { language: "bash", envs })).logs.stdout.join("");
  assert.deepEqual([await echo({ B: "it's\n$A" }), await echo()], ["<it's\n$A>\n", "<>\n"]);

  const { results, error } = await s.runCode("import pandas; f = pandas.DataFrame({'v': [1.5, None]}); display(f); f.fillna(2).plot.bar(title='T'); 1 / 0");
  assert.deepEqual([results[0].data, results[1].chart.type, results[1].chart.title, error.name], [{ v: [1.5, null] }, "bar", "T", "ZeroDivisionError"]);
  assert.ok(results[1].png);

  await assert.rejects(s.runCode("while True: pass", { timeoutMs: 500 }), { name: "TimeoutError" });
  assert.equal(await text("n"), "5");
  const context = await s.createCodeContext({ language: "js", cwd: "/root" });
  assert.deepEqual((await s.listCodeContexts()).at(-1), context);
  assert.deepEqual([(await s.runCode("process.exit(1)", { context })).error.name, await text("process.cwd()", { context })], ["InterpreterDied", "/root"]);
  await s.removeCodeContext(context);
  await assert.rejects(s.runCode("1", { context }), { name: "NotFoundError" });
  await s.kill();
}

/** A visitor of a private sandbox has the same token as the client sends on the routes of contexts. */
async function visitors() {
  const s = await Sandbox.create({ network: { allowPublicTraffic: false } });
  const visit = async (method, path, body) => {
    const headers = { "e2b-sandbox-id": s.sandboxId, "e2b-sandbox-port": "49999", "e2b-traffic-access-token": s.trafficAccessToken };
    return (await fetch(process.env.E2B_SANDBOX_URL + path, { method, headers, body: JSON.stringify(body) })).status;
  };
  const context = await s.createCodeContext();
  assert.deepEqual((await s.listCodeContexts()).at(-1), context);
  for (const options of [{}, { context }]) await s.runCode("kept = 1", options);
  for (const { id } of await s.listCodeContexts()) {
    assert.deepEqual([await visit("POST", `/contexts/${id}/restart`), await visit("DELETE", `/contexts/${id}`)], [403, 403]);
  }
  const borrowed = context.id.replace(/^[^~]*/, "python");
  assert.deepEqual([await visit("POST", `/contexts/${borrowed}/restart`), await visit("POST", "/contexts", { cwd: "/root" }), await visit("POST", "/execute", { code: "1" })], [403, 403, 401]);
  assert.deepEqual([(await s.runCode("kept")).text, (await s.runCode("kept", { context })).text], ["1", "1"]);
  await s.restartCodeContext(context.id);
  assert.equal((await s.runCode("kept", { context })).error.name, "NameError");
  await s.removeCodeContext(context);
  await assert.rejects(s.runCode("1", { context }), { name: "NotFoundError" });
  await s.kill();
}

async function computeSDK() {
  const provider = e2b({});
  const s = await provider.sandbox.create();
  await s.filesystem.writeFile("/tmp/a", "written");
  assert.equal((await s.runCommand("cat /tmp/a")).stdout, "written");
  assert.equal((await (await provider.sandbox.getById(s.sandboxId)).runCommand("exit 2")).exitCode, 2);
  assert.match(await s.getUrl({ port: 3000 }), new RegExp(`//3000-${s.sandboxId}.localhost:`));
  await s.destroy();
}

interpreter().then(visitors).then(computeSDK).then(() => process.stdout.write("passed\n", () => process.exit(0))); // A timer of the client's would wait for a minute.
