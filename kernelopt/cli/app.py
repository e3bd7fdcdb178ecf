"""The `kernelopt` command. Each command imports what it needs, so that the quick ones stay quick."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from kernelopt import __version__
from kernelopt.cli import batch, devices, emulate, explain, history, install, options, servers
from kernelopt.cli.output import plain, print_json, print_table, reporting
from kernelopt.errors import BadInput, EnvironmentTrouble

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
app.add_typer(history.app, name="history")
_TARGET_FIELDS = ("name", "title", "aliases", "cores", "bandwidth_gb_s", "on_chip_kib")
OperatorFile = typer.Argument(
    metavar="OP.py", help="A file with Model and its inputs, or FILE:FUNCTION with --input."
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Turn a PyTorch operator into a checked, tuned kernel."""


@app.command()
@options.with_flags(options.SEARCH, options.RULES, options.INPUTS, options.LANGUAGE, options.WORKERS)
def run(
    context: typer.Context,
    operator: Annotated[Path | None, OperatorFile] = None,
    target: options.Target = None,
    *,
    baseline: options.Baseline = None,
    start_from: Annotated[
        Path | None, typer.Option(metavar="KERNEL.py", help="Optimise this kernel, in place of a draft.")
    ] = None,
    out: options.Out = None,
    resume: Annotated[
        str | None, typer.Option(metavar="RUN", help="Go on with a run from the history.")
    ] = None,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Draft, check, improve and tune a kernel, and export the best."""
    with reporting(as_json):
        from kernelopt.cli.progress import conclude, shown_progress
        from kernelopt.operators.load import read_operator
        from kernelopt.runs.resume import resume as resume_run
        from kernelopt.runs.start import run_operator
        from kernelopt.settings import load_settings

        flags = options.given(context)
        with shown_progress() as progress:
            if resume and not operator:
                result = resume_run(resume, flags, progress)
            elif operator and not resume:
                settings = load_settings(**flags)
                result = run_operator(read_operator(operator, settings), settings, progress)
            else:
                raise BadInput("give either an operator file or --resume RUN")
    conclude(result, as_json, details=False)


@app.command()
@options.with_flags(options.RULES, options.INPUTS, options.LANGUAGE, options.WORKERS)
def check(
    context: typer.Context,
    operator: Annotated[Path, OperatorFile],
    kernel: Annotated[Path, typer.Argument(metavar="KERNEL.py", help="A file with ModelNew.")],
    target: options.Target = None,
    *,
    baseline: options.Baseline = None,
    as_json: options.Json = False,
) -> None:
    """Put one kernel through the gate."""
    with reporting(as_json):
        from kernelopt.cli.progress import conclude, shown_progress
        from kernelopt.runs.start import check_kernel
        from kernelopt.settings import load_settings

        settings = load_settings(**options.given(context))
        with shown_progress() as progress:
            result = check_kernel(operator, kernel, settings, progress)
    conclude(result, as_json, details=True)


app.command()(batch.batch)
app.command()(devices.verify)
app.command()(devices.calibrate)
app.command(context_settings=emulate.PARSING)(emulate.emulate)
app.command()(explain.explain)
app.command()(install.install)
app.command()(servers.serve)
app.command()(servers.mcp)


@app.command()
def targets(as_json: options.Json = False) -> None:
    """List the chips, and the evidence that this machine can give for each."""
    from kernelopt.targets.catalog import all_targets
    from kernelopt.targets.devices import devices_of

    present = (*devices_of("nvidia").devices, *devices_of("ascend").devices)
    rows, table = [], []
    for target in all_targets():
        measured = any(device.is_a(target) for device in present)
        evidence = "measured" if measured else target.evidence_without_device
        rows.append({name: getattr(target, name) for name in _TARGET_FIELDS} | {"evidence": evidence})
        bandwidth, aliases = f"{target.bandwidth_gb_s:,.0f}", " ".join(target.aliases)
        table.append([target.name, target.title, target.cores, bandwidth, evidence, aliases])
    if as_json:
        print_json(rows)
    else:
        print_table(["target", "chip", "cores", "GB/s", "evidence here", "other names"], table)


@app.command()
def doctor(host: options.Host = None, db: options.Db = None, as_json: options.Json = False) -> None:
    """Check the toolchains, devices and history. Exits with 3 if one is broken."""
    with reporting(as_json):
        from kernelopt.doctor import examine
        from kernelopt.settings import load_settings

        findings = examine(load_settings(db=db, host=host))
    colours = {"ok": "green", "note": "yellow", "problem": "red"}
    if as_json:
        print_json(list(map(asdict, findings)))
    else:
        table = [[row.subject, plain(row.state, colours[row.state]), row.detail] for row in findings]
        print_table(["check", "state", "detail"], table)
    if any(finding.state == "problem" for finding in findings):
        raise typer.Exit(EnvironmentTrouble.exit_code)


def main() -> None:
    app(prog_name="kernelopt")
