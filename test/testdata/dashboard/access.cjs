// Signs in with wrong, weak and revoked keys, manages keys, and loses the server.
const assert = require("node:assert/strict");
const { adminKey, apiWith, shell, Tab } = require("./harness.cjs");

module.exports = async (browser) => {
  const api = apiWith(adminKey);
  const sandbox = await api("POST", "/sandboxes", { name: "private", history: {} });
  const tab = await Tab.open(browser);
  const { page } = tab;
  await tab.visit("sandboxes");
  for (const [key, refusal] of [["wrong", "does not know this key"], ["clé", "not a key"], [sandbox.access_token, "this token opens only"]]) {
    await tab.signIn(key);
    await tab.sees("[role=alert]", refusal);
  }
  await tab.inspect("signin", { audit: true });

  const link = await shell("ramet dashboard");
  assert(!link.includes(adminKey));
  await page.goto(link);
  await tab.role("link", "Keys").click();
  assert(!page.url().includes("ticket"));
  const name = "<img id=pwned src=x>";
  await tab.role("button", "New key").click();
  await tab.role("textbox", "Name").fill(name);
  await page.getByLabel("Scope").selectOption("read");
  await tab.role("button", "Create").click();
  const weak = await page.getByRole("dialog").getByText("e2b_").innerText();
  await tab.inspect("secret");
  await tab.role("button", "Done").click();
  await tab.sees(tab.row(name), "read");
  await tab.inspect("keys", { audit: true });

  const reader = await Tab.open(browser);
  await reader.page.goto(link);
  await reader.sees("[role=alert]", "used already");
  await reader.page.getByLabel("Stay signed in").check();
  await reader.signIn(weak);
  await reader.role("link", "private").click();
  await reader.sees("dd", "of 1 GiB");
  for (const view of ["History", "Files", "Terminal"]) {
    await reader.role("link", view).click();
    await reader.sees("[role=alert]", 'this key has the scope "read"');
  }
  await reader.answer("Delete", "Delete");
  await reader.sees("dialog [role=alert]", "Not allowed");
  await reader.inspect("weak");
  await reader.role("button", "Cancel").click();
  await reader.role("link", "Keys").click();
  await reader.sees("main", "Only an admin key");
  await reader.role("link", "Sandboxes").click();
  const stored = (of) => of.page.evaluate("[localStorage, sessionStorage].map((storage) => storage.getItem('ramet-key'))");
  assert.deepEqual([await stored(reader), await stored(tab)], [[weak, null], [null, adminKey]]);

  await tab.answer(tab.row(name).getByRole("button"), "Revoke");
  await tab.row(name).waitFor({ state: "detached" });
  await reader.sees("form [role=alert]", "may have been revoked");

  // A history shows its steps' sizes, and says which were dropped.
  await api("POST", "/sandboxes", { name: "brief", history: { max_steps: 1 } });
  await api("POST", "/sandboxes/brief/exec", { command: "true" });
  await api("POST", "/sandboxes/brief/pause", {});
  await tab.visit("sandboxes/brief");
  await tab.sees(tab.role("navigation", "Steps"), "iB");
  await tab.sees(".split", "Step 0 was dropped, since the history keeps only its last 1");
  await tab.inspect("history-dropped");
  await api("DELETE", "/sandboxes/brief");

  // To watch a sandbox does not keep it from being idle.
  await tab.visit("sandboxes/private");
  await tab.sees(tab.role("navigation", "Steps"), "Start");
  await api("PATCH", "/sandboxes/private", { idle: { after_ms: 5000 } });
  await tab.sees("aside", "paused: idle");

  // What was loaded stays while the server is away, and the page recovers by itself.
  await tab.role("link", "Sandboxes").click();
  await tab.sees(tab.row("private"), "Paused");
  await tab.context.setOffline(true);
  await tab.sees("main", "The server does not answer", "private");
  await tab.context.setOffline(false);
  await page.getByRole("alert").waitFor({ state: "detached" });
  await tab.role("button", "Sign out").click();
  await page.getByLabel("API key").waitFor();
  assert.deepEqual([await stored(reader), await stored(tab)].flat(), [null, null, null, null]);
};
