"""Importing a user's file, and saying where in it something went wrong."""

import importlib.machinery
import importlib.util
import linecache
import sys
import traceback
from pathlib import Path
from types import ModuleType

_LONGEST = 1500
_MOST_CAUSES = 20


def import_source(text: str, path: Path, name: str) -> ModuleType:
    # As for a script, files beside it can be imported; last, so that none of them shadows a library.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    sys.dont_write_bytecode = True
    # Tracebacks and Triton read source from here, and `text` can have more lines than the file.
    linecache.cache[str(path)] = (len(text), None, text.splitlines(keepends=True), str(path))
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None, origin=str(path)))
    module.__file__ = str(path)
    sys.modules[name] = module
    exec(compile(text, str(path), "exec", dont_inherit=True), vars(module))
    return module


def explain(error: BaseException, path: Path, source: str) -> str:
    """The root cause of an error, and the last line of `path` on the way to it."""
    lines = source.split("\n")
    number = None
    chain = [error]
    while chain[-1].__cause__ is not None and len(chain) < _MOST_CAUSES:
        chain.append(chain[-1].__cause__)
    for link in chain:
        for frame in traceback.extract_tb(link.__traceback__):
            if frame.filename == str(path):
                number = frame.lineno
        number = _kernel_line(link, lines) or number
    root = chain[-1]
    text = str(getattr(root, "error_message", None) or root).strip()
    if text.startswith("CUDA error:"):
        # The rest is torch's advice on debugging.
        text = text.partition("\n")[0]
    if type(root).__name__ != "CandidateError":
        text = f"{type(root).__name__}: {text}".removesuffix(": ")
    if len(text) > _LONGEST:
        text = f"{text[:_LONGEST]} ..."
    if number and number <= len(lines):
        text += f"\n  line {number}: {lines[number - 1].strip()}"
    return text


def _kernel_line(error: BaseException, lines: list[str]) -> int | None:
    """Triton's compile errors count lines from the kernel's `def`."""
    source, offset = getattr(error, "src", None), getattr(getattr(error, "node", None), "lineno", None)
    if not isinstance(source, str) or not isinstance(offset, int):
        return None
    header = source.splitlines()[0].strip()
    return next((index + offset for index, line in enumerate(lines) if line.strip() == header), None)
