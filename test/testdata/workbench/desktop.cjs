// The TypeScript SDK on a desktop, and its live screen in the dashboard.
const assert = require("node:assert/strict");
const { ConflictError, InvalidArgumentError, Sandbox } = require("ramet");
const { eventually, faults, launch, shell, Tab } = require("../dashboard/harness.cjs");

async function main() {
  const sandbox = await Sandbox.create({ template: "desktop", ttlMs: 900_000 });
  const { desktop } = sandbox;
  const says = (line, text) => eventually(line, async () => (await sandbox.run(line)).stdout.includes(text));
  assert.deepEqual([await desktop.size(), Buffer.from(await desktop.screenshot("jpg")).toString("hex", 0, 2)], [{ width: 1280, height: 800 }, "ffd8"]);
  await sandbox.start("xfce4-terminal --maximize");
  await says("xdotool search --onlyvisible --class xfce4-terminal && pgrep -lt pts/0", "bash");
  await desktop.click(600, 400, { count: 2 });
  await desktop.type("echo by the SDK >>typed");
  await desktop.press("Enter");
  await says("cat typed", "by the SDK");
  await assert.rejects(desktop.press("ctrl+nothing"), InvalidArgumentError);

  const browser = await launch();
  const tab = await Tab.open(browser);
  await tab.page.goto(await shell("ramet dashboard"));
  await tab.sees("main", sandbox.id);
  await tab.visit(`sandboxes/${sandbox.id}/screen`);
  const frame = tab.page.frameLocator("iframe");
  await frame.getByText("Connected to").waitFor({ timeout: 90_000 });
  await frame.locator("canvas").last().click();
  await tab.page.keyboard.type("touch watched\n", { delay: 50 });
  await says("ls", "watched");
  await tab.inspect("screen");

  const plain = await Sandbox.create();
  await assert.rejects(plain.desktop.screenshot(), ConflictError);
  await tab.visit(`sandboxes/${plain.id}/screen`);
  await tab.sees("main", "this sandbox has no desktop");
  await browser.close();
  assert.deepEqual(faults.filter((fault) => !fault.startsWith(`a request to http://6080-${sandbox.id}.`)), []);
  console.log("passed");
}

main();
