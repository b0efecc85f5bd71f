// Times one cycle through the TypeScript SDK for each line of input.
const { createInterface } = require("node:readline");
const { Sandbox } = require("ramet");

(async () => {
  const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
  console.log("ready");
  while (!(await lines.next()).done) {
    const began = performance.now();
    const sandbox = await Sandbox.create();
    const { stdout } = await sandbox.run("echo ready").finally(() => sandbox.close());
    console.log(stdout === "ready\n" ? performance.now() - began : `it printed ${JSON.stringify(stdout)}`);
  }
})();
