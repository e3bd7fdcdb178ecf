"""The Python entry points. Keyword arguments are settings, as flags are."""

from pathlib import Path
from typing import Any

from kernelopt.networks.run import run_file
from kernelopt.operators.load import read_operator
from kernelopt.records.progress import Progress
from kernelopt.records.result import Result
from kernelopt.runs.start import check_kernel
from kernelopt.settings import StrPath, load_settings


def optimize(operator: StrPath, target: str | None = None, **settings: Any) -> Result:
    """Do what `kernelopt run` does. Raises BadInput or EnvironmentTrouble where that exits with 2 or 3."""
    chosen = load_settings(target=target, **settings)
    return run_file(read_operator(Path(operator), chosen), chosen, Progress())


def check(operator: StrPath, kernel: StrPath, target: str | None = None, **settings: Any) -> Result:
    """Do what `kernelopt check` does. A rejection is a result, not an exception."""
    return check_kernel(Path(operator), Path(kernel), load_settings(target=target, **settings), Progress())
