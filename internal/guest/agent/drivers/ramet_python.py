"""Runs cells of Python: in IPython where that is installed, and otherwise by itself.

The protocol is in kernel.go.
"""

import ast
import base64
import builtins
import contextlib
import gc
import importlib.util
import io
import json
import linecache
import os
import signal
import site
import sys
import threading
import traceback
import types
from collections.abc import Callable
from typing import Any

EVENTS, REQUESTS, INTERRUPTS = 3, 4, 5
LARGEST_RESULT = 8 << 20
MOST_ROWS = 1000
DATA_FRAME = "application/vnd.ramet.dataframe+json"
REPR_METHODS = {
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "image/svg+xml": "_repr_svg_",
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "application/json": "_repr_json_",
}

PID = os.getpid()
writing = threading.RLock()
interruptible = False
put_off: int | None = None
failed = False
for_e2b = False


def write(data: bytes) -> None:
    """An interrupt in here would leave half a line, so it is put off."""
    global put_off
    if os.getpid() != PID:
        return
    on_main = threading.current_thread() is threading.main_thread()
    with writing:
        if on_main:
            put_off = 0
        try:
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(AttributeError, OSError, ValueError):  # The code may have closed or replaced it.
                    stream.flush()
            while data:
                data = data[os.write(EVENTS, data) :]
        finally:
            if on_main:
                missed, put_off = put_off, None
    if on_main and missed:
        interrupt()


def encode(value: Any) -> str:
    if isinstance(value, bytes):
        value = base64.b64encode(value).decode()
    try:
        return json.dumps(value, allow_nan=False, default=str)
    except ValueError:  # JSON has no NaN.
        return json.dumps(json.loads(json.dumps(value, default=str), parse_constant=lambda _: None))


