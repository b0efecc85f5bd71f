"""A scripted model makes the calls of tools.json through a real framework, and checks what that gives it back."""

import asyncio
import base64
import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from ramet import AsyncSandbox, Sandbox
from ramet.tools import TOOLS

SCRIPT = json.loads(Path(__file__).with_name("tools.json").read_text())
seen = []


def next_call(offered, outputs):
    """Takes (text, images in base64, whether it is an error or None if the framework cannot say) for each call so far."""
    assert offered == {tool.name: tool.parameters for tool in TOOLS}, offered
    seen[:] = outputs
    return SCRIPT[len(outputs)] if len(outputs) < len(SCRIPT) else None


def check():
    for step, (text, images, error) in zip(SCRIPT, seen, strict=True):
        assert re.search(step["text"], text) and len(text) < 20_500 and error in (None, step.get("error", False)), (step, text[:500], text[-500:], error)
        assert [base64.b64decode(image)[:4] for image in images] == [b"\x89PNG"] * step.get("images", 0), step
    seen.clear()


def serve(answer):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.dumps(answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return {"base_url": f"http://127.0.0.1:{server.server_port}", "api_key": "none", "max_retries": 0}


def with_anthropic():
    import anthropic
    from ramet.tools.anthropic import tools

    thread = {}

    def answer(request):
        if request.get("thread", {}).get("type") == "continue":  # The API keeps the earlier turns.
            request = thread | {"messages": thread["messages"] + request["messages"]}
        thread.update(request)
        results = [message["content"][0] for message in request["messages"][1:] if message["role"] == "user"]
        outputs = [(r["content"][0]["text"], [block["source"]["data"] for block in r["content"][1:]], r.get("is_error", False)) for r in results]
        call = next_call({tool["name"]: tool["input_schema"] for tool in request["tools"]}, outputs)
        block = {"type": "tool_use", "id": f"call{len(outputs)}", "name": call["tool"], "input": call["input"]} if call else {"type": "text", "text": "done"}
        usage = {"input_tokens": 1, "output_tokens": 1}
        return {"id": "m", "type": "message", "role": "assistant", "content": [block], "stop_reason": "tool_use" if call else "end_turn", "usage": usage}

    api, task = serve(answer), {"model": "scripted", "max_tokens": 100, "messages": [{"role": "user", "content": "go"}]}

    async def not_blocking(sandbox):
        async with anthropic.AsyncAnthropic(**api) as client:
            await client.beta.messages.tool_runner(tools=tools(sandbox), **task).until_done()

    return lambda sandbox: anthropic.Anthropic(**api).beta.messages.tool_runner(tools=tools(sandbox), **task).until_done(), not_blocking


def with_openai_agents():
    import agents
    import openai
    from ramet.tools.openai_agents import tools

    def answer(request):
        results = [item["output"] for item in request["input"] if item.get("type") == "function_call_output"]
        outputs = [(r, [], None) if isinstance(r, str) else (r[0]["text"], [part["image_url"].split(",")[1] for part in r[1:]], None) for r in results]
        item = {
            "type": "message",
            "id": "m",
            "role": "assistant",
            "status": "completed",
            "content": [{"type": "output_text", "text": "done", "annotations": []}],
        }
        if call := next_call({tool["name"]: tool["parameters"] for tool in request["tools"]}, outputs):
            item = {"type": "function_call", "call_id": f"call{len(outputs)}", "name": call["tool"], "arguments": json.dumps(call["input"])}
        return {"id": "r", "object": "response", "status": "completed", "output": [item]}

    api = serve(answer)
    agents.set_tracing_disabled(True)

    def agent(sandbox):
        return agents.Agent(name="scripted", model=agents.OpenAIResponsesModel("scripted", openai.AsyncOpenAI(**api)), tools=tools(sandbox))

    return lambda sandbox: agents.Runner.run_sync(agent(sandbox), "go", max_turns=50), lambda sandbox: agents.Runner.run(agent(sandbox), "go", max_turns=50)


def with_langchain():
    from langchain.agents import create_agent
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult
    from langchain_core.utils.function_calling import convert_to_openai_function
    from ramet.tools.langchain import tools

    class Scripted(BaseChatModel):
        @property
        def _llm_type(self):
            return "scripted"

        def bind_tools(self, tools, **_):
            return self.bind(offered={each["name"]: each["parameters"] for each in map(convert_to_openai_function, tools)})

        def _generate(self, messages, stop=None, run_manager=None, offered=None):
            results = [message for message in messages if message.type == "tool"]
            outputs = [(r.text, [block["base64"] for block in r.content_blocks if block["type"] == "image"], r.status == "error") for r in results]
            call = next_call(offered, outputs)
            calls = [{"id": f"call{len(outputs)}", "name": call["tool"], "args": call["input"]}] if call else []
            return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=calls))])

    task = {"messages": [("user", "go")]}
    return lambda sandbox: create_agent(Scripted(), tools(sandbox)).invoke(task), lambda sandbox: create_agent(Scripted(), tools(sandbox)).ainvoke(task)


async def in_asyncio(run):
    async with await AsyncSandbox.create("code-interpreter") as sandbox:
        await run(sandbox)


blocking, not_blocking = globals()[f"with_{sys.argv[1]}"]()
with Sandbox.create("code-interpreter") as sandbox:
    blocking(sandbox)
check()
asyncio.run(in_asyncio(not_blocking))
check()
print("passed")
