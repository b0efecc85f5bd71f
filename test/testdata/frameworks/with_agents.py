"""Runs a sandbox agent of the OpenAI Agents SDK with a scripted model, and again after its sandbox was paused."""

import asyncio
import os

from agents import RunConfig, Runner, set_tracing_disabled
from agents.extensions.sandbox.e2b import E2BSandboxClient, E2BSandboxClientOptions
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.capabilities import Shell
from agents.sandbox.entries import File
from agents.testing import ScriptedModel, assistant_message, function_call
from e2b import Template


async def run(session, command):
    model = ScriptedModel([[function_call("exec_command", {"cmd": command}, call_id="1")], [assistant_message("done")]])
    agent = SandboxAgent(name="agent", model=model, capabilities=[Shell()])
    async with session:
        result = await Runner.run(agent, "Go.", run_config=RunConfig(sandbox=SandboxRunConfig(session=session)))
    return str([item.output for item in result.new_items if item.type == "tool_call_output_item"])


async def main():
    set_tracing_disabled(True)
    Template.build(Template().from_image(os.environ["IMAGE"]), "for-agents")
    client = E2BSandboxClient()
    options = E2BSandboxClientOptions(sandbox_type="e2b", template="for-agents", pause_on_exit=True)
    session = await client.create(manifest=Manifest(entries={"given": File(content=b"six times seven")}), options=options)
    assert "six times seven/workspace" in (said := await run(session, "cat given; pwd; echo forty-two >/tmp/kept")), said
    assert "forty-two" in (said := await run(await client.resume(session.state), "cat /tmp/kept")), said
    print("passed")


asyncio.run(main())
