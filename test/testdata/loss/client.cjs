// The sandboxes "node" and "dashboard" have lost work.
const assert = require("node:assert/strict");
const { Sandbox, StateLostError } = require("ramet");
const { faults, launch, shell, Tab } = require("../dashboard/harness.cjs");

async function inTheSdk() {
  const sandbox = await Sandbox.get("node");
  assert(sandbox.info.stateLost && sandbox.info.savedAt > sandbox.info.createdAt);
  await assert.rejects(sandbox.run("cat file"), StateLostError);
  await sandbox.resume();
  assert.equal((await sandbox.run("cat file")).stdout, "saved\n");
}

async function inTheDashboard(browser) {
  const sandbox = await Sandbox.get("dashboard");
  const tab = await Tab.open(browser);
  await tab.page.goto(await shell("ramet dashboard"));
  await tab.page.getByRole("link", { name: "dashboard", exact: true }).click();
  await tab.sees("[role=alert]", "This sandbox has lost its latest work");
  await tab.role("button", "Resume").click();
  await tab.sees("main", "Running");
  assert.equal((await sandbox.run("cat file")).stdout, "saved\n");
  assert.deepEqual(faults, []);
}

async function main() {
  await inTheSdk();
  const browser = await launch();
  try {
    await inTheDashboard(browser);
  } finally {
    await browser.close();
  }
  console.log("passed");
}

main();
