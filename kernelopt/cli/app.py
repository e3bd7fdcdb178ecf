"""The `kernelopt` command. Each command imports what it needs, so that the quick ones stay quick."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from kernelopt import __version__
from kernelopt.cli import batch, devices, emulate, history, install, options, servers
from kernelopt.cli.output import plain, print_json, print_table, reporting
from kernelopt.errors import BadInput, EnvironmentTrouble

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
app.add_typer(history.app, name="history")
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
def run(
    context: typer.Context,
    operator: Annotated[Path | None, OperatorFile] = None,
    target: options.Target = None,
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
    input: options.Input = None,
    tensors: options.Tensors = None,
    language: options.Language = None,
    pypto_python: options.PyptoPython = None,
    device: options.Device = None,
    host: options.Host = None,
    baseline: options.Baseline = None,
    start_from: Annotated[
        Path | None, typer.Option(metavar="KERNEL.py", help="Optimise this kernel, in place of a draft.")
    ] = None,
    out: options.Out = None,
    resume: Annotated[
        str | None, typer.Option(metavar="RUN", help="Go on with a run from the history.")
    ] = None,
    timeout: options.Timeout = None,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Draft, check, improve and tune a kernel, and export the best."""
    with reporting(as_json):
        from kernelopt.cli.progress import conclude, shown_progress
        from kernelopt.operators.load import read_operator
        from kernelopt.runs import run as runner
        from kernelopt.runs.resume import resume as resume_run
        from kernelopt.settings import load_settings

        flags = options.given(context)
        with shown_progress() as progress:
            if resume and not operator:
                result = resume_run(resume, flags, progress)
            elif operator and not resume:
                settings = load_settings(**flags)
                result = runner.run(read_operator(operator, settings), settings, progress)
            else:
                raise BadInput("give either an operator file or --resume RUN")
    conclude(result, as_json, details=False)


@app.command()
def check(
    context: typer.Context,
    operator: Annotated[Path, OperatorFile],
    kernel: Annotated[Path, typer.Argument(metavar="KERNEL.py", help="A file with ModelNew.")],
    target: options.Target = None,
    strict: options.Strict = None,
    precision: options.Precision = None,
    eval: options.Eval = None,
    fixed_shapes: options.FixedShapes = None,
    atol: options.Atol = None,
    rtol: options.Rtol = None,
    input: options.Input = None,
    tensors: options.Tensors = None,
    language: options.Language = None,
    pypto_python: options.PyptoPython = None,
    device: options.Device = None,
    host: options.Host = None,
    baseline: options.Baseline = None,
    timeout: options.Timeout = None,
    as_json: options.Json = False,
) -> None:
    """Put one kernel through the gate."""
    with reporting(as_json):
        from kernelopt.cli.progress import conclude, shown_progress
        from kernelopt.runs import run as runner
        from kernelopt.settings import load_settings

        settings = load_settings(**options.given(context))
        with shown_progress() as progress:
            result = runner.check(operator, kernel, settings, progress)
    conclude(result, as_json, details=True)


app.command()(batch.batch)
app.command()(devices.verify)
app.command()(devices.calibrate)
app.command(context_settings=emulate.PARSING)(emulate.emulate)
app.command()(install.install)
app.command()(servers.serve)
app.command()(servers.mcp)


@app.command()
def targets(as_json: options.Json = False) -> None:
    """List the chips, and the evidence that this machine can give for each."""
    from kernelopt.targets.catalog import all_targets
    from kernelopt.targets.devices import devices_of

    present = (*devices_of("nvidia").devices, *devices_of("ascend").devices)
    rows = [
        {
            "name": target.name,
            "title": target.title,
            "aliases": list(target.aliases),
            "cores": target.cores,
            "bandwidth_gb_s": target.bandwidth_gb_s,
            "on_chip_kib": target.on_chip_kib,
            "evidence": "measured"
            if any(device.is_a(target) for device in present)
            else target.evidence_without_device,
        }
        for target in all_targets()
    ]
    if as_json:
        print_json(rows)
        return
    print_table(
        ["target", "chip", "cores", "GB/s", "evidence here", "other names"],
        (
            [
                target.name,
                target.title,
                target.cores,
                f"{target.bandwidth_gb_s:,.0f}",
                row["evidence"],
                " ".join(target.aliases),
            ]
            for target, row in zip(all_targets(), rows, strict=True)
        ),
    )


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
        rows = ([each.subject, plain(each.state, colours[each.state]), each.detail] for each in findings)
        print_table(["check", "state", "detail"], rows)
    if any(each.state == "problem" for each in findings):
        raise typer.Exit(EnvironmentTrouble.exit_code)


def main() -> None:
    app(prog_name="kernelopt")
