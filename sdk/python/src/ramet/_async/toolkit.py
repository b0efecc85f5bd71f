from __future__ import annotations

import codecs
from typing import Any

from .._tooling import DEFAULT_TIMEOUT, MAX_CELL_OUTPUT, MAX_IMAGE_BYTES, MAX_IMAGES, MAX_TEXT, TOOLS, Clip, ToolOutput, can_be_shown
from ..errors import ConflictError, RametError, _invalid
from .sandbox import AsyncSandbox


class AsyncToolkit:
    """Carries out a model's calls of TOOLS in one sandbox."""

    def __init__(self, sandbox: AsyncSandbox) -> None:
        self.sandbox = sandbox

    async def call(self, name: str, arguments: object) -> ToolOutput:
        """A refusal is an output too, for the model to read."""
        try:
            if not (tool := next((tool for tool in TOOLS if tool.name == name), None)):
                raise _invalid("tool", f"there is none named {name}")
            output: ToolOutput = await getattr(self, f"_{name}")(**tool.checked(arguments))
            return output
        except RametError as error:
            return ToolOutput(str(error), is_error=True)

    async def _run_command(self, command: str, cwd: str | None = None, timeout_seconds: int = DEFAULT_TIMEOUT) -> ToolOutput:
        clip = Clip()
        async with self.sandbox.stream(command, cwd=cwd, timeout=timeout_seconds) as output:
            async for chunk in output:
                clip.add(chunk.text)
        assert output.exit
        end = output.exit
        return ToolOutput(clip.with_notes(f"exit code {end.exit_code}" if end.outcome == "exited" else end.outcome, end.detail), is_error=not end.ok)

    async def _run_code(self, code: str, language: str = "python", timeout_seconds: int = DEFAULT_TIMEOUT) -> ToolOutput:
        try:
            return await self._run_cell(Clip(), code, language, timeout_seconds)
        except ConflictError as error:
            if error.field != "context":
                raise
        await self.sandbox.contexts.restart(language or "python")
        clip = Clip()
        clip.add_line("[The interpreter had died, so this is a new one, without the earlier variables.]")
        return await self._run_cell(clip, code, language, timeout_seconds)

    async def _run_cell(self, clip: Clip, code: str, language: str, timeout_seconds: int) -> ToolOutput:
        images, held = list[bytes](), 0
        async with self.sandbox.stream_code(code, language=language, timeout=timeout_seconds) as cell:
            async for event in cell:
                if event.result and (png := event.result.png) and can_be_shown(png) and len(images) < MAX_IMAGES:
                    images.append(png)
                elif event.result:
                    clip.add_line(event.result.text + (" [not shown: too large, or too many images]" if event.result.png else ""))
                elif event.error:
                    clip.add_line(event.error.traceback or f"{event.error.name}: {event.error.value}")
                clip.add(event.text)
                held += len(str(event.result.data) if event.result else event.text)
                if held > MAX_CELL_OUTPUT:
                    return ToolOutput(clip.with_notes("interrupted, since it has shown too much"), images, True)
        assert cell.execution
        done = cell.execution
        notes: list[Any] = [done.outcome not in ("ok", "error") and done.outcome, done.detail, images and f"images: {len(images)}"]
        if done.outcome in ("interpreter_died", "out_of_memory"):
            await self.sandbox.contexts.restart(done.context)
            notes.append("the interpreter was restarted, without its variables")
        return ToolOutput(clip.with_notes(*notes), images, not done.ok)

    async def _read_file(self, path: str, offset: int = 0) -> ToolOutput:
        data = b""
        async with await self.sandbox.files.stream(path, offset=offset) as parts:
            async for part in parts:
                data += part
                if len(data) > (MAX_IMAGE_BYTES if data.startswith(b"\x89PNG") else MAX_TEXT):
                    break
        if can_be_shown(data):
            return ToolOutput("[images: 1]", [data])
        if b"\0" in data[:MAX_TEXT]:
            raise _invalid("path", "is neither text nor a small PNG image")
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        text = decoder.decode(data[:MAX_TEXT], len(data) <= MAX_TEXT)
        if len(data) > MAX_TEXT:
            text += f"\n[There is more. Call again with the offset {offset + MAX_TEXT - len(decoder.getstate()[0])}.]"
        return ToolOutput(text or "[empty]")

    async def _write_file(self, path: str, content: str) -> ToolOutput:
        written = await self.sandbox.files.write(path, content)
        return ToolOutput(f"Wrote {written.size} bytes to {written.path}.")

    async def _list_files(self, path: str = ".") -> ToolOutput:
        clip = Clip()
        for file in await self.sandbox.files.list(path):
            clip.add_line(f"{file.type}\t{file.size}\t{file.path}")
        return ToolOutput(clip.with_notes() if clip.length else "[empty]")
