// Signs out with other pages of the dashboard alive: in the back/forward cache, in a second tab, and in the history of a third.
const assert = require("node:assert/strict");
const { adminKey, eventually, server, shell } = require("./harness.cjs");

const elsewhere = `${server.replace("127.0.0.1", "localhost")}/healthz`;

/** Playwright loses track of a page that comes from that cache, so this goes by the browser's own protocol. */
async function openTab(context) {
  const protocol = await context.newCDPSession(await context.newPage());
  const read = (expression) => protocol.send("Runtime.evaluate", { expression, returnByValue: true }).then(({ result }) => result.value, () => undefined);
  const until = (expression) => eventually(expression, () => read(expression));
  const shows = (text) => until(`document.readyState === "complete" && document.body.innerText.includes(${JSON.stringify(text)})`);
  return {
    read,
    until,
    shows,
    async go(url, text) {
      await protocol.send("Page.navigate", { url });
      await shows(text);
    },
    async back(text) {
      const { currentIndex, entries } = await protocol.send("Page.getNavigationHistory");
      await protocol.send("Page.navigateToHistoryEntry", { entryId: entries[currentIndex - 1].id });
      await shows(text);
    },
  };
}

module.exports = async (browser) => {
  const context = await browser.newContext();
  const [first, second, away] = [await openTab(context), await openTab(context), await openTab(context)];
  for (const tab of [first, second, away]) {
    await tab.go(await shell("ramet dashboard"), "Sign out");
    await tab.until("!location.hash.includes('ticket')");
  }
  await first.go(`${server}/dashboard/#/templates`, "Sign out");
  await first.read("window.kept = true");
  await first.go(elsewhere, "ok");
  await first.go(`${server}/dashboard/#/templates`, "Sign out");
  await away.go(elsewhere, "ok");

  await first.read("[...document.querySelectorAll('button')].find((button) => button.innerText === 'Sign out').click()");
  await first.shows("Sign in");
  await first.back("ok");
  await first.back("Sign in");
  assert(await first.read("window.kept"), "the page did not come from the back/forward cache");
  await second.shows("Sign in");
  await away.go(`${server}/dashboard/`, "Sign in");
  for (const tab of [first, second, away]) {
    const found = await tab.read("JSON.stringify([localStorage, sessionStorage, document.body.innerText])");
    assert(!found.includes(adminKey) && !found.includes("Sign out"), found);
  }

  // The next session is not taken for the one that has ended.
  await second.go(await shell("ramet dashboard"), "Sign out");
  await second.go(elsewhere, "ok");
  await second.go(`${server}/dashboard/`, "Sign out");
};
