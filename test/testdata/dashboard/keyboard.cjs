// Goes from an empty project to a shell and a rewind, in the dark theme, without the mouse.
const assert = require("node:assert/strict");
const { eventually, inProject } = require("./harness.cjs");

module.exports = async (browser) => {
  const { tab, api, run } = await inProject(browser, "docs", "dark");
  const { keyboard } = tab.page;
  const use = async (target, key) => {
    await tab.reach(target, key);
    await keyboard.press("Enter");
  };
  const opener = tab.role("button", "New sandbox");
  await use(opener);
  await tab.inspect("create", { audit: true });
  await keyboard.press("Escape");
  await tab.page.getByRole("dialog").waitFor({ state: "detached" });
  assert.equal(await tab.page.locator(":focus").innerText(), "New sandbox");
  await keyboard.press("Enter");
  await tab.reach(tab.role("textbox", "Name"));
  await keyboard.type("typed\n");

  await tab.sees(".xterm-rows", "user@");
  await keyboard.type("ls -a /; (echo é$((6 * 7)) | tee answer; exec sleep 1000)\n");
  await tab.sees(".xterm-rows", "é42");
  await keyboard.press("Control+c");
  await tab.sees(".xterm-rows", /é42.*\$/);
  await keyboard.type("cat ans\t; echo $COLUMNS wide\n");
  await tab.sees(".xterm-rows", "cat answer", /1\d\d wide/);
  await tab.inspect("terminal");
  await tab.page.setViewportSize({ width: 420, height: 800 });
  await eventually("the shell is narrow", async () => /^\d+ [34]\d\n$/.test(await run("typed", "stty size </dev/pts/0")));
  await tab.inspect("narrow");
  await tab.page.setViewportSize({ width: 1440, height: 860 });

  await use(tab.role("link", "Files"), "Shift+Tab");
  await use(tab.role("link", "answer"));
  await tab.sees(tab.role("region", "Content"), "é42");
  await use(tab.role("link", "Terminal"), "Shift+Tab");
  await tab.sees(".xterm-rows", "é42");
  await eventually("the terminal has the focus", async () => (await keyboard.press("Tab"), tab.page.locator(".xterm :focus").isVisible()));
  await keyboard.type("exit 3\n");
  await tab.sees("main", "The shell has ended. exit 3");

  await use(tab.role("link", "History"), "Shift+Tab");
  await tab.reach(tab.role("navigation", "Steps").getByRole("link").first());
  await keyboard.press("End");
  await keyboard.press("ArrowUp");
  await tab.role("heading", "Step 1").waitFor();
  await keyboard.press("ArrowDown");
  await tab.role("heading", "Step 0").waitFor();
  await use(tab.role("button", "Rewind to here"));
  await use(tab.role("button", "Rewind"));
  await tab.sees(tab.role("navigation", "Steps"), "Rewind to step 0");
  assert.equal(await run("typed", "ls"), "");

  // A shell is hung up with its page, or its browser tab. That only gets the event here, since a busy browser can drop a closing tab's request.
  const shells = async () => (await api("GET", "/sandboxes/typed/processes")).processes.filter((process) => process.pty && !process.exit).length;
  for (const leave of [() => use(tab.role("link", "Sandboxes"), "Shift+Tab"), () => tab.page.evaluate("dispatchEvent(new Event('pagehide'))")]) {
    await tab.visit("sandboxes/typed/terminal");
    await tab.sees(".xterm-rows", "user@");
    assert.equal(await shells(), 1);
    await leave();
    await eventually("the shell has ended", async () => (await shells()) === 0);
  }
};
