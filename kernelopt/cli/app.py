"""The `kernelopt` command. Each command imports what it needs, so that the quick ones stay quick."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from kernelopt import __version__
from kernelopt.cli import batch, capture, cards, explain, history, options, package
from kernelopt.cli.output import err, plain, print_json, print_table, reporting, say
from kernelopt.cli.progress import ShownProgress, conclude, shown_progress
from kernelopt.errors import BadInput, EnvironmentTrouble

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
app.add_typer(history.app, name="history")
app.add_typer(cards.app, name="cards")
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
    regions: Annotated[
        bool | None,
        typer.Option(help="Cut a network into regions. Default: if it is too large for one draft."),
    ] = None,
    jobs: Annotated[
        int | None, typer.Option(help="Regions at once. Default: one for each core, up to 4.")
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
        from kernelopt.networks.run import run_file
        from kernelopt.operators.load import read_operator
        from kernelopt.runs.start import to_resume
        from kernelopt.settings import load_settings

        flags = options.given(context)
        with shown_progress() as progress:
            if resume and not operator:
                source, settings, run_id = to_resume(resume, flags, progress)
                result = run_file(source, settings, progress, run_id)
            elif operator and not resume:
                settings = load_settings(**flags)
                result = run_file(read_operator(operator, settings), settings, progress)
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
        from kernelopt.runs.start import check_kernel
        from kernelopt.settings import load_settings

        settings = load_settings(**options.given(context))
        with shown_progress() as progress:
            result = check_kernel(operator, kernel, settings, progress)
    conclude(result, as_json, details=True)


app.command()(batch.batch)
app.command()(capture.capture)
app.command()(package.package)


@app.command()
@options.with_flags(options.WORKERS)
def verify(
    context: typer.Context,
    run: Annotated[str, typer.Argument(help="A run's id, or the start of it.")],
    top: Annotated[int, typer.Option(min=1, help="How many of its best candidates.")] = 3,
    target: Annotated[str | None, typer.Option(help="Another chip of the same vendor.")] = None,
    *,
    baseline: options.Baseline = None,
    out: options.Out = None,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Gate a run's best candidates again on a device, and export the measured winner."""
    with reporting(as_json):
        from kernelopt.runs.verify import verify

        with shown_progress() as progress:
            result = verify(run, top, options.given(context), progress)
    conclude(result, as_json, details=False)


@app.command()
def calibrate(
    context: typer.Context,
    card: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="From `doctor --card`.")] = None,
    target: options.Target = None,
    write: Annotated[bool, typer.Option("--write", help="Put the constants into ./kernelopt.toml.")] = False,
    limit: Annotated[
        int, typer.Option(min=5, help="Use at most this many of the newest measurements.")
    ] = 200,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Fit the Ascend time model to the measured rounds in the history."""
    with reporting(as_json):
        from kernelopt.calibrate import calibrate, save
        from kernelopt.settings import FILE, load_settings

        with shown_progress() as progress:
            fitted = calibrate(load_settings(**options.given(context)), limit, progress, card)
        if write:
            save(fitted)
    where = f"The constants are in {FILE}." if write else f"--write puts the constants into {FILE}."
    change = f"from a factor of {fitted.error_before:.2f} to {fitted.error_after:.2f}"
    err.print(plain(f"On these {fitted.measurements} measurements, the median error goes {change}. {where}"))
    if as_json:
        print_json(asdict(fitted))
    elif not write:
        print(fitted.toml, end="")


# Whatever follows the script is the script's, even if it is one of our flags.
@app.command(context_settings={"allow_interspersed_args": False})
def emulate(
    script: Annotated[str, typer.Argument(metavar="SCRIPT.py")],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[ARGS]...")] = None,
    target: options.Target = None,
) -> None:
    """Run a Python script with no device. Its Triton kernels take CPU tensors."""
    with reporting(as_json=False):
        from kernelopt.languages.triton.emulate import become_script
        from kernelopt.languages.triton.install import ensure_toolchain, recipe_for
        from kernelopt.settings import load_settings
        from kernelopt.targets.catalog import find_target

        if not (name := load_settings(target=target).target):
            raise BadInput("no target: pass --target before the script, for example --target 910b")
        chip = find_target(name)
        try:
            Path(script).open("rb").close()
        except OSError as error:
            raise BadInput(f"cannot read the script {script}: {error.strerror}") from None
        toolchain = ensure_toolchain(recipe_for(chip), ShownProgress(None))
        become_script(toolchain, chip, [script, *(arguments or ())])


app.command()(explain.explain)


@app.command()
def install(
    language: Annotated[str, typer.Argument(metavar="|".join(options.LANGUAGES))],
    accept_licence: Annotated[
        bool, typer.Option("--accept-licence", "--accept-license", help="Show its licence, and do not ask.")
    ] = False,
) -> None:
    """Install a kernel language's toolchain in the cache folder."""
    with reporting(as_json=False):
        from kernelopt.languages.registry import find_language

        def agree(licence: str) -> bool:
            err.print(plain(licence))
            if accept_licence:
                return True
            if not sys.stdin.isatty():
                raise BadInput(
                    "there is no terminal to ask on. To accept this licence, pass --accept-licence"
                )
            return typer.confirm("Do you accept this licence?", err=True)

        if language not in options.LANGUAGES:
            raise BadInput(f"unknown language '{language}'. Languages: {', '.join(options.LANGUAGES)}")
        chosen = find_language(language)
        # A spinner would draw over the question.
        chosen.install(ShownProgress(None), agree)
    say(f"{language}: {chosen.status()}")


@app.command()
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


@app.command()
def mcp(db: options.Db = None) -> None:
    """Offer the gate, the draft, the tuner and the history to a coding agent, over stdio."""
    with reporting(as_json=False):
        from kernelopt.mcp.server import serve

        serve(db)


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
def doctor(
    card: Annotated[
        bool, typer.Option("--card", help="Also try all that kernelopt needs of an NPU.")
    ] = False,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where --card writes.")] = Path(
        "kernelopt-card.json"
    ),
    target: Annotated[str | None, typer.Option(help="The card's chip, if it is no 910B.")] = None,
    device: Annotated[
        str | None, typer.Option(metavar="N", help="The card's number, if it is not 0.")
    ] = None,
    host: options.Host = None,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Check the toolchains, devices and history. Exits with 3 if one is broken."""
    with reporting(as_json):
        from kernelopt.doctor import examine
        from kernelopt.settings import load_settings

        settings = load_settings(db=db, host=host, target=target, device=device)
        findings = examine(settings)
        if card:
            from kernelopt.card import examine_card
            from kernelopt.export.writing import check_writable

            check_writable(out.parent)
            with shown_progress() as progress:
                findings = examine_card(settings, findings, out, progress)
            err.print(plain(f"All this is in {out}. Send us that file, or give it to `kernelopt calibrate`."))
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
