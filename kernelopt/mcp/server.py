"""`kernelopt mcp`: the tools, as the Model Context Protocol offers them."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any, TypeVar

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel, ConfigDict, Field

from kernelopt import __version__
from kernelopt.errors import KerneloptError
from kernelopt.history.filters import Filters
from kernelopt.launch.pool import close_idle
from kernelopt.mcp.tools import AgentTools
from kernelopt.records.operator import Precision
from kernelopt.resources import shipped

T = TypeVar("T")
Operator = Annotated[
    str, Field(description="The path of a file with Model and get_inputs(), or FILE:FUNCTION.")
]
Target = Annotated[
    str | None, Field(description="The chip, such as 910b or h100. Default: the target setting.")
]


class Judging(BaseModel):
    """How candidates are judged. Give the same with every call for one operator."""

    model_config = ConfigDict(extra="forbid")
    strict: bool | None = Field(None, description="Allow no library matmul, convolution or attention.")
    precision: Precision | None = None
    eval: bool | None = Field(None, description="Put every module in inference mode.")
    input: list[str] | None = Field(
        None, description="A plain function's arguments, such as bf16[4096,8192]."
    )


def serve(db: str | None) -> None:
    tools = AgentTools(db)
    # One call at a time, and off the event loop, which has to go on answering pings.
    with ThreadPoolExecutor(1) as thread:
        try:
            _server(tools, thread).run("stdio")
        finally:
            close_idle()


def _server(tools: AgentTools, thread: ThreadPoolExecutor) -> MCPServer:
    skill = (shipped("skills") / "kernelopt/SKILL.md").read_text(encoding="utf-8").split("---\n", 2)[2]
    server = MCPServer("kernelopt", version=__version__, instructions=skill.strip(), log_level="WARNING")

    async def call(work: Callable[..., T], *arguments: Any) -> T:
        try:
            return await asyncio.wrap_future(thread.submit(work, *arguments))
        except KerneloptError as error:
            raise ToolError(str(error)) from None

    def flags(target: str | None, rules: Judging | None) -> dict[str, Any]:
        return {"target": target, **(rules.model_dump() if rules else {})}

    @server.tool(structured_output=False)
    async def describe_operator(
        operator: Operator, target: Target = None, rules: Judging | None = None
    ) -> str:
        """Read this first: the rules, the chip, the operator's cases and floor, and what is known."""
        return await call(tools.describe, operator, flags(target, rules))

    @server.tool()
    async def get_draft(
        operator: Operator, target: Target = None, rules: Judging | None = None
    ) -> dict[str, Any]:
        """A gated kernel to start from: the best of the built-in drafts and of earlier runs."""
        return await call(tools.draft, operator, flags(target, rules))

    @server.tool()
    async def check_kernel(
        operator: Operator,
        kernel: Annotated[str, Field(description="The path of a file with ModelNew, or that file's text.")],
        target: Target = None,
        change: Annotated[str, Field(description="What you changed, in a few words.")] = "",
        hypothesis: Annotated[str, Field(description="What you expect the verdict to show.")] = "",
        lesson: Annotated[str, Field(description="What the verdicts so far teach, for later runs.")] = "",
        parent: Annotated[
            int | None, Field(description="The round that you edited. Default: the last.")
        ] = None,
        rules: Judging | None = None,
    ) -> dict[str, Any]:
        """Compile, check and time a kernel, and record it as a round. A rejection is no error."""
        fields = {"change": change, "hypothesis": hypothesis, "lesson": lesson}
        reflection = {name: text for name, text in fields.items() if text.strip()}
        return await call(tools.check, operator, flags(target, rules), kernel, parent, reflection)

    @server.tool()
    async def tune_kernel(
        operator: Operator,
        target: Target = None,
        trials: Annotated[int, Field(ge=1, le=200)] = 8,
        rules: Judging | None = None,
    ) -> dict[str, Any]:
        """Search the SEARCH_SPACE of the fastest kernels so far. Gives the best kernel and the trials."""
        return await call(tools.tune, operator, flags(target, rules), trials)

    @server.tool()
    async def search_history(
        text: Annotated[str, Field(description="Every word has to be there.")],
        operator: Annotated[str, Field(description="A part of an operator's name.")] = "",
        target: str = "",
        limit: Annotated[int, Field(ge=1, le=100)] = 10,
    ) -> list[dict[str, Any]]:
        """Search the summaries, errors and lessons of all earlier rounds, the newest first."""
        return await call(tools.search_history, text, Filters(operator, target), limit)

    @server.tool()
    async def search_cards(
        text: Annotated[str, Field(description="An error message, or a few key words.")],
        target: Target = None,
    ) -> list[dict[str, str]]:
        """Knowledge cards: repairs and speed patterns, each with an example that compiles."""
        return await call(tools.search_cards, text, target)

    return server
