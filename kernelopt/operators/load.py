"""From a path to an operator."""

from pathlib import Path

from kernelopt.errors import BadInput
from kernelopt.launch.protocol import Launcher, WorkerLost
from kernelopt.operators.files import read_source, syntax_error
from kernelopt.records.operator import Description, Operator


def read_operator_source(path: Path) -> str:
    """Quick, so that a mistyped path is reported before any toolchain is installed."""
    source = read_source(path, "operator file")
    if problem := syntax_error(source):
        raise BadInput(f"{path}: {problem}")
    return source


def load_operator(path: Path, source: str, launcher: Launcher, timeout: float, with_graph: bool) -> Operator:
    absolute = str(path.absolute())
    try:
        with launcher.worker("reference.describe:Reader", trusted=True) as reader:
            description = reader.call("describe", Description, timeout, path=absolute, with_graph=with_graph)
    except WorkerLost as lost:
        raise BadInput(f"{path} could not be read: {lost}") from None
    return Operator(path.stem, absolute, source, description)
