// Times cycles through E2B's client, and prints one line of JSON for each.
const { Sandbox } = require("e2b");

async function cycle() {
  const began = performance.now();
  try {
    const sandbox = await Sandbox.create();
    const { stdout } = await sandbox.commands.run("echo ready").finally(() => sandbox.kill());
    if (stdout !== "ready\n") throw new Error(`it printed ${stdout}`);
    return { ms: performance.now() - began };
  } catch (error) {
    return { ms: performance.now() - began, error: String(error) };
  }
}

(async () => {
  for (let left = Number(process.argv[1]); left > 0; left--) console.log(JSON.stringify(await cycle()));
})();
