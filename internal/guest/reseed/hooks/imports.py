"""Runs as each Python starts, and hooks each module that has a generator once the program has imported it.

Each process compiles the hooks itself, so generators.py and libraries.py are loaded only when they are needed.
All three files run in one namespace, which reseed.c fills, and must work from Python 3.6 on.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    load_generators: Callable[[], None]
    load_libraries: Callable[[], None]

WATCHED = ("random", "tempfile", "numpy.random", "ssl", "cryptography.hazmat.bindings._rust", "cryptography.hazmat.bindings._openssl")
PathFinder = sys.modules["_frozen_importlib_external"].PathFinder
hooks: "dict[str, Callable[[Any], None]]" = {}


def imported(name: str, module: "Any") -> None:
    try:
        if not hooks:
            load_generators()  # noqa: F821
        if name not in hooks:
            load_libraries()  # noqa: F821
        hooks[name](module)
    except Exception:  # It may be a program's own module of that name.
        pass


class Watcher:
    """Finds what the next finder would, and learns when that has been run."""

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in WATCHED:
            return None
        spec = PathFinder.find_spec(name, path, target)
        loader: Any = getattr(spec, "loader", None)
        if getattr(loader, "name", None) != name:  # Only a loader of this one module can be changed.
            return spec

        def exec_module(module: "Any") -> None:
            del loader.exec_module
            loader.exec_module(module)
            imported(name, module)

        loader.exec_module = exec_module
        return spec

    def invalidate_caches(self) -> None:
        pass


sys.builtin_module_names = tuple(name for name in sys.builtin_module_names if name != "sitecustomize")
sys.meta_path.insert(sys.meta_path.index(PathFinder), Watcher())
for name in WATCHED:
    if name in sys.modules:  # A .pth file has imported it.
        imported(name, sys.modules[name])
