"""Uses Ramet's MCP server through the official client, over the transport that the argument names."""

import asyncio
import base64
import contextlib
import json
import os
import re
import sys

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

TRANSPORT = sys.argv[1]
URL, KEY = os.environ["RAMET_URL"], os.environ["RAMET_API_KEY"]
AUTHORIZATION = {"Authorization": f"Bearer {KEY}"}
api = httpx2.AsyncClient(base_url=URL + "/api/v1", headers=AUTHORIZATION, timeout=60)


class Tools:
    def __init__(self, client):
        self.client = client
        self.images = []

    async def call(self, tool, arguments, failing):
        result = await self.client.call_tool(tool, arguments)
        text, self.images = result.content[0].text, result.content[1:]
        assert bool(result.is_error) == failing, (tool, text)
        assert len(text.encode()) < 21000, len(text)
        return text

    async def ok(self, tool, **arguments):
        return await self.call(tool, arguments, False)

    async def fails(self, cause, tool, **arguments):
        text = await self.call(tool, arguments, True)
        assert cause in text, text
        return text

    async def run(self, command, **arguments):
        return (await self.ok("run_command", command=command, **arguments)).removesuffix("[exit code 0]").strip()

    async def code(self, code, **arguments):
        return (await self.ok("run_code", code=code, **arguments)).strip()

    async def start(self):
        return re.match(r"\[Made a new sandbox, (\w+),", await self.run("true"))[1]

    async def pages(self, tool, offset=0, **arguments):
        """Follows the notes, as a model would, and returns the parts without them."""
        text = await self.ok(tool, offset=offset, **arguments)
        more = re.search(r"\[There is more. Repeat this call with offset (\d+)\.\]$", text)
        if not more:
            return [text]
        return [text[: more.start()], *await self.pages(tool, int(more[1]), **arguments)]

    async def with_the_rest(self, text):
        note = re.search(r"\[\d+ of \d+ bytes of output are left out here. All of it is in (\S+): .* with offset (\d+)\.\]", text)
        return text[: note.start()] + "".join(await self.pages("read_file", int(note[2]), path=note[1]))


@contextlib.asynccontextmanager
async def connect(mode="auto", **options):
    async with httpx2.AsyncClient(headers=AUTHORIZATION, timeout=60) as http:
        if TRANSPORT == "stdio":
            flags = [f"--{name}={value}" for name, value in options.items()]
            server = StdioServerParameters(command="ramet", args=["mcp", *flags], env={"RAMET_URL": URL, "RAMET_API_KEY": KEY})
        else:
            server = streamable_http_client(str(httpx2.URL(URL + "/mcp", params=options)), http_client=http)
        async with Client(server, mode=mode) as client:
            yield Tools(client)


async def eventually(holds):
    async with asyncio.timeout(60):
        while not await holds():
            await asyncio.sleep(0.05)


async def is_gone(sandbox):
    return (await api.get(f"/sandboxes/{sandbox}")).status_code == 404


async def succeeds(sandbox, command):
    return (await api.post(f"/sandboxes/{sandbox}/exec", json={"command": command})).json()["exit_code"] == 0


async def commands(t):
    assert await t.run("pwd; cat", cwd="/tmp") == "/tmp"
    assert await t.fails("exit code 3", "run_command", command="echo bad >&2; exit 3") == "bad\n[exit code 3]"
    assert "a\ufffdb\n[Bytes that are not UTF-8" in await t.run(r"printf 'a\xffb'")
    await t.fails("begun\n[killed after 1s; raise timeout_seconds", "run_command", command="echo begun; sleep 600", timeout_seconds=1)
    await t.fails("timeout_seconds: must be", "run_command", command="true", timeout_seconds=-1)
    await t.fails("/nowhere", "run_command", command="true", cwd="/nowhere")
    await t.fails("shell", "run_command", command="true", shell="sh")
    await t.fails("nobody", "run_command", command="true", sandbox="nobody")

    text = await t.ok("run_command", command="seq 12000")
    assert text.endswith("\n12000\n[exit code 0]"), text[-100:]
    assert await t.with_the_rest(text) == "".join(f"{n}\n" for n in range(1, 12001))
    text = await t.run("head -c 17000000 /dev/zero | tr '\\0' x; echo end")
    assert "The first 16777216 bytes are in" in text and text.endswith("xend"), text


