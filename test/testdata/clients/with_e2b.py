"""Drives E2B's Python clients: the asynchronous ones if the argument says so."""

import asyncio
import contextlib
import inspect
import os
import pathlib
import sys

import e2b
import e2b_code_interpreter

MODE = sys.argv[1]
PREFIX = {"sync": "", "async": "Async"}[MODE]
Sandbox, Template, Volume, Secret = (getattr(e2b, PREFIX + name) for name in ("Sandbox", "Template", "Volume", "Secret"))


async def do(value):
    return await value if inspect.isawaitable(value) else value


async def out(sandbox, line, **options):
    return (await do(sandbox.commands.run(line, **options))).stdout.strip()


@contextlib.contextmanager
def raises(kind, words=""):
    try:
        yield
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no {kind}")


async def inside(s):
    assert await out(s, "echo $A $USER; python3 -c 'print(\"€\" * 100000)' | wc -c") == "1 user\n300001"
    assert await out(s, "python3 -c 'print(\"€\" * 100000)'") == "€" * 100000
    counter = await do(s.commands.run("wc -c", background=True, stdin=True))
    await do(s.commands.send_stdin(counter.pid, "four"))
    await do(s.commands.close_stdin(counter.pid))
    assert (await do(counter.wait())).stdout == "4\n"
    await do(s.files.write("d/bytes", bytes(range(256))))
    assert await do(s.files.read("d/bytes", format="bytes")) == bytes(range(256))
    assert [(entry.name, entry.size, entry.owner) for entry in await do(s.files.list("d"))] == [("bytes", 256, "user")]
    if MODE == "sync":  # This one polls, and so its watch outlasts a pause.
        left = [s.files.watch_dir("d") for _ in range(64)]
        watch = s.files.watch_dir("d")
        with raises(Exception, "polled last"):
            left[0].get_new_events()
        s.pause()
        s.connect().files.remove("d/bytes")
        while not (events := watch.get_new_events()):
            pass
        watch.stop()
    else:
        queue = asyncio.Queue()
        watch = await s.files.watch_dir("d", queue.put_nowait)
        await s.files.remove("d/bytes")
        events = [await queue.get()]
        await watch.stop()
    assert [(event.type.value, event.name) for event in events] == [("remove", "bytes")]


async def control(s):
    (child,) = await do(s.fork())
    await do(child.pause())
    pages = Sandbox.list(e2b.SandboxQuery(metadata={"mode": MODE}, state=[e2b.SandboxState.PAUSED]))
    assert [one.sandbox_id for one in await do(pages.next_items())] == [child.sandbox_id]
    assert (await do(s.get_info())).template_id == "base" and (await do(s.get_metrics()))[0].cpu_count == 2
    snapshot = await do(child.create_snapshot())
    assert await do(child.kill()) and await do(Sandbox.delete_snapshot(snapshot.snapshot_id))

    volume = await do(Volume.create(MODE))
    await do(volume.write_file("/f", "kept"))
    assert (await do(volume.update_metadata("/f", mode=0o600))).mode == 0o600 and await do(volume.read_file("/f")) == "kept"
    assert await do(Volume.destroy(volume.volume_id))
    assert (await do(Secret.create(MODE, "value", metadata={"a": "b"}))).metadata == {"a": "b"}
    assert await do(Secret.destroy(MODE))

    pathlib.Path("note").write_text(MODE)
    await do(Template.build(Template().from_image(os.environ["PUBLIC_IMAGE"]), MODE + ":under"))
    await do(Template.build(Template(file_context_path=".").from_template(MODE + ":under").copy("note", "/srv/").run_cmd("cat /srv/note >copy"), MODE))
    built = await do(Sandbox.create(MODE))
    await do(built.files.write("copy", "root's", user="root"))
    assert [await out(built, "cat copy", user=user) for user in ("user", "root")] == [MODE, "root's"] and await do(built.kill())


async def errors(s):
    with raises(e2b.SandboxNotFoundException):
        await do(Sandbox.connect("sb00" + "0" * 20))
    with raises(e2b.FileNotFoundException):
        await do(s.files.get_info("nothing"))
    with raises(e2b.TimeoutException):
        await out(s, "sleep 100", timeout=0.5)
    with raises(e2b.AuthenticationException):
        await do(Sandbox.create(api_key="e2b_00"))
    with raises(e2b.RateLimitException, "quota"):
        await do(Sandbox.create(api_key=os.environ["FULL_PROJECT_KEY"]))
    with raises(e2b.SandboxException, "httpsPorts"):
        await do(Sandbox.create(network={"https_ports": [8443]}))
    small = await do(Sandbox.connect(os.environ["SMALL_SANDBOX"]))
    with raises(e2b.NotEnoughSpaceException):
        await do(small.files.write("large", b"x" * (20 << 20)))
    await do(s.kill())
    with raises(e2b.TimeoutException):
        await out(s, "true")


async def interpreter():
    s = await do(getattr(e2b_code_interpreter, PREFIX + "Sandbox").create())
    await do(s.run_code("n = 5"))
    with raises(e2b.TimeoutException):
        await do(s.run_code("while True: pass", timeout=0.5))
    done = await do(s.run_code("print('hi'); {'n': n}"))
    assert (done.logs.stdout, done.results[0].json, done.execution_count) == (["hi\n"], {"n": 5}, 3), done
    context = await do(s.create_code_context(language="bash"))
    assert context.id in [one.id for one in await do(s.list_code_contexts())]
    await do(s.kill())


async def main():
    s = await do(Sandbox.create(envs={"A": "1"}, metadata={"mode": MODE}))
    for part in (inside, control, errors):
        await part(s)
    await interpreter()
    print("passed")


asyncio.run(main())
