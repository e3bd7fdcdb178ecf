"""`kernelopt package`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from kernelopt.cli import options
from kernelopt.cli.output import print_json, print_table, reporting, say
from kernelopt.cli.progress import ShownProgress


def package(
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help="Ids, or the starts of them.")
    ] = None,
    *,
    name: Annotated[str, typer.Option(help="The module that pip will install.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The project's folder.")],
    batch: Annotated[str | None, typer.Option(metavar="NAME", help="Take this batch's kernels.")] = None,
    best: Annotated[
        bool, typer.Option("--best", help="Take the history's best kernel for each operator.")
    ] = False,
    target: Annotated[
        str | None, typer.Option(help="With --batch or --best, only those for this chip.")
    ] = None,
    allow_estimated: Annotated[
        bool, typer.Option("--allow-estimated", help="Take kernels that have not run on a device.")
    ] = False,
    allow_tolerance: Annotated[
        bool, typer.Option("--allow-tolerance", help="Take kernels that were judged by --atol or --rtol.")
    ] = False,
    precision: Annotated[
        str, typer.Option(help="The loosest that they may have been judged by.")
    ] = "default",
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Make one pip-installable project of kernels from the history."""
    with reporting(as_json):
        from kernelopt.export.trust import Trust
        from kernelopt.packaging.command import Wanted, make_package
        from kernelopt.settings import load_settings

        trust, settings = (
            Trust(allow_estimated, allow_tolerance, precision, True),
            load_settings(target=target, db=db),
        )
        made = make_package(Wanted(runs or (), batch, best), name, out, trust, settings, ShownProgress(None))
    if as_json:
        print_json(made)
        return
    rows = [
        [each["name"], each["run"][:8], each["evidence"], f"{each['speedup']:.2f}" if each["speedup"] else ""]
        for each in made["kernels"]
    ]
    print_table(["kernel", "run", "evidence", "speed-up"], rows)
    say(f"Install it with: pip install {shlex.quote(made['path'])}")
