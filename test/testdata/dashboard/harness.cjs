/* global document, getComputedStyle, window */
// A browser that notes whatever must never happen, and ways to act on the server behind its back.
const assert = require("node:assert/strict");
const { execFile } = require("node:child_process");
const { readFileSync } = require("node:fs");
const { promisify } = require("node:util");
const { chromium } = require(`${process.env.TOOLS}/browser/node_modules/playwright-core`);

const patience = 30000 * Number(process.env.RAMET_TEST_SLOWDOWN ?? 1);

const { RAMET_URL: server, RAMET_API_KEY: adminKey, SCREENSHOTS: screenshots } = process.env;
const axe = readFileSync(`${process.env.TOOLS}/dashboard/node_modules/axe-core/axe.min.js`, "utf8");
const faults = [];
const projects = [];

async function shell(line, key = adminKey) {
  return (await promisify(execFile)("bash", ["-c", line], { env: { ...process.env, RAMET_API_KEY: key } })).stdout.trim();
}

/** Sends text as it is, and anything else as JSON. */
function apiWith(key) {
  return async (method, path, body) => {
    const response = await fetch(`${server}/api/v1${path}`, { method, headers: { authorization: `Bearer ${key}` }, body: typeof body === "string" ? body : JSON.stringify(body) });
    const text = await response.text();
    assert(response.ok, `${method} ${path}: ${text}`);
    return response.headers.get("content-type")?.startsWith("application/json") ? JSON.parse(text) : text;
  };
}

async function launch() {
  const args = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"];
  return chromium.launch({ executablePath: await shell("command -v chromium"), args, ignoreDefaultArgs: ["--disable-back-forward-cache"] });
}

class Tab {
  static async open(browser, colorScheme = "light") {
    const context = await browser.newContext({ viewport: { width: 1440, height: 860 }, colorScheme });
    context.setDefaultTimeout(patience);
    context.on("request", (request) => new URL(request.url()).origin === server || faults.push(`a request to ${request.url()}`));
    context.on("weberror", (error) => faults.push(error.error().stack));
    context.on("dialog", (dialog) => faults.push(`a dialog: ${dialog.message()}`) && dialog.dismiss());
    context.on("console", (message) => message.type() !== "error" || message.text().startsWith("Failed to load resource") || faults.push(message.text()));
    return Object.assign(new Tab(), { context, page: await context.newPage() });
  }

  visit(route = "") {
    return this.page.goto(`${server}/dashboard/#/${route}`);
  }

  async signIn(key) {
    await this.page.getByLabel("API key").fill(key);
    await this.page.keyboard.press("Enter");
  }

  role(role, name) {
    return this.page.getByRole(role, { name, exact: true });
  }

  row(text) {
    return this.page.getByRole("row").filter({ hasText: text });
  }

  /** Waits until each of the texts shows in a part of the page. */
  async sees(part, ...texts) {
    for (const hasText of texts) await (typeof part === "string" ? this.page.locator(part) : part).filter({ hasText, visible: true }).first().waitFor();
  }

  /** Opens a question, fills in its fields by their labels, and goes ahead. */
  async answer(opener, verb, fields = {}) {
    await (typeof opener === "string" ? this.role("button", opener) : opener).click();
    const dialog = this.page.getByRole("dialog");
    for (const [label, value] of Object.entries(fields)) await dialog.getByLabel(label).first().fill(value);
    await dialog.getByRole("button", { name: verb }).click();
  }

  /** Presses a key until the focus is on something, and then checks that this can be seen. */
  async reach(target, key = "Tab") {
    await target.waitFor();
    for (let presses = 0; !(await target.evaluate((element) => element === document.activeElement)); presses++) {
      assert(presses < 40, `${key} does not lead to ${target}`);
      await this.page.keyboard.press(key);
    }
    assert.equal(await target.evaluate((element) => getComputedStyle(element).outlineStyle), "solid");
  }

  /** Checks that no text has become markup or widened the page, and with `audit` its contrast, names and roles. */
  async inspect(name, { audit } = {}) {
    const found = await this.page.evaluate(() => [window.pwned, document.querySelectorAll("#pwned").length, document.documentElement.scrollWidth > window.innerWidth]);
    if (screenshots) await this.page.screenshot({ path: `${screenshots}/${name}.png` });
    assert.deepEqual(found, [undefined, 0, false], name);
    if (!audit) return;
    if (!(await this.page.evaluate(() => "axe" in window))) await this.page.evaluate(axe);
    const { violations } = await this.page.evaluate(() => window.axe.run({ runOnly: ["wcag2a", "wcag2aa"], resultTypes: ["violations"] }));
    assert.deepEqual(violations.flatMap((rule) => rule.nodes.map((node) => `${name}: ${rule.id}: ${node.html}: ${node.failureSummary}`)), []);
  }
}

async function eventually(what, holds) {
  for (const giveUpAt = Date.now() + patience; !(await holds()); await new Promise((resolve) => setTimeout(resolve, 50))) assert(Date.now() < giveUpAt, what);
}

/** A tab that is signed in to a project of its own, and the API as that project. */
async function inProject(browser, project, colorScheme) {
  const { secret: key } = await apiWith(adminKey)("POST", "/keys", { project, name: `The ${project} agent` });
  const api = apiWith(key);
  projects.push(api);
  const tab = await Tab.open(browser, colorScheme);
  await tab.page.goto(await shell("ramet dashboard", key));
  await tab.sees("main", "No sandbox is running");
  return { tab, key, api, run: async (id, command) => (await api("POST", `/sandboxes/${id}/exec`, { command })).stdout };
}

/** The Go test clears only the default project. */
async function clear() {
  for (const api of projects) {
    const { sandboxes } = await api("GET", "/sandboxes?state=all");
    for (const { id, state } of sandboxes) if (state !== "ended") await api("DELETE", `/sandboxes/${id}`);
  }
}

module.exports = { adminKey, apiWith, clear, eventually, faults, inProject, launch, server, shell, Tab };
