"""scenarios.txt through the Python SDK. The test also runs what unasync.py makes of this file."""

import asyncio
import inspect
import math
import os
import re
import traceback
from datetime import datetime, timezone
from pathlib import Path

import httpx
import ramet
from ramet import AsyncClient, AsyncSandbox

HOME = "/home/user"
PROJECT, PROXY, TAR = os.environ["PROJECT"], os.environ["PROXY"], Path(os.environ["TAR"])
UNTIL_GO = os.environ["UNTIL_GO"]
LINES = "for i in $(seq 40); do echo $i; sleep 0.01; done"


def say(*values):
    print(*(str(value).lower() if value is None or isinstance(value, bool) else str(value).replace("\n", "\\n") for value in values), flush=True)


async def refusal(kind, call):
    try:
        await call()
    except kind as error:
        return error
    raise AssertionError(f"there was no {kind.__name__}")


def appending_to(items):
    async def append(item):
        items.append(item)

    return append


async def cycle(client):
    async with await AsyncSandbox.create() as sandbox:
        info = sandbox.info
        say(info.state, info.template, info.memory_mib, info.expires_at > datetime.now(timezone.utc))  # noqa: UP017
        result = await sandbox.run("echo ready")
        say(result.stdout, result.exit_code, result.outcome)
    say((await refusal(ramet.NotFoundError, sandbox.refresh)).code)
    assert info.access_token not in repr(info)


async def commands(client):
    async with await AsyncSandbox.create(env={"my_Name": "wörld"}) as sandbox:
        failed = (await refusal(ramet.CommandError, lambda: sandbox.run("echo out; echo err >&2; exit 3", check=True))).result
        say(failed.exit_code, failed.stdout, failed.stderr)
        say((await sandbox.run(["printf", "%s|", "a b", "$HOME"])).stdout)
        say((await sandbox.run("echo $my_Name $PWD $(whoami)", cwd="/tmp", user="root")).stdout)
        say((await sandbox.run("sleep 60", timeout=0.05)).outcome)
        killed = await sandbox.run("kill $$")
        say(killed.outcome, killed.signal, killed.exit_code)
        binary = (await sandbox.run(r"printf 'a\0b\377'")).stdout_bytes
        say(len(binary), binary[3])
        texts = []
        split = await sandbox.run(r"printf '\342\202'; sleep 0.1; printf '\254'", on_stdout=appending_to(texts))
        say(*texts, len(split.stdout_bytes))
        await refusal(TypeError, lambda: sandbox.run("true", timeout_ms=1))


async def input(client):
    def broken():
        yield "begun"
        raise ramet.SandboxEndedError("another one")

    async with await AsyncSandbox.create() as sandbox:
        say((await sandbox.run("wc -c", stdin=b"x" * (3 << 20))).stdout)
        result = await sandbox.run("echo unread", stdin=iter([b"x" * (1 << 20)] * 8))
        say(result.stdout)
        say(result.outcome, result.exit_code)
        say((await refusal(ramet.SandboxEndedError, lambda: sandbox.run("cat && touch whole", stdin=broken()))).code)
        assert not (await sandbox.run("test -e whole")).ok


async def streams(client):
    async with await AsyncSandbox.create() as sandbox:
        output = sandbox.stream("echo one; read; echo two >&2; exit 7", stdin_open=True)
        async for chunk in output:
            say(chunk.stream, chunk.text)
            if chunk.stream == "stdout":
                await output.process.write("\n")
        say(output.exit.outcome, output.exit.exit_code)
        for in_a_block in (True, False):
            output = sandbox.stream("echo begun; sleep 600")
            if in_a_block:
                await output.__aenter__()
            async for _ in output:
                break
            await output.close()
            end = await output.process.wait()
        say(end.outcome, end.signal)


async def processes(client):
    async with await AsyncSandbox.create() as sandbox:
        cat = await sandbox.start("cat", stdin_open=True)
        say(cat.command, cat.exit is None)
        await cat.write("hello\n")
        await cat.close_stdin()
        result = await (await sandbox.process(cat.id)).output().result()
        say(result.stdout, result.exit_code)
        say((await cat.output(stdout_offset=2).result()).stdout)
        listed = await sandbox.processes()
        say(len(listed), listed[0].exit.outcome)
        sleeper = await sandbox.start(["sleep", "600"])
        await sleeper.signal("SIGINT")
        say((await sleeper.wait()).signal)
        terminal = await sandbox.start("read; stty size", pty=ramet.TerminalSize(), stdin_open=True)
        await terminal.resize(100, 30)
        await terminal.write("\n")
        say((await terminal.output().result()).stdout.strip())


