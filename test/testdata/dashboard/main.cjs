// Uses the dashboard in Chromium. With SCREENSHOTS set to a folder, it leaves a picture of each page there.
const assert = require("node:assert/strict");
const { clear, faults, launch } = require("./harness.cjs");

const parts = ["work", "keyboard", "hostile", "access", "signout", "uploads"];

async function main() {
  const browser = await launch();
  // They run together, since much of each is waiting for the next poll.
  const ends = await Promise.allSettled(parts.map((name) => require(`./${name}.cjs`)(browser)));
  const failures = ends.filter((end) => end.status === "rejected");
  for (const { reason } of failures) console.log(reason);
  for (const context of browser.contexts()) {
    if (failures.length > 0) console.log((await context.pages()[0].locator("body").innerText()).replace(/\s+/g, " "));
    assert.deepEqual(await context.cookies(), []);
  }
  await browser.close();
  await clear();
  assert.deepEqual([failures.length, faults], [0, []]);
  console.log("passed");
}

main();
