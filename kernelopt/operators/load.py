"""From a path to an operator."""

import os
import re
from pathlib import Path

from kernelopt.errors import BadInput
from kernelopt.launch.protocol import Launcher, WorkerLost
from kernelopt.operators.files import read_source, syntax_error
from kernelopt.operators.functions import maker_for, wrapper_for
from kernelopt.records.operator import Description, Operator, Source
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


def load_operator(source: Source, launcher: Launcher, settings: Settings, with_graph: bool) -> Operator:
    arguments = {"source": source, "training": not settings.eval, "with_graph": with_graph}
    try:
        with launcher.worker("reference.describe:Reader", trusted=True) as reader:
            return Operator(source, reader.call("describe", Description, settings.timeout, **arguments))
    except WorkerLost as lost:
        raise BadInput(f"{source.path} could not be read: {lost}") from None