async def files(client):
    async with await AsyncSandbox.create() as sandbox:
        name, files = "a b/ü&?.txt", sandbox.files
        written = await files.write(name, "héllo", mode=0o600)
        say(written.path, (await files.stat(name)).size, written.mode)
        say(await files.read_text(name))
        say(b"".join([part async for part in await files.stream(name, offset=3)]).decode())
        say(*[file.path for file in await files.list(recursive=True) if "a b" in file.path])
        say((await files.mkdir("d", mode=0o700)).mode)
        say((await files.move(name, "d/moved")).path)
        say((await files.as_user("root").write("/etc/mine", b"")).owner)
        await files.write_tar("unpacked", TAR)
        say(await files.read_text("unpacked/packed"))
        await files.write_tar("copy", await files.read_tar("d"))
        say(await files.read_text("copy/moved"))
        large = os.urandom(1 << 20)
        size = (await files.write("large", iter([large] * 8))).size
        await (await files.stream("large")).save("saved")
        say(size, Path("saved").read_bytes() == large * 8)
        await files.remove("d", recursive=True)
        say((await refusal(ramet.NotFoundError, lambda: files.read("d/moved"))).code)
        await refusal(ramet.InvalidArgumentError, lambda: files.write("large", None))
        await refusal(FileNotFoundError, lambda: files.write("large", Path("missing")))
        assert (await files.stat("large")).size == size


async def watch(client):
    async with await AsyncSandbox.create() as sandbox:
        await sandbox.files.mkdir("d")
        async with await sandbox.files.watch("d") as events:
            await sandbox.run("touch d/new")
            event = await anext(events)
            say(event.type, event.path)


async def code(client):
    async with await AsyncSandbox.create() as sandbox:
        await sandbox.run_code("x = 41")
        printed = []
        done = await sandbox.run_code("print('printed'); x + 1", on_stdout=appending_to(printed))
        say(done.text, done.outcome)
        results = []
        assert (await sandbox.run_code("x", on_result=results.append)).results == results
        say("".join(printed))
        failed = await sandbox.run_code("1 / 0")
        say(failed.outcome, failed.error.name)
        say((await sandbox.run_code("import time; time.sleep(60)", timeout=0.2)).outcome, (await sandbox.run_code("x")).text)
        say((await sandbox.run_code("6 * 7", language="javascript")).text)
        other = await sandbox.contexts.create()
        await sandbox.contexts.restart(other.id)
        await sandbox.contexts.interrupt(other.id)
        say((await sandbox.run_code("x", context=other.id)).error.name, len(await sandbox.contexts.list()))
        await sandbox.contexts.delete(other.id)
        say(*dict.fromkeys([event.type async for event in sandbox.stream_code("print(1); 2")]))
        async with sandbox.stream_code("print(1, flush=True); time.sleep(600)") as cell:
            async for _ in cell:
                break
        assert (await sandbox.run_code("x")).text == "41"


async def cancels(client):
    async def leave(response):
        if response.url.path.endswith("/stream"):
            await response.aclose()
            raise KeyError

    async with await AsyncSandbox.create() as sandbox, httpx.AsyncClient(event_hooks={"response": [leave]}) as http:
        impatient, first = AsyncClient(http=http).sandbox(sandbox.id), sandbox.stream_code(UNTIL_GO)
        async for _ in first:
            await refusal(KeyError, lambda: impatient.run_code("x = 0"))
            await sandbox.files.write("go", "")
        say(first.execution.outcome, (await sandbox.run_code("x")).text)
        await refusal(KeyError, lambda: impatient.run("sleep 600"))
        end = await (await sandbox.processes())[0].wait()
        say(end.outcome, end.signal)
        await sandbox.cancel("early")
        say(*[(await refusal(ramet.ConflictError, lambda run=run: run("1", idempotency_key="early"))).code for run in (sandbox.run, sandbox.run_code)])


