"""The hooks for modules that take long to import anyway. See imports.py."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from generators import RESTORES, Generator, after_each, kept, wrap
    from imports import hooks

    replace_openssl_generator: Callable[[bytes], bool]

NUMPY_SLOT = 6


def find_numpy_spare(instance: "Any", state: int) -> int:
    """A RandomState has five words that begin with the state's address, a pointer to those, and then the flag."""
    import ctypes  # NumPy has loaded it.

    words = (ctypes.c_uint64 * (type(instance).__basicsize__ // 8)).from_address(id(instance))
    for i in range(len(words) - 6):
        start = id(instance) + 8 * i
        if words[i] == state and words[i + 5] == start:
            return start + 8 * 6
    return 0


def numpy_fingerprint(state: "Any") -> int:
    key = state["state"].get("key") if isinstance(state, dict) else state[1]
    return 0 if key is None else hash(key.tobytes())


def hook_numpy(random: "Any") -> None:
    instance = random.mtrand._rand
    bits = instance._bit_generator
    if type(bits).__name__ != "MT19937":
        return
    kept.extend([instance, bits])
    state = bits.ctypes.state_address
    Generator(NUMPY_SLOT, state, find_numpy_spare(instance, state), numpy_fingerprint).attach(random, "get_state", "set_state")


def hook_ssl(ssl: "Any") -> None:
    extension = ssl._ssl
    if replace_openssl_generator(os.fsencode(getattr(extension, "__file__", ""))):  # noqa: F821
        return
    # This Python has OpenSSL built in, and hides its functions.
    reseeding = after_each(RESTORES, lambda: extension.RAND_add(os.urandom(48), 48))
    wrap(ssl, "RAND_bytes", reseeding)
    for name in ("wrap_socket", "wrap_bio"):
        wrap(ssl.SSLContext, name, reseeding)
    for connection in (ssl.SSLSocket, ssl.SSLObject):
        wrap(connection, "do_handshake", reseeding)


def hook_cryptography(bindings: "Any") -> None:
    if replace_openssl_generator(os.fsencode(bindings.__file__)):  # noqa: F821
        return
    # Its wheels have an OpenSSL of their own. They make keys in a module for each algorithm.
    library = bindings._openssl.lib
    reseeding = after_each(RESTORES, lambda: library.RAND_add(os.urandom(48), 48, 48))
    for algorithm in vars(bindings.openssl).values():
        if isinstance(algorithm, type(sys)):
            for name in [name for name in vars(algorithm) if name.startswith("generate_")]:
                wrap(algorithm, name, reseeding)


hooks["numpy.random"] = hook_numpy
hooks["ssl"] = hook_ssl
hooks["cryptography.hazmat.bindings._rust"] = hook_cryptography
hooks["cryptography.hazmat.bindings._openssl"] = hook_cryptography
