// E2B's client through an edge, with a sandbox in each of two regions.
const assert = require("node:assert/strict");
const { Sandbox } = require("e2b");

async function main() {
  const near = await Sandbox.create();
  const far = await Sandbox.create({ apiUrl: `${process.env.E2B_API_URL}/regions/virginia` });
  const pages = Sandbox.list({ limit: 1 });
  const listed = [];
  while (pages.hasNext) listed.push(...(await pages.nextItems()).map((each) => each.sandboxId));
  assert.deepEqual(listed, [far.sandboxId, near.sandboxId]);
  assert.notEqual(far.sandboxId.slice(0, 4), near.sandboxId.slice(0, 4));

  const again = await Sandbox.connect(far.sandboxId);
  const form = new FormData();
  form.append("file", new Blob(["sent"]), "file");
  assert.equal((await fetch(await again.uploadUrl("file"), { method: "POST", body: form })).status, 200);
  assert.equal(await (await fetch(await again.downloadUrl("file"))).text(), "sent");
  const { snapshotId } = await again.createSnapshot();
  const copy = await Sandbox.create(snapshotId);
  assert.equal((await copy.commands.run("cat file")).stdout, "sent");
  assert.equal(await Sandbox.deleteSnapshot(snapshotId), true);
  console.log("passed");
}

main();
