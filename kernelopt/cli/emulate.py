"""`kernelopt emulate`."""

from pathlib import Path
from typing import Annotated

import typer

from kernelopt.cli import options
from kernelopt.cli.output import reporting
from kernelopt.errors import BadInput

# Whatever follows the script is the script's, even if it is one of our flags.
PARSING = {"allow_interspersed_args": False}


def emulate(
    script: Annotated[str, typer.Argument(metavar="SCRIPT.py")],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[ARGS]...")] = None,
    target: options.Target = None,
) -> None:
    """Run a Python script with no device. Its Triton kernels take CPU tensors."""
    with reporting(as_json=False):
        from kernelopt.cli.progress import ShownProgress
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