async def cells(t):
    assert await t.code("n = 6") == "[no output]"
    assert await t.code("print('times'); n * 7") == "times\n42"
    assert await t.code("[1, 2].length", language="javascript") == "2"
    slow = asyncio.create_task(t.code("require('fs').writeFileSync('begun', ''); await new Promise((done) => setTimeout(done, 2000))", language="js"))
    await t.run("until [ -e begun ]; do sleep 0.01; done")
    assert await t.code("1", language="javascript", timeout_seconds=1) == "1"  # Its wait does not count.
    await slow
    assert "\x1b" not in await t.fails("ZeroDivisionError", "run_code", code="1 / 0")
    await t.fails("cobol", "run_code", code="1", language="cobol")
    text = await t.ok("run_code", code="for i in range(6000): print(i, 'é€')")
    assert await t.with_the_rest(text) == "".join(f"{i} é€\n" for i in range(6000))
    await t.fails("interpreter_died", "run_code", code="import os; os._exit(1)")
    assert await t.code("'n' in dir()") == "[The interpreter had died, so this is a new one, without the earlier variables.]\nFalse"


async def figures(t):
    await t.code("import matplotlib.pyplot as plt; plt.plot([3, 1, 2]); plt.savefig('plot.jpg'); plt.show()")
    assert [image.mime_type for image in t.images] == ["image/png"]
    assert base64.b64decode(t.images[0].data).startswith(b"\x89PNG")
    await t.ok("read_file", path="plot.jpg")
    assert [image.mime_type for image in t.images] == ["image/jpeg"]

    # Each is nearly as large as an answer can hold.
    text = await t.code("import os; from PIL import Image\nfor _ in 1, 2: display(Image.frombytes('L', (800, 800), os.urandom(640000)))")
    assert len(t.images) == 1
    await t.ok("read_file", path=re.search(r"See it with read_file: (\S+)\]", text)[1])
    assert len(t.images) == 1
    text = await t.code("Image.frombytes('L', (900, 900), os.urandom(810000))")
    assert "make a smaller copy" in text and "read_file" not in text, text
    await t.fails("make a smaller copy", "read_file", path=re.search(r"The figure in (\S+)", text)[1])
    await t.ok("write_file", path="broken.png", content=base64.b64encode(b"\x89PNG\r\n\x1a\n...").decode(), encoding="base64")
    await t.fails("damaged", "read_file", path="broken.png")


async def files(t):
    assert await t.ok("write_file", path="dir/$(a) b.txt", content="one one two") == "Wrote 11 bytes to /home/user/dir/$(a) b.txt."
    edit = {"path": "dir/$(a) b.txt", "old_text": "one", "new_text": "1"}
    await t.fails("occurs 2 times", "edit_file", **edit)
    await asyncio.gather(t.ok("edit_file", **edit, replace_all=True), t.ok("edit_file", path=edit["path"], old_text="two", new_text="2"))
    await t.fails("is not in", "edit_file", **edit)
    assert await t.ok("read_file", path=edit["path"]) == "1 1 2"
    assert await t.ok("read_file", path="dir") == "$(a) b.txt (5 bytes)\n"
    await t.fails("ends before", "read_file", path=edit["path"], offset=5)
    await t.fails("missing", "read_file", path="missing")
    await t.fails("not a regular file", "read_file", path="/dev/zero")
    await t.fails("permission denied", "write_file", path="/etc/mine", content="")

    await t.ok("write_file", path="wide", content="€" * 20000)
    assert "".join(await t.pages("read_file", path="wide")).replace("\n", "") == "€" * 20000
    data = bytes(range(256)) * 150
    await t.ok("write_file", path="data", content=base64.b64encode(data).decode(), encoding="base64")
    await t.fails("is binary", "read_file", path="data")
    assert b"".join(map(base64.b64decode, await t.pages("read_file", path="data", encoding="base64"))) == data
    await t.fails("content: illegal base64", "write_file", path="data", content="!", encoding="base64")


async def branches(t, default):
    await t.code("way = 'old'; open('way', 'w').write('old\\n')")
    step = int((listed := await t.ok("list_steps")).split(":")[0])
    assert re.search(r"^\d+: command .*, \d+\.\d MiB$", listed, re.M), listed
    best, worst = (await t.ok("fork_sandbox", count=2)).split("\n")[1:]
    await t.code("way = 'new'; open('way', 'w').write('new\\n')", sandbox=best)
    assert "changed /home/user/way\n" in (diff := await t.ok("diff_files", sandbox=best)) and "-old\n+new\n" in diff, diff
    assert (await t.ok("diff_files", sandbox=worst, paths=["/home/user/way"])).endswith(": 0]")
    await t.run("seq 9000 | tee numbers", sandbox=worst)
    parts = await t.pages("diff_files", sandbox=worst, from_step=0)
    assert re.findall(r"^\+(\d+)$", "".join(parts), re.M) == [str(n) for n in range(1, 9001)] and len(parts) > 1
    assert f"{worst}: a fork of {default}, running" in await t.ok("list_sandboxes")
    await t.ok("delete_sandbox", sandbox=worst)
    assert await is_gone(worst)

    assert f"{default} (the default sandbox) now has" in await t.ok("promote_fork", sandbox=best)
    assert await t.code("way") == "'new'"
    await t.fails("promoted", "run_command", command="true", sandbox=best)
    await t.ok("rewind_sandbox", step=step)
    assert await t.code("way, open('way').read()") == "('old', 'old\\n')"
    await t.fails("999", "rewind_sandbox", step=999)