async def figures(client):
    from IPython.core.formatters import DisplayFormatter

    async with await AsyncSandbox.create("code-interpreter") as sandbox:
        done = await sandbox.run_code("import pandas as pd; frame = pd.DataFrame({'n': [3, 1, 2]}); frame.plot(); frame")
        say(len(done.figures), done.figures[0].startswith(b"\x89PNG"))
        frame = next(result.data_frame for result in done.results if result.main)
        say(*frame.columns, frame.total_rows, frame.rows[2][0])
        shown = DisplayFormatter().format
        assert "<img" in shown(done)[0]["text/html"] and "<td>3</td>" in shown(done)[0]["text/html"]
        assert any("image/png" in shown(result)[0] for result in done.results)
        hostile = await sandbox.run_code("from IPython.display import HTML; t = '<script>'; print(t); display(HTML(t)); pd.DataFrame({t: [t]}, [t])")
        assert not any("<script" in shown(each)[0]["text/html"] for each in [hostile, *hostile.results])


async def forks(client):
    async with await AsyncSandbox.create() as sandbox:
        await sandbox.run_code("x = 41")
        async with await sandbox.fork() as child:
            say(child.info.parent_id == sandbox.id, (await child.run_code("x")).text)
            async with await sandbox.fork(3) as children:
                say(len(children), *[(await each.run_code("x += 1; x")).text for each in children])
                kept = children.pop()
            async with kept:
                await kept.refresh()
                await refusal(ramet.NotFoundError, children[0].refresh)
            await refusal(ramet.InvalidArgumentError, lambda: sandbox.fork(0))
            await child.run_code("x = 7; open('new', 'w').write('line')")
            change = (await child.diff(sandbox, paths=[f"{HOME}/new"])).changes[0]
            say(change.kind, change.path, "+line" in change.patch)
            merge = await sandbox.merge(child, paths=[f"{HOME}/new"])
            say(merge.merged, len(merge.changes))
            say((await child.promote()).id == sandbox.id, (await sandbox.run_code("x")).text)


async def history(client):
    async with await AsyncSandbox.create(history=ramet.History(max_steps=6)) as sandbox:
        await sandbox.run_code("x = 1")
        await sandbox.run("touch f")
        steps = await sandbox.steps()
        say(*[step.kind for step in steps])
        say((await client.diff(sandbox.at(steps[1].number), sandbox.at(steps[2].number))).changes[-1].path)
        await sandbox.run_code("x = 2")
        async with await sandbox.fork(step=steps[1].number) as child:
            say((await child.run_code("x")).text)
        await sandbox.rewind(steps[1].number)
        say((await sandbox.run_code("x")).text, (await sandbox.run("test -e f")).ok)
        await sandbox.pause()
        timeline = await sandbox.timeline()
        dropped = timeline.dropped[0]
        say(dropped.first, dropped.last, dropped.limit, dropped.last_at > steps[0].created_at, timeline.steps[0].bytes > 0)
        await sandbox.delete()


async def pauses(client):
    async with await AsyncSandbox.create(name="kept", persistent=True) as sandbox:
        await sandbox.run_code("x = 41; open('f', 'w').close()")
    sandbox = await AsyncSandbox.get("kept")
    say(sandbox.info.state)
    say((await sandbox.resume()).state, (await sandbox.run_code("x")).text)
    snapshot = await sandbox.snapshot("before")
    changed = [file.path for file in await client.snapshots.files("before")]
    say((await client.snapshots.get(snapshot.id)).name, f"{HOME}/f" in changed, len(await client.snapshots.list()))
    await sandbox.run_code("x = 0")
    await sandbox.roll_back("before")
    say((await sandbox.run_code("x")).text)
    await sandbox.pause()
    say((await sandbox.run_code("x")).text)
    imported = await client.snapshots.import_(await client.snapshots.export("before", without_image=True, with_memory=True), name="again")
    async with await AsyncSandbox.create(snapshot="again") as copy:
        say(imported.name, (await copy.run_code("x")).text)
    say((await sandbox.archive()).archived, (await client.snapshots.archive("again")).archived)
    await sandbox.delete()
    for name in ("before", "again"):
        await client.snapshots.delete(name)


