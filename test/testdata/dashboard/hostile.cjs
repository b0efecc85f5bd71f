// Puts markup wherever a sandbox or a client can put text, and expects to read it back.
const assert = require("node:assert/strict");
const { once } = require("node:events");
const { createServer } = require("node:http");
const { adminKey, apiWith, inProject, server } = require("./harness.cjs");

const markup = "<img id=pwned src=x onerror=window.pwned=1>";

const lookUp = `
import socket
name = b"".join(bytes([len(part)]) + part for part in [b"<b>host</b>", b"test", b""])
asker = socket.socket(type=socket.SOCK_DGRAM)
asker.settimeout(10)
resolver = next(line.split()[1] for line in open("/etc/resolv.conf") if line.startswith("nameserver"))
asker.sendto(bytes([0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0]) + name + bytes([0, 1, 0, 1]), (resolver, 53))
asker.recv(512)
`;

const pixel = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

module.exports = async (browser) => {
  const { tab, api, run } = await inProject(browser, "review");
  const { page } = tab;
  const check = async (name, part, ...texts) => {
    await tab.sees(part, ...texts);
    await tab.inspect(`hostile-${name}`);
  };
  await tab.answer("New sandbox", "Create", { Name: markup });
  await check("name", "dialog [role=alert]", "name");
  await tab.role("button", "Cancel").click();

  const { id } = await api("POST", "/sandboxes", { history: {}, labels: { "<b>": markup, long: "w".repeat(1000) }, network: { allow: ["ok.test"] } });
  await api("POST", `/sandboxes/${id}/exec`, { argv: ["python3", "-c", lookUp] });
  await run(
    id,
    `echo '${markup}' | tee '${markup}' page.html picture.svg; printf 'a\\342\\200\\256txt.exe\\033[2J' | tee "$(printf 'two\\nlines#?%%')"
    ln -s '${markup}' link; head -c 2000000 /dev/zero | tr '\\0' w >wide; base64 -d <<<${pixel} >pixel.png`,
  );
  await check("list", tab.row(id), `<b>=${markup}`);
  await tab.role("link", id).click();
  await tab.sees(tab.role("navigation", "Steps"), markup);
  await tab.sees(".change summary", `/home/user/${markup}`, "two\\nlines");
  await tab.sees(".patch", `+${markup}`, "a\\u202etxt.exe\\x1b[2J");
  await check("history", tab.role("region", "Output"), markup, "a\\u202etxt.exe");
  await tab.role("link", "Commands").click();
  await check("commands", tab.role("region", "Command"), `echo '${markup}'`);
  await run(id, "seq 100000");
  await tab.role("button", "Refresh").click();
  await check("long", tab.role("region", "Output"), /^\[Only the end is shown.\]\n95002\n[^]*\n100000\n$/);

  const open = async (name) => {
    await tab.visit(`sandboxes/${id}/files`);
    await tab.role("link", name).click();
  };
  const content = tab.role("region", "Content");
  for (const [name, text] of [[markup, markup], ["two\\nlines#?%", "txt.exe"], ["page.html", markup], ["picture.svg", markup], ["link", markup]]) {
    await open(name);
    await check("file", content, text);
  }
  await open("wide");
  await check("wide", "main", "Only the first 512 KiB of 1.9 MiB");
  await open("pixel.png");
  assert.equal(await tab.role("img", "The file, as an image").evaluate((image) => image.decode().then(() => image.naturalWidth)), 1);

  await tab.role("link", "Network").click();
  await tab.sees(tab.row("an invalid name"), "not the name of a host");
  // The gateway records no such name, but the page must not count on that.
  await page.route("**/traffic", async (route) => {
    const { traffic } = await api("GET", `/sandboxes/${id}/traffic`);
    await route.fulfill({ json: { traffic: traffic.map((entry) => ({ ...entry, name: markup, reason: "<b>why</b>" })) } });
  });
  await check("network", tab.role("table", "Network record"), markup, "<b>why</b>");
  await page.unrouteAll({ behavior: "wait" });
  await tab.role("link", "Terminal").click();
  await tab.sees(".xterm-rows", "user@");
  await page.keyboard.insertText(`clear; cat page.html; printf '\\033]0;retitled\\a\\033]8;;${server}/healthz\\aa %s\\033]8;;\\a\\n' link`);
  await page.keyboard.press("Enter");
  await check("terminal", ".xterm-rows", markup, "a link");
  await page.locator(".xterm-rows").getByText("a link").click({ force: true });
  assert.deepEqual([await page.title(), tab.context.pages().length], [`${id} · Ramet`, 1]);

  await tab.role("link", "Templates").click();
  await tab.sees("main", "no template of its own");
  await api("POST", "/templates/web/build", { steps: [{ run: `echo '${markup}' | rev | rev; exit 3` }] });
  // The step waits for this server's answer.
  const gate = createServer().listen(0, "127.0.0.1").unref();
  const asked = once(gate, "request");
  await once(gate, "listening");
  const gateAddress = `host.internal:${gate.address().port}`;
  await apiWith(adminKey)("PUT", "/projects/review/network", { open: [gateAddress] });
  const building = api("POST", "/templates/web:v1/build", { steps: [{ run: `echo be''gun; curl -sS ${gateAddress}; echo en''ded` }] });
  await tab.sees(tab.row("web"), "building");
  await tab.role("link", "web").click();
  const log = tab.role("region", "Build log");
  await tab.sees(log, "begun");
  const [, response] = await asked;
  response.end();
  await building;
  await tab.sees(log, "ended");
  await tab.sees(tab.role("table", "Tags"), "web:v1");
  await tab.role("navigation", "Builds").getByRole("link", { name: "failed" }).click();
  await check("build", log, /\n<img id=pwned/, "The build failed");
  await tab.role("link", "Templates").click();
  await check("templates", tab.row("web"), "v1", "succeeded");

  await tab.visit(`templates/${encodeURIComponent(markup)}`);
  await check("address", "h1", markup);
  await tab.visit("sandboxes/..%2Fkeys");
  await tab.sees("main", "no such sandbox");
};
