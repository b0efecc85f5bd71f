"""Tools for `client.beta.messages.tool_runner` of Anthropic's SDK."""

from __future__ import annotations

from typing import Any, overload

from anthropic.lib.tools import BetaAsyncFunctionTool, BetaFunctionTool, ToolError

from .. import AsyncSandbox, Sandbox
from . import TOOLS, AsyncToolkit, Tool, Toolkit, ToolOutput


@overload
def tools(sandbox: Sandbox) -> list[BetaFunctionTool[Any]]: ...
@overload
def tools(sandbox: AsyncSandbox) -> list[BetaAsyncFunctionTool[Any]]: ...
def tools(sandbox: Sandbox | AsyncSandbox) -> list[Any]:
    """Pass a Sandbox for Anthropic, and an AsyncSandbox for AsyncAnthropic."""
    return [_adapt(sandbox, tool) for tool in TOOLS]


def _adapt(sandbox: Any, tool: Tool) -> Any:
    def call(**arguments: Any) -> list[Any]:
        return _content(Toolkit(sandbox).call(tool.name, arguments))

    async def call_async(**arguments: Any) -> list[Any]:
        return _content(await AsyncToolkit(sandbox).call(tool.name, arguments))

    described: dict[str, Any] = {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
    return BetaAsyncFunctionTool(call_async, **described) if isinstance(sandbox, AsyncSandbox) else BetaFunctionTool(call, **described)


def _content(output: ToolOutput) -> list[Any]:
    blocks: list[Any] = [{"type": "text", "text": output.text if output.text.strip() else "[only white space]"}]  # The API refuses that.
    if output.is_error:
        raise ToolError(blocks)
    return blocks + [{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}} for data in output.images_in_base64]