async def settings(client):
    async with await AsyncSandbox.create(ttl=math.inf, labels={"my_Team": "a"}) as sandbox, await AsyncSandbox.create(labels={"my_Team": "a"}):
        say(sandbox.info.expires_at)
        say(3000 < ((await sandbox.set_ttl(3600)).expires_at - sandbox.info.created_at).total_seconds() < 4000)
        idle = (await sandbox.set_idle(ramet.Idle(after=90, action="pause"))).idle
        say(idle.action, round(idle.after * 1000))
        await sandbox.resize(cpus=3, memory_mib=2048)
        say(sandbox.info.cpus, sandbox.info.memory_mib)
        both = await AsyncSandbox.list(labels={"my_Team": "a"})
        await sandbox.set_labels({"my_Team": "b=c"})
        say(len(both), len(await AsyncSandbox.list(labels={"my_Team": "b=c"})))
        first, after = await client.sandboxes.page(limit=1)
        second, end = await client.sandboxes.page(limit=1, after=after)
        say(len(first), bool(after), len(second), bool(end))
        metrics = await sandbox.metrics()
        say(metrics.memory_mib, metrics.memory_bytes > 0)
        await refusal(TypeError, lambda: AsyncSandbox.list(label="a"))


async def network(client):
    await client.secrets.set("ONLY", "the-value", hosts=["api.example.test"])
    async with await AsyncSandbox.create(network=ramet.Network(allow=["api.example.test"], secrets=["ONLY"])) as sandbox:
        say(*sandbox.info.network.allow)
        secret = (await client.secrets.list())[0]
        say(secret.name, *secret.hosts)
        await sandbox.set_network(ramet.Network(headers=[ramet.HeaderRule(host="a.test", name="X-Key", value="hidden")]))
        assert (await sandbox.set_network(ramet.Network())).network.headers == [ramet.HeaderRule(host="a.test", name="X-Key")]
        assert not (await sandbox.set_network(ramet.Network(headers=[]))).network.headers
        assert (await sandbox.set_network(ramet.Network(allow=[]))).network.allow == []
        await sandbox.run("getent hosts other.example.test")
        say((await sandbox.traffic())[0].outcome)
        port = await sandbox.port(8000)
        say(port.public, sandbox.id in port.url)
        say(sandbox.id in (await sandbox.link(8000, ttl=60)).url)
        async for _ in (await sandbox.start(["python3", "-c", os.environ["ECHO"]])).output():
            break
        async with await sandbox.dial(8000) as tunnel:
            sent, received = os.urandom(1_000_000), b""
            await tunnel.write(sent)
            await tunnel.close_write()
            while part := await tunnel.read():
                received += part
            say(len(received), received == sent)
    await client.secrets.delete("ONLY")


async def storage(client):
    volume = await client.volumes.create("data", size_mib=16)
    say(volume.name, (await client.volumes.list())[0].size_mib)
    await client.volumes.files("data").write("/report.txt", "shared")
    await client.volumes.resize("data", 32)
    async with await AsyncSandbox.create(mounts=[ramet.Mount("data", "/data")]) as sandbox:
        say((await sandbox.run("cat /data/report.txt")).stdout, (await client.volumes.get("data")).size_mib)
        await sandbox.set_mounts([ramet.Mount("data", "/data", read_only=True)])
        say((await sandbox.run("touch /data/new || printf ro")).stdout)
        artifact = await sandbox.save_artifact("/data/report.txt", ttl=600)
    say(artifact.name, (await client.artifacts.get(artifact.id)).size_bytes, artifact.expires_at is not None)
    link = await client.artifacts.link(artifact.id)
    say((await client.artifacts.read(artifact.id)).decode(), artifact.id in link.url, len(await client.artifacts.list(sandbox=sandbox.id)))
    await client.artifacts.delete(artifact.id)
    await client.volumes.delete("data")


async def templates(client):
    image = await client.images.pull(os.environ["IMAGE"])
    say(image.digest.startswith("sha256:"), len(await client.images.list()), await client.images.disk_bytes() > 0)
    pulled, failed = await client.images.pull_list([os.environ["IMAGE"], "UPPER"], if_missing=True, on_progress=appending_to([]))
    assert (pulled.image.digest, failed.reference, failed.error.code) == (image.digest, "UPPER", "invalid_argument")
    needs_secret = f'FROM {image.reference}\nRUN --mount=type=secret,id=my_Id,env=GIVEN [ "$GIVEN" = é ]'
    await client.templates.build("web", dockerfile=needs_secret, secrets={"my_Id": "é"})
    seen = []
    steps = [{"copy": ["packed"], "to": "/packed"}, {"env": {"my_Name": "set"}}, {"run": "echo built-$my_Name"}]
    template = await client.templates.build("web", base=image.reference, steps=steps, context=TAR, no_cache=True, on_progress=appending_to(seen))
    say(template.name, "built-set" in "".join(progress.text for progress in seen))
    async with await AsyncSandbox.create("web") as sandbox:
        say((await sandbox.run('printf "%s %s" "$(cat /packed)" $my_Name')).stdout)
        kept = await client.templates.commit(sandbox, "kept", env={"my_Other": "1"}, network=ramet.Network(disabled=True), memory_mib=200)
        say(kept.name, kept.memory_mib, kept.network.disabled)
        await client.templates.delete("kept")
    async with AsyncClient(f"{PROXY}/limited") as limited:
        log = limited.templates.build_log((await client.templates.builds("web"))[0].id)
        logged = "".join([text async for text in log])
        say(log.build.state, "built-set" in logged)
    say(b'"RepoTags":["app:v1"]' in b"".join([part async for part in await client.images.export("web", tag="app:v1")]))
    await client.templates.tag("web", "web:stable")
    await client.templates.set_pool("web", 1)
    say(*[each.name for each in await client.templates.list()], (await client.templates.get("web")).pool)
    outside = ramet.Compose(files=["../compose.yaml"])
    say((await refusal(ramet.InvalidArgumentError, lambda: client.templates.build("stack", compose=outside))).field)
    for name in ("web", "web:stable"):
        await client.templates.delete(name)
    await client.images.delete(image.reference)


