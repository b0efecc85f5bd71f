"""Tools for an `Agent` of the OpenAI Agents SDK."""

from __future__ import annotations

import json
from typing import Any

import agents

from .. import AsyncSandbox, Sandbox
from . import TOOLS, Tool, _call


def tools(sandbox: Sandbox | AsyncSandbox) -> list[agents.Tool]:
    return [_adapt(sandbox, tool) for tool in TOOLS]


def _adapt(sandbox: Sandbox | AsyncSandbox, tool: Tool) -> agents.FunctionTool:
    async def invoke(_: Any, arguments: str) -> Any:
        try:
            parsed = json.loads(arguments or "{}")
        except ValueError:
            parsed = None
        output = await _call(sandbox, tool.name, parsed)
        images = [agents.ToolOutputImage(image_url=f"data:image/png;base64,{data}") for data in output.images_in_base64]
        return [agents.ToolOutputText(text=output.text), *images] if images else output.text

    return agents.FunctionTool(
        name=tool.name, description=tool.description, params_json_schema=tool.parameters, on_invoke_tool=invoke, strict_json_schema=False
    )
