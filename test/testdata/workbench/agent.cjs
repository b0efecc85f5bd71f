const assert = require("node:assert/strict");
const { Agent, AgentEndedError, Sandbox } = require("ramet");

async function turn(agent) {
  let last;
  for await (last of agent.events());
  return last.result || last.subtype;
}

async function main() {
  const sandbox = await Sandbox.create({ template: "coding-agent", network: { allow: ["api.anthropic.com"], secrets: ["ANTHROPIC_API_KEY"] }, ttlMs: 900_000 });
  const agent = await Agent.start(sandbox);
  await agent.prompt("RUN: touch begun; tail -f begun");
  for await (const event of agent.events()) if (event.type === "assistant") break;
  await sandbox.run("until pgrep -x tail; do sleep 0.1; done", { timeoutMs: 60_000, check: true });
  await agent.interrupt();
  assert.equal(await turn(agent), "error_during_execution");
  const copy = await agent.within(await sandbox.fork());
  await copy.prompt("SAY: forked");
  assert.equal(await turn(copy), "forked");

  await assert.rejects(turn(await Agent.start(sandbox, { args: ["--no-such-flag"] })), /the agent has ended \(exited, code 1\): .*no-such-flag/);
  await agent.close();
  await assert.rejects(agent.prompt("SAY: late"), AgentEndedError);
  await assert.rejects(Agent.start(await Sandbox.create()), /has no claude/);
  console.log("passed");
}

main();
