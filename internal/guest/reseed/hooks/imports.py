"""Runs as each Python starts, and so is short. It calls on generators.py once a module with a generator has been imported.

Both files run in one namespace, which reseed.c fills, and must work from Python 3.6 on.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    load_generators: Callable[[None], None]

WATCHED = ("random", "numpy.random", "ssl", "cryptography.hazmat.bindings._rust", "cryptography.hazmat.bindings._openssl")
hooks: "dict[str, Callable[[Any], None]]" = {}


def imported(name: str, module: "Any") -> None:
    try:
        if not hooks:
            load_generators(None)  # noqa: F821
        hooks[name](module)
    except Exception:  # It may be a program's own module of that name.
        pass


class Watcher:
    """Finds what the other finders would, and learns when that has been run."""

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in WATCHED:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                break
        else:
            return None
        loader: Any = spec.loader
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
sys.meta_path.insert(0, Watcher())
for name in WATCHED:
    if name in sys.modules:  # A .pth file has imported it.
        imported(name, sys.modules[name])
