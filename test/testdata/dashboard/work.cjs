// Follows an agent's work with the mouse: its history, forks, files, network and end.
const assert = require("node:assert/strict");
const { readFileSync } = require("node:fs");
const { eventually, inProject } = require("./harness.cjs");

const program = `from decimal import Decimal


def total(items, discount=0):
    """The price of a basket, after a discount in percent."""
    price = sum(Decimal(cost) * count for cost, count in items)
    return price - discount
`;

const tests = `import unittest
from cart import total


class Cart(unittest.TestCase):
    def test_empty(self):
        self.assertEqual(total([]), 0)

    def test_discount(self):
        self.assertEqual(total([("25.00", 2)], discount=10), 45)
`;

const fix = `sed -i 's|return price - discount|price -= price * discount / 100\\n    return round(price, 2)|' cart.py && python3 -B -m unittest`;

module.exports = async (browser) => {
  const { tab, api, run } = await inProject(browser, "shop");
  const { page } = tab;
  await tab.inspect("empty");
  const network = { allow: ["ok.test"] };
  const { id } = await api("POST", "/sandboxes", { name: "fix-discount", history: {}, ttl_ms: 3600000, labels: { agent: "coder", task: "checkout" }, network });
  await api("POST", "/sandboxes", { name: "brief", ttl_ms: 1000 });
  await api("PUT", `/sandboxes/${id}/files?path=cart.py`, program);
  await api("PUT", `/sandboxes/${id}/files?path=test_cart.py`, tests);
  for (const line of ["curl -s ok.test; curl -s other.test; ls", "python3 -B -m unittest", "grep -n discount cart.py"]) await run(id, line);
  const [first] = (await api("POST", `/sandboxes/${id}/fork`, { count: 2 })).sandboxes;
  const [grandchild] = (await api("POST", `/sandboxes/${first.id}/fork`, {})).sandboxes;
  await api("POST", `/sandboxes/${grandchild.id}/pause`, {});
  await run(first.id, "echo 'by the fork' >notes.txt");

  await tab.sees(tab.row("fix-discount"), "Running", "agent=coder", /\d MiB \/ 1 GiB/, "/ 20 GiB");
  await tab.sees(tab.row(grandchild.id), "Paused");
  await tab.inspect("list", { audit: true });
  await tab.role("searchbox", "Search").fill("paused");
  await tab.row("fix-discount").waitFor({ state: "detached" });
  await tab.role("searchbox", "Search").fill("");
  await tab.role("link", "fix-discount").click();

  // A new step appears by itself.
  const steps = tab.role("navigation", "Steps");
  await tab.sees(steps.getByRole("link").filter({ hasText: "unittest" }), "exit 1");
  await run(id, fix);
  await steps.getByRole("link", { name: "sed -i" }).click();
  await tab.sees(".patch .removed", "return price - discount");
  await tab.sees(".patch .added", "return round(price, 2)");
  await tab.sees(tab.role("region", "Output"), "Ran 2 tests", "OK");
  const tree = tab.role("navigation", "Fork tree").getByRole("link");
  assert.deepEqual(await tree.evaluateAll((links) => links.map((link) => link.querySelectorAll(".line").length)), [0, 1, 2, 1]);
  await tab.inspect("history", { audit: true });
  const background = () => page.locator("html").evaluate((html) => html.ownerDocument.defaultView.getComputedStyle(html).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
  await tab.inspect("history-dark", { audit: true });
  await tab.role("combobox", "Theme").selectOption("light");
  await page.reload();
  await steps.waitFor();
  assert.equal(await background(), light);

  await steps.getByRole("link", { name: "grep -n" }).click();
  await tab.answer("Rewind to here", "Rewind");
  await tab.sees(steps, "Rewind to step 4", "Changes to /home/user/cart.py");
  assert.equal(await run(id, "cat cart.py"), program);
  await steps.getByRole("link", { name: "sed -i" }).click();
  await tab.answer("Fork from here", "Fork");
  await tab.sees("aside", "Fork of");
  assert.match(await run(await page.locator("h1").innerText(), "cat cart.py"), /round/);

  await tree.filter({ hasText: first.id }).click();
  await tab.sees("h1", first.id);
  await tab.role("link", "Changes").click();
  await page.getByLabel("Compared with").selectOption({ label: "its parent, fix-discount" });
  await tab.sees(tab.role("region", "Changes to files"), "1 changed path", "+by the fork");
  await tab.inspect("changes");
  await tab.answer("Promote", "Promote");
  await tab.sees("h1", "fix-discount");

  await tab.role("link", "Files").click();
  await page.locator("input[type=file]").setInputFiles({ name: "sent.bin", mimeType: "application/octet-stream", buffer: Buffer.from([0, 255, 10]) });
  await tab.sees(tab.row("sent.bin"), "3 B");
  await tab.inspect("files");
  await tab.role("link", "sent.bin").click();
  await tab.sees("main", "is not text");
  const [download] = await Promise.all([page.waitForEvent("download"), tab.role("button", "Download").click()]);
  assert.deepEqual([...readFileSync(await download.path())], [0, 255, 10]);
  await tab.role("link", "user").click();
  await tab.role("link", "notes.txt").click();
  await tab.sees(tab.role("region", "Content"), "by the fork");
  await tab.visit(`sandboxes/${id}/files?path=/etc/shadow`);
  await tab.sees("[role=alert]", "permission denied");
  await page.getByLabel("As root").click();
  await tab.sees(tab.role("region", "Content"), "root:");

  await api("POST", `/sandboxes/${id}/processes`, { command: "echo serving; sleep 1000" });
  await tab.role("link", "Commands").click();
  await tab.sees(tab.role("region", "Output"), "serving");
  await tab.inspect("commands");
  await tab.answer("Kill", "Kill");
  await tab.sees(tab.role("region", "Command"), "SIGKILL");

  await tab.role("link", "Network").click();
  await tab.sees(tab.row("ok.test:80"), "allowed");
  await tab.sees(tab.row("other.test"), "refused");
  await tab.inspect("network");

  // Neither an open shell nor any tab resumes a paused sandbox.
  await tab.role("link", "Terminal").click();
  await tab.sees(".xterm-rows", "user@");
  await tab.role("button", "Pause").click();
  await tab.sees("main", "This sandbox is paused");
  for (const name of ["Files", "Commands", "History"]) await tab.role("link", name).click();
  await steps.getByRole("link", { name: "sed -i" }).click();
  await tab.sees(".patch .added", "round");
  assert.equal((await api("GET", `/sandboxes/${id}`)).state, "paused");
  await tab.role("button", "Resume").click();
  await tab.answer("Deadline", "Set");
  await tab.answer("Fork", "Fork", { Forks: "2" });
  await eventually("both forks are in the tree", async () => (await tree.count()) === 7);
  await tab.answer("Delete", "Delete");
  await tab.sees("main", "It was deleted.", "ok.test:80");
  await tab.inspect("deleted");

  await tab.role("link", "Sandboxes").click();
  await tab.role("link", "Ended").click();
  await tab.sees(tab.row("brief"), "Expired", "Its time to live ran out.");
  await tab.sees(tab.row(first.id), "Promoted");
  await tab.inspect("ended");
};
