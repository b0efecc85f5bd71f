"""Names Python's global generators in the notice, so that the agent reseeds them and a draw costs nothing more. See imports.py."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from imports import hooks

    notice: memoryview

# These are indexes into the notice, by the size of its field.
counts, RESTORES, RESEEDS = notice.cast("I"), 2, 3  # noqa: F821
addresses, PYTHON_SLOT = notice.cast("Q"), 4  # noqa: F821
STATE_BYTES = 624 * 4
# The agent may write to these for as long as the process lives.
kept: "list[Any]" = []


def wrap(owner: "Any", name: str, around: "Callable[..., Any]") -> None:
    """Replaces a function by a call of around, which gets that function first."""
    original = getattr(owner, name)

    def wrapper(*args: "Any", **options: "Any") -> "Any":
        return around(original, *args, **options)

    # With these it is also pickled by its public name.
    wrapper.__name__, wrapper.__doc__ = name, original.__doc__
    wrapper.__module__ = getattr(owner, "__module__", owner.__name__)
    wrapper.__qualname__ = original.__qualname__ if isinstance(owner, type) else name
    vars(wrapper)["__wrapped__"] = original
    if hasattr(original, "__self__"):
        vars(wrapper)["__self__"] = original.__self__
    setattr(owner, name, wrapper)


def after_each(count: int, act: "Callable[[], None]") -> "Callable[..., Any]":
    """Returns something for wrap, which first acts if one of the notice's counts has risen."""
    seen = 0

    def around(original: "Callable[..., Any]", *args: "Any", **options: "Any") -> "Any":
        nonlocal seen
        now = counts[count]
        if now != seen:
            act()
            seen = now
        return original(*args, **options)

    return around


class Generator:
    """One that is in the notice unless the program has chosen its seed or its state."""

    def __init__(self, slot: int, state: int, has_spare: int, fingerprint: "Callable[[Any], int]") -> None:
        self.slot, self.state, self.fingerprint = slot, state, fingerprint
        # Libraries save the state, seed, draw and put the state back. That is no choice of a state.
        self.unchosen: list[int] = []
        addresses[slot] = 0
        addresses[slot + 1] = has_spare

    def is_offered(self) -> bool:
        return addresses[self.slot] != 0

    def offer(self) -> None:
        addresses[self.slot] = self.state

    def withdraw(self) -> None:
        addresses[self.slot] = 0

    def seed_afresh(self, seed: "Callable[[], None]") -> None:
        self.offer()
        before = None
        while before != counts[RESEEDS]:  # A copy that was made meanwhile has its parent's seed.
            before = counts[RESEEDS]
            seed()

    def seed(self, original: "Callable[..., None]", *args: "Any", **options: "Any") -> None:
        value = args[0] if args else options.get("a", options.get("seed"))
        if value is None:
            self.seed_afresh(lambda: original(*args, **options))
            return
        self.withdraw()
        original(*args, **options)

    def get_state(self, original: "Callable[..., Any]", *args: "Any", **options: "Any") -> "Any":
        state = original(*args, **options)
        if self.is_offered():
            self.unchosen = self.unchosen[-15:] + [self.fingerprint(state)]
        return state

    def set_state(self, original: "Callable[..., None]", *args: "Any", **options: "Any") -> None:
        self.withdraw()
        original(*args, **options)
        if self.fingerprint(self.read_state()) in self.unchosen:
            self.offer()

    def attach(self, module: "Any", getter: str, setter: str) -> None:
        self.offer()
        if counts[RESEEDS]:  # A copy may have been made during the import.
            self.seed_afresh(module.seed)
        self.read_state = getattr(module, getter)
        wrap(module, "seed", self.seed)
        wrap(module, getter, self.get_state)
        wrap(module, setter, self.set_state)


def hook_random(random: "Any") -> None:
    # Such an object has a header, an index of 4 bytes and the state.
    offset = object.__basicsize__ + 4
    if not 0 <= sys.modules["_random"].Random.__basicsize__ - offset - STATE_BYTES < 8:
        return
    instance = random._inst
    kept.append(instance)
    generator = Generator(PYTHON_SLOT, id(instance) + offset, 0, lambda state: hash(state[1]))
    generator.attach(random, "getstate", "setstate")

    def drop_spare() -> None:
        if generator.is_offered():
            instance.gauss_next = None

    wrap(random, "gauss", after_each(RESEEDS, drop_spare))
    os.register_at_fork(after_in_child=generator.offer)  # The module seeds itself afresh there.


def hook_tempfile(tempfile: "Any") -> None:
    def forget_generator() -> None:
        tempfile._name_sequence = None

    wrap(tempfile, "_get_candidate_names", after_each(RESEEDS, forget_generator))


hooks["random"] = hook_random
hooks["tempfile"] = hook_tempfile
