"""Which lines of a kernel PyPTO reads for one call, and which of its loops repeat."""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any

from kernelopt.languages.pypto.worker.calls import KernelCall

_SIZE = re.compile(r"RUNTIME_GetInputShapeDim\(ARG_(\w+), ?(\d+)\)")
_ARITHMETIC = re.compile(r"(?:[\d\s()+\-*/%,]|min|max)+")


@dataclass
class Reach:
    lines: list[int] = field(default_factory=list)
    repeated: list[int] = field(default_factory=list)
    unknown: list[int] = field(default_factory=list)
    """Loops whose bounds depend on data, or on another loop."""


def follow(call: KernelCall, candidate: Path, work: Callable[[], None]) -> Reach:
    """`work` compiles the call. This leaves PyPTO patched, so it is for a child process."""
    from pypto import _controller
    from pypto.frontend.parser.parser import Parser

    reach = Reach()
    shapes = {declared.name: given.shape for declared, given in zip(call.declared, call.tensors, strict=True)}
    bounds_of, unrolled = _controller._get_loop_range, Parser._convert_range_iterator

    # The parser compiles each expression under the file's name, so a trace sees it as it does Python.
    def trace(frame: FrameType, event: str, _: Any) -> Any:
        if frame.f_code.co_filename != str(candidate):
            return None
        if event == "line":
            reach.lines.append(frame.f_lineno)
        return trace

    def record_bounds(*args: Any) -> Any:
        bounds = bounds_of(*args)
        values = [value for bound in bounds if (value := _value(str(bound), shapes)) is not None]
        if len(values) < len(bounds):
            reach.unknown += reach.lines[-1:]
        elif len(range(*values)) > 1:
            reach.repeated += reach.lines[-1:]
        return bounds

    def record_range(parser: Any, node: Any, steps: range) -> Any:
        if len(steps) > 1:
            reach.repeated.append(node.lineno)
        return unrolled(parser, node, steps)

    _controller._get_loop_range, Parser._convert_range_iterator = record_bounds, record_range
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(None)
    reach.lines = sorted(set(reach.lines))
    return reach


def _value(expression: str, shapes: dict[str, Any]) -> int | None:
    text = _SIZE.sub(lambda size: str(shapes[size[1]][int(size[2])]), expression)
    text = text.replace("RUNTIME_Min", "min").replace("RUNTIME_Max", "max").replace("/", "//")
    if not _ARITHMETIC.fullmatch(text):
        return None
    return int(eval(text, {"__builtins__": {"min": min, "max": max}}))
