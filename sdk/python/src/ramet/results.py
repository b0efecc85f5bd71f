"""What commands and cells give. One that fails is not an error."""

from __future__ import annotations

import base64
import html
from dataclasses import dataclass, field
from typing import Any, Literal

from ._wire import Seconds
from .errors import CommandError

Stream = Literal["stdout", "stderr"]


@dataclass(kw_only=True)
class Exit:
    """The end of a command."""

    outcome: Literal["exited", "signaled", "timeout", "out_of_memory", "sandbox_lost", "image_unavailable"]
    exit_code: int
    """128 plus its number for a signal, and -1 if the sandbox was lost."""
    signal: str | None = None
    detail: str | None = None
    """Which limit was reached, or why the sandbox was lost."""
    duration: Seconds

    @property
    def ok(self) -> bool:
        return self.outcome == "exited" and self.exit_code == 0


@dataclass(kw_only=True)
class Result(Exit):
    """A finished command with all of its output. In the text, bytes that are not UTF-8 become U+FFFD."""

    stdout: str
    stderr: str
    stdout_bytes: bytes = field(repr=False)
    stderr_bytes: bytes = field(repr=False)

    def check(self) -> Result:
        """Raises CommandError unless it has exited with 0."""
        if self.ok:
            return self
        how = f"exited with {self.exit_code}" if self.outcome == "exited" else f"ended with the outcome {self.outcome}"
        error = CommandError(": ".join(filter(None, [f"the command {how}", self.detail, self.stderr[-2000:].strip()])))
        error.result = self
        raise error


@dataclass(kw_only=True)
class Grade(Exit):
    """A command's result, with the first 1,000 of the work's changes that were taken, and were not."""

    stdout: str
    stderr: str
    truncated: bool
    applied: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    applied_count: int
    ignored_count: int
    ignored_hooks: list[str] = field(default_factory=list)
    """Those of the ignored that hook an interpreter or a test runner. To take one, name it in `paths`."""
    setup_failed: bool = False
    """The result is the setup's, and the command has not run."""


@dataclass
class Chunk:
    stream: Stream
    offset: int
    """Where `data` lies in its stream."""
    data: bytes
    text: str
    """The characters that `data` completes."""


@dataclass
class CellError:
    name: str
    value: str
    traceback: str


@dataclass
class DataFrame:
    """Up to the first 1,000 rows. NaN and infinity are None."""

    columns: list[Any]
    index: list[Any]
    rows: list[list[Any]]
    total_rows: int


_SHOWN_ROWS = 60


@dataclass(repr=False)
class CellResult:
    """One value that a cell has shown."""

    data: dict[str, Any] = field(default_factory=dict)
    """By media type. The sandbox made these, so trust none of them."""
    main: bool = False
    """It is the value of the last expression."""
    truncated: bool = False

    @property
    def text(self) -> str:
        return self._string("text/plain") or ""

    @property
    def html(self) -> str | None:
        return self._string("text/html")

    @property
    def png(self) -> bytes | None:
        """Set for a figure or an image."""
        try:
            return base64.b64decode(self._string("image/png") or "") or None
        except ValueError:
            return None

    @property
    def data_frame(self) -> DataFrame | None:
        match self.data.get("application/vnd.ramet.dataframe+json"):
            case {"columns": list(columns), "index": list(index), "data": list(rows), "total_rows": int(total)} if all(isinstance(row, list) for row in rows):
                return DataFrame(columns, index, rows, total)
        return None

    def __repr__(self) -> str:
        return f"CellResult({self.text!r}, types={list(self.data)})"

    def _string(self, media_type: str) -> str | None:
        value = self.data.get(media_type)
        return value if isinstance(value, str) else None

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        """A notebook gets only text, pixels and a table of our making, since the sandbox's HTML would run with the notebook's rights."""
        if png := self.png:
            return {"text/plain": self.text, "image/png": base64.b64encode(png).decode()}
        return {"text/plain": self.text, "text/html": self._safe_html()}

    def _safe_html(self) -> str:
        if png := self.png:
            return f'<img src="data:image/png;base64,{base64.b64encode(png).decode()}">'
        if not (frame := self.data_frame):
            return _pre(self.text)
        head = _cells("th", ["", *frame.columns])
        body = "".join(f"<tr>{_cells('th', [label])}{_cells('td', row)}</tr>" for label, row in zip(frame.index, frame.rows[:_SHOWN_ROWS], strict=False))
        more = f"<p>The first {_SHOWN_ROWS} of {frame.total_rows} rows</p>" if frame.total_rows > _SHOWN_ROWS else ""
        return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{more}"


@dataclass
class CellEvent:
    """One of its other fields is set, as `type` says."""

    type: Literal["stdout", "stderr", "result", "error"]
    text: str = ""
    result: CellResult | None = None
    error: CellError | None = None


@dataclass(kw_only=True)
class Execution:
    """A cell's outcome and all that it has shown."""

    outcome: Literal["ok", "error", "timeout", "interpreter_died", "out_of_memory", "sandbox_lost", "image_unavailable"]
    detail: str | None = None
    context: str
    duration: Seconds
    stdout: str = ""
    stderr: str = ""
    results: list[CellResult] = field(default_factory=list)
    error: CellError | None = None
    truncated: bool = False
    """Something was too large, or was missed while the server was away."""

    @property
    def ok(self) -> bool:
        return self.outcome == "ok"

    @property
    def text(self) -> str | None:
        """The value of the last expression, if it had one."""
        return next((result.text for result in self.results if result.main), None)

    @property
    def figures(self) -> list[bytes]:
        """Its figures and images, as PNG."""
        return [png for result in self.results if (png := result.png)]

    def _repr_html_(self) -> str:
        shown = "".join(result._safe_html() for result in self.results)
        return _pre(self.stdout) + _pre(self.stderr) + shown + _pre(self.error.traceback if self.error else self.detail or "")


def _pre(text: str) -> str:
    return text and f"<pre>{html.escape(text)}</pre>"


def _cells(tag: str, values: list[Any]) -> str:
    return "".join(f"<{tag}>{html.escape(str(value))}</{tag}>" for value in values)
