"""`kernelopt batch`."""

import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from kernelopt.cli import options, output
from kernelopt.cli.output import plain, print_json, print_table, reporting


def batch(
    context: typer.Context,
    manifest: Annotated[Path, typer.Argument(metavar="MANIFEST.toml|FOLDER", help="The operators.")],
    target: Annotated[list[str] | None, typer.Option(help="A chip. Repeat it for several.")] = None,
    name: Annotated[str | None, typer.Option(help="The same name again goes on with that batch.")] = None,
    jobs: Annotated[
        int | None, typer.Option(help="Jobs at once. Default: 1, one a device, or all Ray has.")
    ] = None,
    devices: Annotated[str | None, typer.Option(metavar="0,2-3", help="The devices to share out.")] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run the jobs on this Ray cluster.")
    ] = None,
    deadline: Annotated[str | None, typer.Option(metavar="8h|06:30", help="When to stop and report.")] = None,
    batch_dollars: Annotated[
        float | None, typer.Option(help="What all model calls together may cost.")
    ] = None,
    requests_per_minute: Annotated[float | None, typer.Option(help="Model calls, over all workers.")] = None,
    model: options.Model = None,
    api_base: options.ApiBase = None,
    rounds: options.Rounds = None,
    trials: options.Trials = None,
    run_minutes: options.RunMinutes = None,
    run_dollars: options.RunDollars = None,
    run_tokens: options.RunTokens = None,
    stop_speedup: options.StopSpeedup = None,
    stop_floor: options.StopFloor = None,
    parallel: options.Parallel = None,
    prompt_tokens: options.PromptTokens = None,
    reply_tokens: options.ReplyTokens = None,
    no_knowledge: options.NoKnowledge = False,
    no_recall: options.NoRecall = False,
    no_draft: options.NoDraft = False,
    strict: options.Strict = None,
    precision: options.Precision = None,
    eval: options.Eval = None,
    fixed_shapes: options.FixedShapes = None,
    atol: options.Atol = None,
    rtol: options.Rtol = None,
    language: options.Language = None,
    pypto_python: options.PyptoPython = None,
    device: options.Device = None,
    host: options.Host = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Gets a folder for the batch. Default: kernelopt-out.")
    ] = None,
    timeout: options.Timeout = None,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Optimise many operators, and write one report."""
    with reporting(as_json):
        from kernelopt.batch.report import lead, summary_table
        from kernelopt.batch.run import run_batch
        from kernelopt.cli.progress import shown_progress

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
        output.out.print(plain("\n".join(["", *lead(report)])))
        if report.folder:
            output.out.print(plain(f"Report: {report.folder}/report.md (also .html, .json and .xml)"))
    raise typer.Exit(report.exit_code)
