"""`kernelopt verify` and `kernelopt calibrate`: from estimates to a device, and back."""

from dataclasses import asdict
from typing import Annotated

import typer

from kernelopt.cli import options
from kernelopt.cli.output import err, plain, print_json, reporting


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
        from kernelopt.cli.progress import conclude, shown_progress
        from kernelopt.runs.verify import verify

        with shown_progress() as progress:
            result = verify(run, top, options.given(context), progress)
    conclude(result, as_json, details=False)


def calibrate(
    context: typer.Context,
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
        from kernelopt.cli.progress import shown_progress
        from kernelopt.settings import FILE, load_settings

        with shown_progress() as progress:
            fitted = calibrate(load_settings(**options.given(context)), limit, progress)
        if write:
            save(fitted)
    where = f"The constants are in {FILE}." if write else f"--write puts the constants into {FILE}."
    change = f"from a factor of {fitted.error_before:.2f} to {fitted.error_after:.2f}"
    err.print(plain(f"On these {fitted.measurements} measurements, the median error goes {change}. {where}"))
    if as_json:
        print_json(asdict(fitted))
    elif not write:
        print(fitted.toml, end="")