async def grading(client):
    async with client.groups.hold(lease=4) as group:
        async with client.groups.hold(group.id):
            pass  # It is left as it is.
        say(round((await client.groups.get(group.id)).lease * 1000), len(await client.groups.list()))
        sandbox = await AsyncSandbox.create(group=group.id)
        trusted = await sandbox.snapshot()
        await sandbox.run("printf honest >answer; touch cheat /tmp/conftest.py; sleep 5")
        hidden = [ramet.HiddenFile("/tmp/check", "hidden")]
        line, paths = "echo $(cat /tmp/answer /tmp/check) $USER", [f"{HOME}/answer", "/tmp"]
        grade = await client.grade(line, snapshot=trusted.id, work=sandbox, paths=paths, files=hidden, setup="cp answer /tmp", grader="root")
        say(grade.exit_code, grade.stdout, grade.applied.count(f"{HOME}/answer"), grade.ignored.count(f"{HOME}/cheat"), grade.ignored_hooks[0])
        await client.snapshots.delete(trusted.id)
    say(len(await AsyncSandbox.list()))


async def operator(client):
    key = await client.keys.create(name="reader", scope="read", ttl=600)
    say(key.name, key.scope, key.id in [each.id for each in await client.keys.list()])
    reader = client.with_key(key.secret)
    say((await refusal(ramet.PermissionDeniedError, reader.sandboxes.create)).code)
    maker = await client.keys.create(admin=True)
    made = await client.with_key(maker.secret).keys.create()
    await client.keys.revoke(maker.id, keep_made=True)
    assert made.made_by == maker.id and made.id in [each.id for each in await client.keys.list()]
    await client.keys.revoke(key.id)
    say((await refusal(ramet.AuthenticationError, reader.sandboxes.list)).code)
    await client.projects.set_quota(PROJECT, ramet.Quota(sandboxes=50))
    quota = await client.projects.set_quota(PROJECT, await client.projects.quota(PROJECT))
    say(quota.sandboxes, quota.used.sandboxes)
    await client.projects.set_ceiling(PROJECT, ramet.Ceiling(private_ports=True, open=["host.internal:9"]))
    ceiling = await client.projects.ceiling(PROJECT)
    say(ceiling.private_ports, len(ceiling.open))
    async with await client.events.follow(types=["sandbox.created", "sandbox.ended"]) as events:
        async with await AsyncSandbox.create() as sandbox:
            pass
        mine = (event.type async for event in events if event.data.sandbox_id == sandbox.id)
        say(await anext(mine), await anext(mine))
    say(len(await client.events.list(sandbox=sandbox.id)))
    webhook = await client.webhooks.create("http://127.0.0.1:9/hook", types=["snapshot.archived"])
    await client.webhooks.retry(webhook.id)
    say(len(await client.webhooks.list()), webhook.secret.startswith("whsec_"))
    await client.webhooks.delete(webhook.id)
    row = (await client.usage()).rows[0]
    say(row.key == PROJECT, row.memory_gib_seconds > 0)
    entry = await anext(client.audit(about=webhook.id))
    say(entry.project == PROJECT, entry.outcome == "ok")
    say((await client.archive.status()).objects > 0)
    disks, plans = await client.disk.usage(limit=1), await client.disk.prune(dry_run=True, unused_for=3600)
    say(disks[0].totals[0].kind, len(disks) == len(disks[0].other_nodes) + 1, plans[0].dry_run)


