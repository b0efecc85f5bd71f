"""The Python SDK behind redirects, through an outage, and in forked processes. The argument names the part."""

import asyncio
import multiprocessing
import os
import stat
import sys
from functools import partial
from pathlib import Path

import httpx
import ramet

PROXY, MOVED = os.environ.get("PROXY"), os.environ.get("MOVED")


def refusal(kind, call):
    try:
        call()
    except kind as error:
        return error
    raise AssertionError(f"there was no {kind.__name__}")


def redirects():
    for status in (301, 302, 303, 307, 308):
        for http in (None, httpx.Client(follow_redirects=True)):
            with ramet.Client(f"{PROXY}/{status}", http=http) as client:
                sandbox = client.sandbox("box")
                upload = partial(sandbox.files.write, "f", iter([b"x"]))
                calls = [client.health, sandbox.delete, upload, partial(sandbox.run, "true"), partial(sandbox.dial, 80)]
                for call in calls:
                    error = refusal(ramet.InvalidArgumentError, call)
                    assert f"redirects to {MOVED}," in str(error) and error.status == status, error


def outage():
    with ramet.Client(f"{PROXY}/python") as client, client.groups.hold():
        client.health()

    async def hold():
        async with ramet.AsyncClient(f"{PROXY}/python-async") as client, client.groups.hold():
            await client.health()

    asyncio.run(hold())


shared = {}


def echo(n):
    """Small requests and uploads take different ways."""
    sandbox = shared["sandbox"]
    for turn in range(3):
        assert sandbox.files.write(f"{n}-{turn}", "x").path.endswith(f"/{n}-{turn}")
        assert sandbox.run(f"echo {n} {turn}").stdout == f"{n} {turn}\n"
    return n


def echo_async(n):
    async def work():
        sandbox = shared["sandbox"]
        await sandbox.files.write(str(n), "x")
        return int((await sandbox.run(f"echo {n}")).stdout)

    return asyncio.run(work())


def in_workers(work):
    with multiprocessing.get_context("fork").Pool(4, maxtasksperchild=1) as pool:
        assert pool.map_async(work, range(4), chunksize=1).get(60 * int(os.environ.get("RAMET_TEST_SLOWDOWN", 1))) == [0, 1, 2, 3]


def forks():
    with ramet.Sandbox.create() as sandbox:
        for shared["sandbox"] in (sandbox, ramet.Client(http=httpx.Client()).sandbox(sandbox.id)):
            echo(9)
            in_workers(echo)
            echo(9)

        async def parent():
            async with ramet.AsyncClient() as client:
                shared["sandbox"] = own = client.sandbox(sandbox.id)
                for _ in range(2):
                    await own.files.write("parent", "x")
                    assert (await own.run("echo parent")).stdout == "parent\n"
                    in_workers(echo_async)

        asyncio.run(parent())


def data():
    with ramet.Sandbox.create() as sandbox:
        process = sandbox.start("cat", stdin_open=True)
        process.write("written, ")
        sandbox.process(process.id).feed("and then fed")
        assert process.output().result().stdout == "written, and then fed"

        sandbox.files.write("new", "first", exclusive=True)
        refusal(ramet.ConflictError, lambda: sandbox.files.write("new", "second", exclusive=True))

        os.umask(0o022)
        Path("export").write_text("an older one")
        with ramet.Client() as client:
            snapshot = sandbox.snapshot()
            client.snapshots.export(snapshot.id, without_image=True).save("export")
            client.snapshots.delete(snapshot.id)
        sandbox.files.read_tar(".").save("home.tar")
        sandbox.files.stream("new").save("shown", mode=0o644)
        assert {name: stat.S_IMODE(os.stat(name).st_mode) for name in os.listdir()} == {"export": 0o600, "home.tar": 0o600, "shown": 0o644}

        sandbox.run("head -c 4M /dev/zero >large")
        with ramet.Client(PROXY) as cutting:
            refusal(ramet.APIConnectionError, lambda: cutting.sandbox(sandbox.id).files.stream("large").save("shown"))
        assert (Path("shown").read_text(), len(os.listdir())) == ("first", 3)


globals()[sys.argv[1]]()
print("passed")