async def ports(t, default):
    await t.run("echo served >page; python3 -m http.server 8000 >/tmp/server.log 2>&1 &")
    await eventually(lambda: succeeds(default, "curl -s localhost:8000"))
    link = httpx2.URL((await t.ok("get_port_url", port=8000)).split("\n")[0])
    async with httpx2.AsyncClient() as browser:
        assert (await browser.get(f"{URL}/page?{link.query.decode()}", headers={"Host": link.netloc.decode()})).text == "served\n"
    await t.fails("port", "get_port_url", port=70000)


async def cancellation(t, default):
    for tool, arguments in [
        ("run_command", {"command": "sleep 777 & wait"}),
        ("run_code", {"code": "import subprocess; kept = 1; subprocess.run(['sleep', '777'])"}),
    ]:
        call = asyncio.create_task(t.ok(tool, **arguments, timeout_seconds=1000))
        await eventually(lambda: succeeds(default, "pgrep -fx 'sleep 777'"))
        call.cancel()
        await eventually(lambda: succeeds(default, "! pgrep -fx 'sleep 777'"))
    assert await t.code("kept") == "1"


async def the_tools():
    async with connect(template="code-interpreter") as t:
        listed = {tool.name: tool.annotations for tool in (await t.client.list_tools()).tools}
        assert {name for name in listed if listed[name].read_only_hint} == {"read_file", "diff_files", "list_steps", "list_sandboxes", "take_screenshot"}
        assert listed["rewind_sandbox"].destructive_hint and not listed["fork_sandbox"].destructive_hint
        assert "There are none" in await t.ok("list_sandboxes")
        default = await t.start()
        for scenario in figures, cells, commands, files:
            await scenario(t)
        for scenario in branches, ports, cancellation:
            await scenario(t, default)
        fork = (await t.ok("fork_sandbox")).split("\n")[1]
    for sandbox in default, fork:
        await eventually(lambda sandbox=sandbox: is_gone(sandbox))


async def the_default_sandbox():
    async with connect(mode="legacy", ttl="5s") as t:
        assert len({text.split()[-1] for text in await asyncio.gather(*(t.run("hostname") for _ in range(3)))}) == 1
        first = await t.run("hostname")
        await asyncio.sleep(7)
        assert await t.run("hostname") == first
        await api.delete(f"/sandboxes/{first}")
        await t.fails(f"the default sandbox, {first}, is gone", "run_command", command="true")
        assert await t.start() != first


async def a_sandbox_that_exists():
    name = "given-" + TRANSPORT
    await api.post("/sandboxes", json={"name": name})
    async with connect(sandbox=name) as t:
        await t.run("touch mark")
        await t.fails("keeps no history", "list_steps")
        fork = (await t.ok("fork_sandbox")).split("\n")[1]
    await eventually(lambda: is_gone(fork))
    assert await succeeds(name, "test -e mark")


async def a_client_that_vanishes():
    """The official client always says goodbye, so this one writes its own messages."""
    messages = [
        {"id": 1, "method": "initialize", "params": {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "run_command", "arguments": {"command": "true"}}},
    ]
    messages = [{"jsonrpc": "2.0", **message} for message in messages]
    if TRANSPORT == "stdio":
        server = await asyncio.create_subprocess_exec("ramet", "mcp", "--ttl=5s", stdin=asyncio.subprocess.PIPE, stdout=asyncio.subprocess.PIPE)
        for message in messages:
            server.stdin.write(json.dumps(message).encode() + b"\n")
            answer = (await server.stdout.readline()).decode() if "id" in message else ""
        server.kill()
        await server.wait()
    else:
        async with httpx2.AsyncClient(headers=AUTHORIZATION, timeout=60) as http:
            for message in messages:
                response = await http.post(URL + "/mcp?ttl=5s", json=message)
                http.headers.setdefault("Mcp-Session-Id", response.headers.get("Mcp-Session-Id"))
        answer = response.text
    sandbox = re.search(r"Made a new sandbox, (\w+),", answer)[1]
    await eventually(lambda: is_gone(sandbox))


async def main():
    async with api:
        await asyncio.gather(the_tools(), the_default_sandbox(), a_sandbox_that_exists(), a_client_that_vanishes())
    print("passed")


asyncio.run(main())
