"""`kernelopt install`."""

import sys
from typing import Annotated

import typer

from kernelopt.cli.options import LANGUAGES
from kernelopt.cli.output import err, plain, reporting, say
from kernelopt.errors import BadInput


def install(
    language: Annotated[str, typer.Argument(metavar="|".join(LANGUAGES))],
    accept_licence: Annotated[
        bool, typer.Option("--accept-licence", "--accept-license", help="Show its licence, and do not ask.")
    ] = False,
) -> None:
    """Install a kernel language's toolchain in the cache folder."""
    with reporting(as_json=False):
        from kernelopt.cli.progress import ShownProgress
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

        if language not in LANGUAGES:
            raise BadInput(f"unknown language '{language}'. Languages: {', '.join(LANGUAGES)}")
        chosen = find_language(language)
        # A spinner would draw over the question.
        chosen.install(ShownProgress(None), agree)
    say(f"{language}: {chosen.status()}")
