"""The Python entry points. Keyword arguments are settings, as flags are."""

from os import PathLike
from pathlib import Path
from typing import Any

from kernelopt.operators.load import read_operator
from kernelopt.records.progress import Progress
from kernelopt.records.result import Result
from kernelopt.runs import run as runner
from kernelopt.settings import load_settings

StrPath = str | PathLike[str]


def optimize(operator: StrPath, target: str | None = None, **settings: Any) -> Result:
    """Do what `kernelopt run` does. Raises BadInput or EnvironmentTrouble where that exits with 2 or 3."""
    chosen = load_settings(target=target, **settings)
    return runner.run(read_operator(Path(operator), chosen), chosen, Progress())


def check(operator: StrPath, kernel: StrPath, target: str | None = None, **settings: Any) -> Result:
    """Do what `kernelopt check` does. A rejection is a result, not an exception."""
    return runner.check(Path(operator), Path(kernel), load_settings(target=target, **settings), Progress())
