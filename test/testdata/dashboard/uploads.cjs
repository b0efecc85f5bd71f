// Uploads replace nothing unasked, wait their turn, and report a failure on any page.
const assert = require("node:assert/strict");
const { eventually, inProject, server } = require("./harness.cjs");

module.exports = async function uploads(browser) {
  const { tab, api, run } = await inProject(browser, "uploads");
  const { page } = tab;
  const { id } = await api("POST", "/sandboxes", { name: "inbox", ttl_ms: 3600_000 });
  const queue = tab.role("region", "Uploads");
  const choose = (...names) => page.locator("input[type=file]").setInputFiles(names.map((name) => ({ name, mimeType: "text/plain", buffer: Buffer.from("uploaded") })));
  const press = (label) => queue.getByRole("button", { name: label }).first().click();
  const emptied = () => queue.waitFor({ state: "detached" });
  const held = [];
  await page.route(/\/files\?path=.*slow/, (route) => held.push(route));
  const nextHeld = () => eventually("an upload begins", () => held.length > 0).then(() => held.shift());

  await tab.visit(`sandboxes/${id}/files`);
  await tab.role("button", "Upload").waitFor();
  await run(id, "echo made >late.txt");
  await choose("late.txt");
  await tab.sees(queue, "late.txt is in /home/user of inbox already");
  await tab.inspect("uploads", { audit: true });
  await press("Skip");
  await emptied();
  assert.equal(await run(id, "cat late.txt"), "made\n");

  // The sandbox takes the name after the page has looked, and a second upload comes during the first.
  await choose("slow.txt");
  const first = await nextHeld();
  await choose("second.txt", "unwanted.txt");
  await tab.sees(queue, "0 B of 8 B", "second.txt to /home/user of inbox: waiting");
  await queue.getByRole("button", { name: "Cancel" }).last().click();
  await run(id, "echo made >slow.txt");
  await first.continue();
  await tab.sees(queue, "slow.txt is in");
  await tab.sees(tab.row("second.txt"), "8 B");
  assert.equal(await run(id, "cat slow.txt; ls"), "made\nlate.txt\nsecond.txt\nslow.txt\n");
  await press("Replace");
  await (await nextHeld()).continue();
  await emptied();
  assert.equal(await run(id, "cat slow.txt"), "uploaded");

  // Chromium's own throttle lets the progress be seen, and the upload be cancelled half way.
  await page.unrouteAll();
  const devtools = await tab.context.newCDPSession(page);
  const throttle = (uploadThroughput) => devtools.send("Network.emulateNetworkConditions", { offline: false, latency: 0, downloadThroughput: -1, uploadThroughput });
  await throttle(64 << 10);
  await page.locator("input[type=file]").setInputFiles({ name: "large.bin", mimeType: "text/plain", buffer: Buffer.alloc(8 << 20) });
  await eventually("progress shows", async () => (await queue.getByRole("progressbar").evaluate((bar) => bar.value)) > 0);
  await press("Cancel");
  await throttle(-1);
  await page.route(/\/files\?path=.*slow/, (route) => held.push(route));

  // An upload and a download fail after their page was left.
  await choose("slower.txt");
  const failing = await nextHeld();
  await tab.role("link", "slow.txt").click();
  await (await nextHeld()).continue(); // Its preview.
  await tab.role("button", "Download").click();
  const download = await nextHeld();
  await tab.role("link", "Templates").click();
  await tab.sees("h1", "Templates");
  await run(id, "rm slow.txt; chmod 555 .");
  await Promise.all([failing.continue(), download.continue()]);
  await tab.sees(queue, "The upload of slower.txt to /home/user of inbox has failed", "permission denied");
  await tab.sees(page.getByRole("alert"), "slow.txt: no such file");
  const holdsThePage = () => page.evaluate(() => !globalThis.dispatchEvent(new globalThis.Event("beforeunload", { cancelable: true })));
  assert.equal(await holdsThePage(), true);
  await run(id, "chmod 755 .");
  await press("Try again");
  await (await nextHeld()).continue();
  await emptied();
  assert.equal(await holdsThePage(), false);
  assert.equal(await run(id, "ls"), "late.txt\nsecond.txt\nslower.txt\n");

  await page.route("**/api/v1/sandboxes?*", (route) => route.fulfill({ status: 302, headers: { location: `${server}/healthz` } }));
  await tab.role("link", "Sandboxes").click();
  await tab.sees("main", "no redirect is followed");
};
