// An adapter for any provider of ComputeSDK's whose package Node finds. That reads its keys from the environment.
const { createInterface } = require("node:readline");

const name = process.argv[1];
const sandboxes = new Map();
let provider;

const operations = {
  hello() {
    const found = require(`@computesdk/${name}`);
    provider = found[Object.keys(found).find((each) => each.toLowerCase() === name.replaceAll("-", ""))]({});
    return { version: `@computesdk/${name} on Node ${process.version}` };
  },
  async create({ cpus, memory_mib: memory }) {
    if (cpus || memory) return { unsupported: "ComputeSDK has no one way to ask for a size" };
    const sandbox = await provider.sandbox.create();
    sandboxes.set(sandbox.sandboxId, sandbox);
    return { id: sandbox.sandboxId };
  },
  async exec({ id, command }) {
    const { stdout, stderr, exitCode } = await sandboxes.get(id).runCommand(command);
    return { stdout, stderr, exit_code: exitCode };
  },
  async delete({ id }) {
    await sandboxes.get(id).destroy();
    sandboxes.delete(id);
  },
};

console.log = console.error; // The standard output is for answers.
const lines = createInterface({ input: process.stdin });
lines.on("close", () => process.exit(0));
lines.on("line", async (line) => {
  const request = JSON.parse(line);
  let answer = { unsupported: `ComputeSDK has no ${request.op}` };
  try {
    if (request.op in operations) answer = await operations[request.op](request);
  } catch (error) {
    answer = { error: String(error).split("\n")[0] };
  }
  process.stdout.write(`${JSON.stringify({ ...answer, number: request.number })}\n`);
});
