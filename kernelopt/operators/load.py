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
from kernelopt.records.workers import READER
from kernelopt.settings import Settings


def file_and_function(given: Path) -> tuple[Path, str]:
    found = None if os.path.lexists(given) else re.fullmatch(r"(.+):(\w+)", str(given))
    return (Path(found[1]), found[2]) if found else (given, "")


def read_operator(given: Path, settings: Settings) -> Source:
    """`FILE` or `FILE:FUNCTION`. Quick, so that a mistake is reported before any toolchain is installed."""
    path, function = file_and_function(given)
    text = read_source(path, "operator file")
    if problem := syntax_error(text):
        raise BadInput(f"{path}: {problem}")
    if function:
        text += wrapper_for(text, function, str(path))
        if not (settings.input or settings.tensors):
            raise BadInput(
                f"describe each argument of {function} with --input, as in --input 'bf16[4096,8192]'"
            )
    generated = bool(function or settings.input)
    saved = tuple(str(each.absolute()) for each in settings.tensors)
    return Source(
        str(path.absolute()), text + maker_for(settings.input) * generated, function, generated, saved
    )


def stored_operator(path: str, text: str, settings: Settings) -> Source:
    """As `read_operator` gave it when a run began. Its file may have changed, or be elsewhere."""
    file, function = file_and_function(Path(path))
    saved = tuple(map(str, settings.tensors))
    return Source(str(file), text, function, bool(function or settings.input), saved)


def read_baselines(settings: Settings) -> list[Baseline]:
    """Each is a file with `ModelNew` or `Model`, or `FILE:FUNCTION`."""
    found: dict[str, Baseline] = {}
    for given in settings.baseline:
        path, function = file_and_function(given)
        text = read_source(path, "baseline file")
        if problem := syntax_error(text):
            raise BadInput(f"{path}: {problem}")
        text += wrapper_for(text, function, str(path)) if function else ""
        if not re.search(r"\bModel(New)?\b", text):
            raise BadInput(
                f"{path} has no ModelNew or Model. For a plain function, give {path.name}:FUNCTION"
            )
        text += "\n\nModelNew = Model\n" * bool(function or not re.search(r"\bModelNew\b", text))
        name = path.name + f":{function}" * bool(function)
        name = str(given) if name in found else name
        found[name] = Baseline(name, Source(str(path.absolute()), text, function))
    return list(found.values())


def load_operator(source: Source, launcher: Launcher, settings: Settings, with_graph: bool) -> Operator:
    placed = launcher.placed(source)
    try:
        with launcher.worker(READER, settings.timeout, trusted=True) as reader:
            return Operator(source, reader.describe(placed, settings.rules, with_graph))
    except WorkerLost as lost:
        raise BadInput(f"{source.path} could not be read: {lost}") from None
