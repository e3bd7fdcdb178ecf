"""`kernelopt capture`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from kernelopt.cli import options
from kernelopt.cli.output import print_json, reporting, say
from kernelopt.cli.progress import shown_progress
from kernelopt.cli.views import print_regions

_SHAPING = {name: options.RULES[name] for name in ("strict", "precision", "eval", "grad")}


@options.with_flags(_SHAPING, options.INPUTS, {"timeout": options.WORKERS["timeout"]})
def capture(
    context: typer.Context,
    network: Annotated[Path, typer.Argument(metavar="NET.py", help="A file with Model and its inputs.")],
    target: options.Target = None,
    *,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Gets an operator file for each region.")],
    as_json: options.Json = False,
) -> None:
    """Cut a network into regions, and write them as operators with a manifest."""
    with reporting(as_json):
        from kernelopt.launch.pool import torch_alone
        from kernelopt.networks.capture import check_folder, survey_of, write_capture
        from kernelopt.networks.shares import weigh
        from kernelopt.operators.load import read_operator
        from kernelopt.settings import load_settings
        from kernelopt.sites import target_of

        settings = load_settings(**options.given(context))
        chip, source, manifest = target_of(settings), read_operator(network, settings), check_folder(out)
        with shown_progress() as progress, torch_alone(settings.memory_gib) as launcher:
            survey = survey_of(source, launcher, settings, progress)
        result = write_capture(weigh(survey, chip, settings.precision), source.name, settings, out)
    if as_json:
        print_json(asdict(result) | {"manifest": str(manifest)})
    else:
        print_regions(asdict(result))
        say(
            "\n".join(
                [*result.notes, f"Next: kernelopt batch {manifest}" if result.regions else result.message]
            )
        )
    raise typer.Exit(0 if result.regions else 1)
