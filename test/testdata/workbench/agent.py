import os

import ramet


def turn(agent):
    events = list(agent.events())
    assert events[-1]["type"] == "result", events
    return events[-1].get("result") or events[-1]["subtype"]


network = ramet.Network(allow=["api.anthropic.com"], secrets=["ANTHROPIC_API_KEY"])
with ramet.Sandbox.create("coding-agent", network=network, ttl=900) as sandbox:
    sandbox.run("git init -q repo", check=True)
    agent = ramet.Agent.start(sandbox, cwd="repo")
    agent.prompt("RUN: touch new; git add new; git commit -qm first")
    events = list(agent.events())
    assert [block["name"] for event in events if event["type"] == "assistant" for block in event["message"]["content"] if "name" in block] == ["Bash"], events
    assert (events[-1]["result"], sandbox.run("git -C repo log --format=%s").stdout) == ("done", "first\n"), events
    assert not sandbox.run(f"cat /proc/{agent.process.pid}/environ $(find ~ -type f) | grep -a {os.environ['SECRET']}").ok

    # It is steered in the middle of a turn.
    agent.prompt("RUN: touch begun; until test -e go; do sleep 0.1; done")
    sandbox.run("until test -e repo/begun; do sleep 0.1; done", timeout=60, check=True)
    agent.prompt("SAY: steered")
    sandbox.run("sleep 1; touch repo/go")
    assert (said := turn(agent)) == "steered", said

    agent.prompt("RUN: touch again; tail -f again")
    sandbox.run("until pgrep -x tail; do sleep 0.1; done", timeout=60, check=True)
    agent.interrupt()
    assert (said := turn(agent)) == "error_during_execution", said
    sandbox.run("while pgrep -x tail; do sleep 0.1; done", timeout=60, check=True)

    with sandbox.fork() as child:
        copy = agent.within(child)
        copy.prompt("SAY: in the fork")
        agent.prompt("SAY: in the parent")
        assert (turn(copy), turn(agent)) == ("in the fork", "in the parent")
    assert {each.name for each in sandbox.traffic()} == {"api.anthropic.com"}, sandbox.traffic()

    agent.close()
    for call in lambda: agent.prompt("SAY: late"), lambda: turn(agent):
        try:
            call()
            raise AssertionError("it has answered")
        except ramet.AgentEndedError as error:
            assert "the agent has ended (signaled, code 137)" in str(error), error
print("passed")