def publish(formats: dict[str, Any], main: bool = False) -> None:
    text = str(formats.pop("text/plain", ""))
    parts = ['"text/plain":' + encode(text[: LARGEST_RESULT // 12])]
    truncated, room = len(text) > LARGEST_RESULT // 12, LARGEST_RESULT - len(parts[0])
    for name, value in formats.items():
        part = f"{json.dumps(name)}:{encode(value)}"
        if len(part) > room:
            truncated = True
        else:
            parts.append(part)
            room -= len(part)
    flags = json.dumps({"main": main, "truncated": truncated})[1:-1]
    write(f'{{"type":"result","result":{{{flags},"data":{{{",".join(parts)}}}}}}}\n'.encode())


def table_of(value: Any) -> dict[str, Any]:
    pandas = sys.modules.get("pandas")
    if for_e2b or pandas is None or not isinstance(value, pandas.DataFrame):
        return {}
    try:
        table = json.loads(value.head(MOST_ROWS).to_json(orient="split", date_format="iso", default_handler=str))
    except (ValueError, OverflowError, TypeError):
        return {}  # Its text and HTML are still there.
    return {DATA_FRAME: {**table, "total_rows": len(value)}}


def e2b_forms(value: Any) -> dict[str, Any]:
    def is_a(module: str, name: str) -> bool:
        return isinstance(value, getattr(sys.modules.get(module), name, ()))

    def plain(data: Any) -> Any:
        return json.loads(json.dumps(data, default=lambda item: item.isoformat() if hasattr(item, "isoformat") else item.tolist()))

    with contextlib.suppress(Exception):  # Its other forms are still there.
        if for_e2b and isinstance(value, (list, dict)):
            return {"application/json": plain(value)}
        if for_e2b and is_a("pandas", "DataFrame"):
            columns = (column.to_json(orient="values", date_format="iso", double_precision=15, default_handler=str) for _, column in value.items())
            return {"e2b/data": dict(zip(map(str, value.columns), map(json.loads, columns), strict=True))}
        if for_e2b and is_a("matplotlib.figure", "Figure"):
            return {"e2b/chart": plain(importlib.import_module("e2b_charts").chart_figure_to_dict(value)) or None}
    return {}


def show_saved_images() -> None:
    """E2B's interpreter shows each image that is saved to a path."""
    image = getattr(sys.modules.get("PIL.Image"), "Image", None)
    if image is None or image.save.__name__ != "save":
        return
    save = image.save

    def save_and_show(self: Any, to: Any, *args: Any, **options: Any) -> None:
        save(self, to, *args, **options)
        if for_e2b and isinstance(to, str):
            vars(builtins)["display"](self)

    image.save = save_and_show


def report(error: BaseException | None) -> None:
    global failed
    if error is None:
        return
    failed = True
    summary = traceback.TracebackException.from_exception(error)
    ours = ("/IPython/core/", __file__, ast.__file__)
    summary.stack[:] = [frame for frame in summary.stack if not any(part in frame.filename for part in ours)]
    try:
        value = str(error)
    except Exception:
        value = "<unprintable>"
    details = {"name": type(error).__name__, "value": value[: 1 << 16], "traceback": "".join(summary.format())[-(1 << 18) :]}
    write(json.dumps({"type": "error", "error": details}).encode() + b"\n")


def plain_runner(module: types.ModuleType) -> Callable[[str], None]:
    def display(*values: Any, main: bool = False) -> None:
        for value in values:
            formats = {"text/plain": repr(value), **table_of(value), **e2b_forms(value)}
            for name, method in REPR_METHODS.items():
                if hasattr(type(value), method) and (shown := getattr(value, method)()) is not None:
                    formats[name] = shown[0] if isinstance(shown, tuple) else shown
            publish(formats, main)

    def show_figures() -> None:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            for number in pyplot.get_fignums():
                figure, image = pyplot.figure(number), io.BytesIO()
                pyplot.close(figure)
                figure.savefig(image, format="png", bbox_inches="tight")
                publish({"text/plain": repr(figure), "image/png": image.getvalue(), **e2b_forms(figure)})

    loops: list[Any] = []

    def evaluate(tree: Any, name: str, mode: str) -> Any:
        code = compile(tree, name, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        value = eval(code, vars(module))
        if not code.co_flags & 0x80:  # CO_COROUTINE
            return value
        if not loops:
            loops.append(importlib.import_module("asyncio").new_event_loop())
        return loops[0].run_until_complete(value)

    names: list[str] = []

    def run(source: str) -> None:
        names.append(name := f"<cell {len(names) + 1}>")
        linecache.cache[name] = (len(source), None, source.splitlines(True), name)
        tree = ast.parse(source, name)
        last = tree.body[-1] if tree.body else None
        if isinstance(last, ast.Expr):
            tree.body.pop()
        evaluate(tree, name, "exec")
        if isinstance(last, ast.Expr) and (value := evaluate(ast.Expression(last.value), name, "eval")) is not None:
            vars(module)["_"] = value
            display(value, main=True)
        show_figures()

    vars(builtins)["display"] = display
    sys.modules["__main__"] = module
    return run


def ipython_runner(module: types.ModuleType) -> Callable[[str], None]:
    from IPython.core.displayhook import DisplayHook
    from IPython.core.displaypub import DisplayPublisher
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    class Hook(DisplayHook):
        def compute_format_data(self, result: Any) -> Any:
            formats, metadata = super().compute_format_data(result)
            return formats and {**formats, **table_of(result)}, metadata

        def write_output_prompt(self) -> None:
            pass

        def write_format_data(self, formats: dict[str, Any], metadata: Any = None) -> None:
            publish(dict(formats), main=True)

    class Publisher(DisplayPublisher):
        def publish(self, data: dict[str, Any], *_: Any, **__: Any) -> None:
            publish(dict(data))

        def clear_output(self, wait: bool = False) -> None:
            pass

    class Shell(InteractiveShell):
        def showtraceback(self, exc_tuple: Any = None, *_: Any, **__: Any) -> None:
            report((exc_tuple or sys.exc_info())[1])

        def showsyntaxerror(self, *_: Any, **__: Any) -> None:
            report(sys.exc_info()[1])

        showindentationerror = showsyntaxerror

        def enable_gui(self, gui: Any = None) -> None:
            pass

    os.environ.setdefault("MPLBACKEND", "module://matplotlib_inline.backend_inline")
    os.environ.setdefault("PLOTLY_RENDERER", "plotly_mimetype")
    config = Config(HistoryManager={"enabled": False}, InteractiveShell={"cache_size": 10, "colors": "nocolor"})
    shell = Shell.instance(config=config, user_module=module, displayhook_class=Hook, display_pub_class=Publisher)
    shell.system = shell.system_raw
    usual_forms = shell.display_formatter.format

    def all_forms(value: Any, *args: Any, **options: Any) -> Any:
        formats, metadata = usual_forms(value, *args, **options)
        return formats and {**formats, **e2b_forms(value)}, metadata

    shell.display_formatter.format = all_forms

    def run(source: str) -> None:
        result = shell.run_cell(source, store_history=True)
        if not failed:
            report(result.error_before_exec or result.error_in_exec)

    return run


def reseed(seed: list[int]) -> None:
    """Goes round the wrappers of package reseed, which would take this for a seed that the program has chosen."""
    number = seed[0] << 32 | seed[1]
    for module, name, value in (("random", "seed", number), ("numpy.random", "seed", seed), ("torch", "manual_seed", number)):
        function = getattr(sys.modules.get(module), name, lambda _: None)
        getattr(function, "__wrapped__", function)(value)


def new_seed() -> list[int]:
    return [int.from_bytes(os.urandom(4), "little") for _ in range(2)]


def interrupt(*_: Any) -> None:
    global put_off
    if put_off is not None:
        put_off += 1
    elif interruptible:
        raise KeyboardInterrupt


def main() -> None:
    global interruptible, failed, for_e2b
    os.close(INTERRUPTS)
    for fd in (EVENTS, REQUESTS):
        os.set_inheritable(fd, False)
    sys.argv = [""]
    del sys.path[0]  # The working directory takes its place once no file there can stand in for one of IPython's.
    sys.modules["_ramet"] = sys.modules["__main__"]
    for stream in (sys.stdout, sys.stderr):
        assert isinstance(stream, io.TextIOWrapper)
        stream.reconfigure(line_buffering=True, errors="backslashreplace")
    run = (ipython_runner if importlib.util.find_spec("IPython") else plain_runner)(types.ModuleType("__main__"))
    installs = site.getusersitepackages()
    if installs not in sys.path:  # Python leaves it out until pip has made it.
        sys.path.insert(next((i for i, entry in enumerate(sys.path) if entry.endswith("-packages")), len(sys.path)), installs)
    sys.path.insert(0, "")
    signal.signal(signal.SIGURG, lambda *_: reseed(new_seed()))
    signal.signal(signal.SIGINT, interrupt)
    write(b"\0")
    for line in open(REQUESTS, "rb"):
        request, failed = json.loads(line), False
        if "preload" in request:
            exec(request["preload"], {})
            reseed(new_seed())
            gc.collect()
            gc.freeze()  # A collection would otherwise copy every page that sandboxes share.
            write(b"\0")
            continue
        os.environ.update(request.get("env") or {})
        replaced = {name: os.environ.get(name) for name in request["own_env"] or {}}
        os.environ.update(request["own_env"] or {})
        if for_e2b := request["e2b"]:
            show_saved_images()
        try:
            try:
                interruptible = True
                if request["seed"]:
                    reseed(request["seed"])
                if sys.path_importer_cache.get(installs, "") is None:  # It may exist by now.
                    del sys.path_importer_cache[installs]
                run(request["code"])
            finally:
                interruptible = False
        except BaseException as error:
            report(error)
        for name, value in replaced.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value
        if os.getpid() != PID:  # The cell forked.
            os._exit(int(failed))
        write(b"\1" if failed else b"\0")


main()
