"""Tools for LangChain and LangGraph."""

from __future__ import annotations

from typing import Any

from langchain_core.tools import BaseTool, StructuredTool, ToolException

from .. import AsyncSandbox, Sandbox
from . import TOOLS, Tool, Toolkit, ToolOutput, _call


def tools(sandbox: Sandbox | AsyncSandbox) -> list[BaseTool]:
    """Those of a Sandbox work with `invoke` and `ainvoke`, and those of an AsyncSandbox only with `ainvoke`."""
    return [_adapt(sandbox, tool) for tool in TOOLS]


def _adapt(sandbox: Any, tool: Tool) -> BaseTool:
    def call(**arguments: Any) -> Any:
        return _content(Toolkit(sandbox).call(tool.name, arguments))

    async def call_async(**arguments: Any) -> Any:
        return _content(await _call(sandbox, tool.name, arguments))

    blocking = None if isinstance(sandbox, AsyncSandbox) else call
    return StructuredTool(
        name=tool.name, description=tool.description, args_schema=tool.parameters, func=blocking, coroutine=call_async, handle_tool_error=True
    )


def _content(output: ToolOutput) -> Any:
    if output.is_error:
        raise ToolException(output.text)
    images = [{"type": "image", "base64": data, "mime_type": "image/png"} for data in output.images_in_base64]
    return [{"type": "text", "text": output.text}, *images] if images else output.text
