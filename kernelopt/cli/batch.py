"""`kernelopt batch`."""

import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from kernelopt.cli import options, output
from kernelopt.cli.output import plain, print_json, print_table, reporting, say
from kernelopt.cli.progress import shown_progress

_BATCH: options.FlagGroup = {
    "target": (list[str], Option(help="A chip. Repeat it for several.")),
    "name": (str, Option(help="The same name again goes on with that batch.")),
    "jobs": (int, Option(help="Jobs at once. Default: 1, one a device, or all Ray has.")),
    "devices": (str, Option(metavar="0,2-3", help="The devices to share out.")),
    "ray": (str, Option(metavar="ADDRESS", help="Run the jobs on this Ray cluster.")),
    "deadline": (str, Option(metavar="8h|06:30", help="When to stop and report.")),
    "batch_dollars": (float, Option(help="What all model calls together may cost.")),
    "requests_per_minute": (float, Option(help="Model calls, over all workers.")),
    "out": (Path, Option(metavar="DIR", help="Gets a folder for the batch. Default: kernelopt-out.")),
}


@options.with_flags(_BATCH, options.SEARCH, options.RULES, options.LANGUAGE, options.WORKERS)
def batch(
    context: typer.Context,
    manifest: Annotated[Path, typer.Argument(metavar="MANIFEST.toml|FOLDER", help="The operators.")],
    *,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Optimise many operators, and write one report."""
    with reporting(as_json):
        from kernelopt.batch.report import headlines, summary_table
        from kernelopt.batch.run import run_batch

        # Ray prints its warnings on stdout.
        with redirect_stdout(sys.stderr), shown_progress() as progress:
            report = run_batch(manifest, options.given(context), progress)
    if report.stopped and report.exit_code > 1:
        output.err.print(plain(f"error: {report.stopped}"))
    if as_json:
        print_json(asdict(report))
    else:
        summary = summary_table(report)
        output.out.print()
        print_table(summary.headers, summary.rows)
        say("\n".join(["", *headlines(report)]))
        if report.folder:
            say(f"Report: {report.folder}/report.md (also .html, .json and .xml)")
    raise typer.Exit(report.exit_code)
