"""`kernelopt serve` and `kernelopt mcp`."""

from typing import Annotated

import typer

from kernelopt.cli import options
from kernelopt.cli.output import err, plain, reporting


def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any that is free.")] = 8765,
    bind: Annotated[
        str,
        typer.Option("--bind", "--host", metavar="ADDRESS", help="There is no login, so widen it with care."),
    ] = "127.0.0.1",
    db: options.Db = None,
) -> None:
    """Review the history in a browser. It changes nothing."""
    with reporting(as_json=False):
        from kernelopt.settings import load_settings
        from kernelopt.web.server import serve

        serve(load_settings(db=db).db, bind, port, lambda text: err.print(plain(text)))


def mcp(db: options.Db = None) -> None:
    """Offer the gate, the draft, the tuner and the history to a coding agent, over stdio."""
    with reporting(as_json=False):
        from kernelopt.mcp.server import serve

        serve(db)
