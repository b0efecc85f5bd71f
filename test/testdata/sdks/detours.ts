// The TypeScript SDK behind redirects and through an outage. The argument names the part.

import assert from "node:assert/strict";
import { Readable } from "node:stream";
import { Client, ConflictError, Sandbox } from "ramet";

const { PROXY, MOVED } = process.env as Record<string, string>;

const parts: Record<string, () => Promise<void>> = {
  async redirects() {
    for (const status of [301, 302, 303, 307, 308]) {
      for (const own of [undefined, fetch]) {
        const client = new Client({ url: `${PROXY}/${status}`, fetch: own });
        const sandbox = client.sandbox("box");
        const calls = [
          () => client.health(),
          () => sandbox.delete(),
          () => sandbox.files.write("f", "x"),
          () => sandbox.files.write("f", Readable.from(["x"])),
          () => sandbox.run("true"),
          () => sandbox.dial(80),
        ];
        for (const call of calls) await assert.rejects(call, { name: "InvalidArgumentError", status, message: new RegExp(`redirects to ${MOVED},`) });
      }
    }
  },

  async outage() {
    const client = new Client({ url: `${PROXY}/node` });
    const group = await client.groups.hold();
    await client.health();
    await group.close();
  },

  async data() {
    await using sandbox = await Sandbox.create();
    const process = await sandbox.start("cat", { stdinOpen: true });
    await process.write("written, ");
    await (await sandbox.process(process.id)).feed("and then fed");
    assert.equal((await process.output().result()).stdout, "written, and then fed");

    await sandbox.files.write("new", "first", { exclusive: true });
    await assert.rejects(sandbox.files.write("new", "second", { exclusive: true }), ConflictError);
  },
};

void parts[process.argv[2]]().then(() => console.log("passed"));
