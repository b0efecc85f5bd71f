"""What a model is told of the tools, and how their answers are kept small."""

from __future__ import annotations

import base64
import struct
from dataclasses import dataclass, field
from typing import Any

from .errors import _invalid

MAX_TEXT = 20_000
MAX_IMAGES = 10
MAX_IMAGE_BYTES = 3 << 20
MAX_IMAGE_SIDE = 8000
MAX_CELL_OUTPUT = 16 << 20
DEFAULT_TIMEOUT = 120


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, Any]
    """A JSON Schema."""

    def checked(self, arguments: object) -> dict[str, Any]:
        if not isinstance(arguments, dict):
            raise _invalid("arguments", "must be a JSON object")
        given = {name: value for name, value in arguments.items() if value is not None}
        for name in set(self.parameters["required"]) - given.keys():
            raise _invalid(name, "is required")
        for name, value in given.items():
            if not (schema := self.parameters["properties"].get(name)):
                raise _invalid(name, f"is not an argument of {self.name}")
            if schema["type"] == "string" and not isinstance(value, str):
                raise _invalid(name, "must be a string")
            if schema["type"] == "integer" and not (type(value) is int and value >= schema["minimum"]):
                raise _invalid(name, f"must be a whole number from {schema['minimum']} up")
        return given


def _tool(name: str, description: str, required: list[str], **properties: str | dict[str, Any]) -> Tool:
    schemas = {name: {"type": "string", "description": each} if isinstance(each, str) else each for name, each in properties.items()}
    return Tool(name, description, {"type": "object", "properties": schemas, "required": required, "additionalProperties": False})


_TIMEOUT = {"type": "integer", "minimum": 1, "description": f"When to stop it. Default: {DEFAULT_TIMEOUT}."}
_PATH = "Absolute, or from the home directory."

TOOLS = (
    _tool(
        "run_command",
        "Run a bash command in a Linux sandbox, and return its output and exit code. Files persist between calls, but each call is a new shell "
        "with no input, so cd and export do not. Start a server or a long job in the background, as in `server >/tmp/server.log 2>&1 &`.",
        ["command"],
        command="A line or a script for bash.",
        cwd="The working directory. Default: the home directory.",
        timeout_seconds=_TIMEOUT,
    ),
    _tool(
        "run_code",
        "Run code in the sandbox's interpreter, like a notebook's cell: variables and imports persist between calls. "
        "Returns what it prints and the value of its last expression. Matplotlib figures and Pillow images come back as images.",
        ["code"],
        code="The code to run.",
        language="python (the default), javascript, typescript or bash.",
        timeout_seconds=_TIMEOUT,
    ),
    _tool(
        "read_file",
        "Read a text file or a PNG image in the sandbox.",
        ["path"],
        path=_PATH,
        offset={"type": "integer", "minimum": 0, "description": "The byte to begin at."},
    ),
    _tool("write_file", "Make or replace a text file in the sandbox, with its parent directories.", ["path", "content"], path=_PATH, content="The whole text."),
    _tool("list_files", "List a directory in the sandbox.", [], path="Default: the home directory."),
)


@dataclass
class ToolOutput:
    text: str
    images: list[bytes] = field(default_factory=list)
    """PNG."""
    is_error: bool = False

    @property
    def images_in_base64(self) -> list[str]:
        return [base64.b64encode(image).decode() for image in self.images]


def can_be_shown(png: bytes) -> bool:
    """An image that a model's API refuses would fail every later turn too."""
    if not (png.startswith(b"\x89PNG\r\n\x1a\n") and png.endswith(b"IEND\xaeB`\x82") and 24 <= len(png) <= MAX_IMAGE_BYTES):
        return False
    return all(0 < side <= MAX_IMAGE_SIDE for side in struct.unpack(">II", png[16:24]))


class Clip:
    """Keeps both ends of a text of any length."""

    def __init__(self) -> None:
        self._head = self._tail = ""
        self.length = 0

    def add(self, text: str) -> None:
        room = MAX_TEXT // 2 - len(self._head)
        self._head += text[:room]
        self._tail = (self._tail + text[room:])[-MAX_TEXT // 2 :]
        self.length += len(text)

    def add_line(self, text: str) -> None:
        self.add(("" if (self._tail or self._head or "\n").endswith("\n") else "\n") + text + "\n")

    def with_notes(self, *notes: str | None) -> str:
        cut = self.length - len(self._head) - len(self._tail)
        gap = f"\n[{cut} characters are left out here. To get all, send the output to a file, and use read_file or grep.]\n" if cut else ""
        lines = [(self._head + gap + self._tail).removesuffix("\n"), *(f"[{note}]" for note in notes if note)]
        return "\n".join(filter(None, lines)) or "[no output]"
