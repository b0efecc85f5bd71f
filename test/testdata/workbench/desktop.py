import os
import struct
from pathlib import Path

import ramet


def until(sandbox, line):
    result = sandbox.run(f"until {line}; do sleep 0.2; done", timeout=90)
    if not result.ok:
        Path(os.environ.get("SCREENSHOTS", "."), "failure.png").write_bytes(sandbox.desktop.screenshot())
        raise AssertionError(line)
    return result.stdout


def refused(kind, words, call):
    try:
        call()
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError(words)


with ramet.Sandbox.create("desktop", ttl=900) as parent:
    desktop = parent.desktop
    empty = desktop.screenshot()
    assert struct.unpack(">II", empty[16:24]) == desktop.size() == (1280, 800)
    parent.start(["python3", "-c", Path(__file__).with_name("form.py").read_text()])
    until(parent, "curl -s localhost:8000")
    desktop.open("http://localhost:8000")
    until(parent, "xdotool search --name '^empty - '")
    until(parent, "ramet-desktop click 600 300 left 1; ramet-desktop type x; sleep 0.5; xdotool search --name '^x+ - '")  # It takes input a little later.
    desktop.press("ctrl+A", "backspace")
    desktop.type("-Dear $(you), ")
    until(parent, "xdotool search --name '^-Dear ..you., ? - '")
    assert desktop.screenshot() != empty
    if "SCREENSHOTS" in os.environ:
        Path(os.environ["SCREENSHOTS"], "desktop.png").write_bytes(desktop.screenshot())

    with parent.fork(2) as (first, second):
        first.desktop.type("one")
        first.desktop.press("+", "Enter")
        second.desktop.type("two")
        second.desktop.click(600, 650)
        sent = [until(child, "grep . sent") for child in (first, second)]
        assert sent == ["text=-Dear+%24%28you%29%2C+one%2B\n", "text=-Dear+%24%28you%29%2C+two\n"], sent
    assert not parent.run("test -e sent").ok

    desktop.scroll(5, 300, "up")
    desktop.drag(10, 300, 200, 310)
    assert parent.run("xdotool getmouselocation").stdout.startswith("x:200 y:310")
    for words, call in {
        "no key 'Entr'": lambda: desktop.press("a", "Entr"),
        "no key": lambda: desktop.press(""),
        "1280 by 800": lambda: desktop.click(1280, 0),
        "not on the screen": lambda: desktop.move("a[$(id)]", -1),
        "button": lambda: desktop.click(1, 1, button="$(id)"),
        "count": lambda: desktop.scroll(1, 1, notches=0),
    }.items():
        refused(ramet.InvalidArgumentError, words, call)

    parent.pause(files_only=True)
    for call in desktop.screenshot, desktop.link, lambda: desktop.type("a"), lambda: desktop.click(1, 1):
        refused(ramet.ConflictError, "is not running; start it", call)
    parent.run("ramet-desktop start 800x600", check=True)
    assert desktop.size() == (800, 600)

with ramet.Sandbox.create() as plain:
    refused(ramet.ConflictError, "has no desktop", plain.desktop.screenshot)
print("passed")
