const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const { Sandbox } = require("@e2b/desktop");

async function until(holds) {
  for (let tries = 0; !(await holds().catch(() => false)); await new Promise((resolve) => setTimeout(resolve, 300))) assert(tries++ < 300, String(holds));
}

async function main() {
  const desktop = await Sandbox.create({ resolution: [1100, 700], timeoutMs: 900_000 });
  assert.deepEqual(await desktop.getScreenSize(), { width: 1100, height: 700 });
  assert.equal(Buffer.from(await desktop.screenshot()).readUInt32BE(16), 1100);
  await desktop.launch("xfce4-terminal");
  await until(async () => (await desktop.getWindowTitle(await desktop.getCurrentWindowId())).includes("user@"));
  await desktop.write("echo typed >file");
  await desktop.press("enter");
  await until(async () => (await desktop.files.read("file")) === "typed\n");
  await desktop.leftClick(300, 200);
  assert.deepEqual(await desktop.getCursorPosition(), { x: 300, y: 200 });
  await desktop.files.write("page.html", "<title>opened</title>");
  await desktop.open("page.html");
  await until(async () => (await desktop.getWindowTitle(await desktop.getCurrentWindowId())).startsWith("opened"));

  await desktop.stream.start({ requireAuth: true });
  const page = desktop.stream.getUrl().replace("https:", "http:"); // The server has no certificate.
  assert.match(execFileSync("curl", ["-sS", page], { encoding: "utf8" }), /<title>noVNC/);
  await desktop.stream.stop();
  await desktop.kill();
  console.log("passed");
}

main();
