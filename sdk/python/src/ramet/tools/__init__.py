"""A sandbox as tools for a model. The modules below are for single frameworks; with any other, offer TOOLS and pass each call to a Toolkit."""

import asyncio

from .._async.sandbox import AsyncSandbox
from .._async.toolkit import AsyncToolkit
from .._sync.sandbox import Sandbox
from .._sync.toolkit import Toolkit
from .._tooling import TOOLS, Tool, ToolOutput

__all__ = ["TOOLS", "AsyncToolkit", "Tool", "ToolOutput", "Toolkit"]


async def _call(sandbox: Sandbox | AsyncSandbox, name: str, arguments: object) -> ToolOutput:
    if isinstance(sandbox, AsyncSandbox):
        return await AsyncToolkit(sandbox).call(name, arguments)
    return await asyncio.to_thread(Toolkit(sandbox).call, name, arguments)
