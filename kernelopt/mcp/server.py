"""`kernelopt mcp`: the tools, as the Model Context Protocol offers them."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from typing import Any

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from kernelopt import __version__
from kernelopt.errors import KerneloptError
from kernelopt.launch.pool import close_idle
from kernelopt.mcp.tools import AgentTools
from kernelopt.resources import shipped


def serve(db: str | None) -> None:
    tools = AgentTools(db)
    skill = (shipped("skills") / "kernelopt/SKILL.md").read_text(encoding="utf-8").split("---\n", 2)[2]
    server = MCPServer("kernelopt", version=__version__, instructions=skill.strip(), log_level="WARNING")
    # One call at a time, and off the event loop, which has to go on answering pings.
    with ThreadPoolExecutor(1) as thread:
        server.add_tool(_on_thread(thread, tools.describe_operator), structured_output=False)
        for name in ("get_draft", "check_kernel", "tune_kernel", "search_history", "search_cards"):
            server.add_tool(_on_thread(thread, getattr(tools, name)))
        try:
            server.run("stdio")
        finally:
            close_idle()


def _on_thread(thread: ThreadPoolExecutor, tool: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(tool)
    async def call(**arguments: Any) -> Any:
        try:
            return await asyncio.wrap_future(thread.submit(tool, **arguments))
        except KerneloptError as error:
            raise ToolError(str(error)) from None

    return call
