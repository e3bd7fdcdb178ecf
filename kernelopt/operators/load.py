"""From a path to an operator."""

import os
import re
from pathlib import Path

from kernelopt.errors import BadInput
from kernelopt.launch.launcher import Launcher
from kernelopt.launch.protocol import WorkerLost
from kernelopt.operators.files import read_source, syntax_error
from kernelopt.operators.functions import maker_for, wrapper_for
from kernelopt.records.execution import Baseline
from kernelopt.records.operator import Operator, Source
from kernelopt.records.stored import StoredRun
from kernelopt.records.workers import READER
from kernelopt.settings import Settings


def file_and_function(given: Path) -> tuple[Path, str]:
    match = None if os.path.lexists(given) else re.fullmatch(r"(.+):(\w+)", str(given))
    return (Path(match[1]), match[2]) if match else (given, "")


def with_function(path: Path | str, function: str) -> str:
    """The reverse of `file_and_function`."""
    return f"{path}:{function}" if function else str(path)


def read_operator(given: Path, settings: Settings) -> Source:
    """`FILE` or `FILE:FUNCTION`. Quick, so that a mistake is reported before any toolchain is installed."""
    path, function = file_and_function(given)
    text = _read_module(path, function, "operator file")
    if function and not (settings.input or settings.tensors):
        raise BadInput(f"describe each argument of {function} with --input, as in --input 'bf16[4096,8192]'")
    if generated := bool(function or settings.input):
        text += maker_for(settings.input)
    saved = tuple(str(file.absolute()) for file in settings.tensors)
    return Source(str(path.absolute()), text, function, generated, saved)


def stored_operator(run: StoredRun, settings: Settings) -> Source:
    """As `read_operator` gave it when the run began. Its file may have changed, or be elsewhere."""
    file, function = file_and_function(Path(run.operator_path))
    saved = tuple(map(str, settings.tensors))
    return Source(str(file), run.operator_source, function, bool(function or settings.input), saved)


def read_baselines(settings: Settings) -> list[Baseline]:
    """Each is a file with `ModelNew` or `Model`, or `FILE:FUNCTION`."""
    baselines: dict[str, Baseline] = {}
    for given in settings.baseline:
        path, function = file_and_function(given)
        text = _read_module(path, function, "baseline file")
        if not re.search(r"\bModel(New)?\b", text):
            raise BadInput(
                f"{path} has no ModelNew or Model. For a plain function, give {path.name}:FUNCTION"
            )
        if function or not re.search(r"\bModelNew\b", text):
            text += "\n\nModelNew = Model\n"
        name = with_function(path.name, function)
        name = str(given) if name in baselines else name
        baselines[name] = Baseline(name, Source(str(path.absolute()), text, function))
    return list(baselines.values())


def _read_module(path: Path, function: str, what: str) -> str:
    """The file's text, with a `Model` added that calls `function`, if one is named."""
    text = read_source(path, what)
    if problem := syntax_error(text):
        raise BadInput(f"{path}: {problem}")
    return text + wrapper_for(text, function, str(path)) if function else text


def load_operator(
    source: Source, launcher: Launcher, settings: Settings, with_graph: bool, networks: bool = True
) -> Operator:
    placed = launcher.placed(source)
    try:
        with launcher.worker(READER, settings.timeout, trusted=True) as reader:
            return Operator(source, reader.describe(placed, settings.rules, with_graph, networks))
    except WorkerLost as lost:
        raise BadInput(f"{source.path} could not be read: {lost}") from None