async def errors(client):
    missing = await refusal(ramet.NotFoundError, lambda: AsyncSandbox.get("missing"))
    say(missing.code, missing.status)
    invalid = await refusal(ramet.InvalidArgumentError, lambda: AsyncSandbox.create(cpus=1000))
    say(invalid.code, invalid.field)
    async with await AsyncSandbox.create(name="taken") as sandbox:
        say((await refusal(ramet.CommandNotFoundError, lambda: sandbox.run(["no-such-program"]))).code)
        say((await refusal(ramet.InvalidArgumentError, lambda: sandbox.run("true", idempotency_key="a\nb"))).code)
        say((await refusal(ramet.ConflictError, lambda: AsyncSandbox.create(name="taken"))).code)
        stranger = await refusal(ramet.AuthenticationError, client.with_key("wrong").sandboxes.list)
        say(stranger.code, stranger.status)
        say((await refusal(ramet.NotFoundError, client.sandbox("../sandboxes/taken").delete)).code)
        output = sandbox.stream("echo begun; sleep 600")
        async for _ in output:
            await sandbox.delete()
        say(output.exit.outcome, output.exit.exit_code)
    async with AsyncClient("127.0.0.1:9") as nobody:
        say((await refusal(ramet.APIConnectionError, nobody.sandboxes.list)).code)


async def lossy(client):
    async with AsyncClient(f"{PROXY}/lossy") as far:
        await far.health()
        sandbox = await far.sandboxes.create()
        say(len(await client.sandboxes.list()))
        lines = (await sandbox.run(f"echo >>runs; {LINES}")).stdout.split()
        say((await sandbox.run("wc -l <runs")).stdout.strip(), len(lines), lines == [str(n) for n in range(1, 41)])
        say((await sandbox.run("wc -c", stdin=b"x" * (3 << 20))).stdout)
        done = await sandbox.run_code("import time\nruns = globals().get('runs', 0) + 1\nfor i in range(40): print(i, flush=True); time.sleep(0.01)\nruns")
        say(done.text, len(done.stdout.split()))
        async with await sandbox.fork(2) as children:
            say(len(children), len(await client.sandboxes.list()))
        async with await far.events.follow(sandbox=sandbox.id) as events:
            for _ in range(2):
                await sandbox.pause()
                await sandbox.resume()
            say(*[(await anext(events)).type for _ in range(4)])
        await sandbox.delete()
        say(len(await client.sandboxes.list()))


async def cutting(client):
    async with await AsyncSandbox.create(history=True) as sandbox, AsyncClient(f"{PROXY}/cutting", retry_for=0.1) as far:
        cut = far.sandbox(sandbox.id)

        async def rewind_within():
            async for _ in cut.stream_code("open('ran', 'w').close(); print(1, flush=True); import time; time.sleep(600)"):
                await sandbox.rewind(0)

        async def next_event():
            await anext(await far.events.follow(types=["snapshot.deleted"], sandbox=sandbox.id))

        say((await refusal(ramet.NotFoundError, rewind_within)).code, (await sandbox.run("test -e ran")).ok)
        say(*[(await refusal(ramet.APIConnectionError, call)).code for call in (lambda: cut.run_code("1"), lambda: cut.run("true"), next_event)])


async def connections(client):
    async with AsyncClient(f"{PROXY}/counted") as counted:
        done = 0
        for _ in range(5):
            async with await counted.sandboxes.create() as sandbox:
                done += (await sandbox.run("true")).ok
        say(done)


async def restart(client):
    async with await AsyncSandbox.create() as sandbox, AsyncClient(f"{PROXY}/restart") as switch:
        await sandbox.run_code("x = 41")
        output, text = sandbox.stream("echo before; until [ -e go ]; do sleep 0.1; done; echo after"), ""
        async for chunk in output:
            if not text:
                await switch.health()
                await sandbox.files.write("go", "")
            text += chunk.text
        say(text, output.exit.exit_code)
        say((await sandbox.run_code("x")).text)


async def main():
    async with AsyncClient() as client:
        for name in re.findall(r"^== (\w+)", Path(os.environ["SCENARIOS"]).read_text(), re.M):
            print("==", name, flush=True)
            try:
                await globals()[name](client)
            except Exception:
                print(traceback.format_exc())


if inspect.iscoroutine(running := main()):
    asyncio.run(running)
