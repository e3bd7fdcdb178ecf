"""Runs the reference on meta tensors of other shapes, to see whether it still does the same."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from kernelopt.records.domain import Shapes
from kernelopt.worker.calling import invoke
from kernelopt.worker.reference.values import OnesForValues, on_meta
from kernelopt.worker.trees import map_tensors, tensors

Path = frozenset[object]
"""The user's instructions that ran, and the ranks of what each torch function gave."""
Filler = Callable[[list[Any]], list[Any]]
"""Gives real values to those meta arguments that need them."""

_NOT_THE_USERS = {"torch", "kernelopt", "sympy", "mpmath", *sys.stdlib_module_names}
# A Python loop over a huge size would never end. The example itself may take longer than other shapes.
_MOST_CALLS, _MOST_CALLS_OF_THE_EXAMPLE = 12_000, 50_000
# What it copies to the host takes real memory. Past this and twice the example's, shapes are refused.
_MOST_HOST_BYTES = 1 << 26


class _TooLong(Exception):
    pass


class _Tracer(TorchFunctionMode):
    def __init__(self, most_calls: int) -> None:
        super().__init__()
        self.steps: set[object] = set()
        self.calls, self._most_calls = 0, most_calls

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.calls += 1
        if self.calls > self._most_calls:
            raise _TooLong
        if (kwargs or {}).get("enable_gqa") and len({each.shape[-3] for each in args[1:3]}) > 1:
            raise ValueError("only torch's slowest attention takes keys and values with different heads")
        # Following torch's own Python would be most of the time.
        sys.settrace(None)
        try:
            result = func(*args, **(kwargs or {}))
        finally:
            sys.settrace(self.trace)
        # A list of values may have millions of them.
        made = [] if func is torch.Tensor.tolist else tensors(result)
        self.steps.add((getattr(func, "__name__", ""), *(tensor.dim() for tensor in made)))
        return result

    def trace(self, frame: FrameType, event: str, _: Any) -> Callable[..., Any] | None:
        if frame.f_globals.get("__name__", "").partition(".")[0] in _NOT_THE_USERS:
            return None
        frame.f_trace_opcodes = True
        if event == "opcode":
            self.steps.add((frame.f_code, frame.f_lasti))
        return self.trace


class Probe:
    def __init__(self, model: torch.nn.Module, inputs: list[Any], fill: Filler) -> None:
        self.model, self.inputs, self._fill = model, inputs, fill
        self.shapes: Shapes = tuple(tuple(tensor.shape) for tensor in tensors(inputs))
        self.sizes = {
            (position, axis): size
            for position, shape in enumerate(self.shapes)
            for axis, size in enumerate(shape)
        }
        self._paths: dict[Shapes, Path | None] = {}
        self._host_bytes = self._calls = 0
        self.too_large: set[Shapes] = set()
        """Refused for the memory or the time that they would take, and not by the reference."""

    def at(self, shapes: Shapes) -> list[Any]:
        remaining = iter(shapes)
        return list(map_tensors(lambda tensor: tensor.new_empty(next(remaining)), self.inputs))

    def accepts(self, shapes: Shapes) -> bool:
        return self._path(shapes) is not None

    def does_the_same(self, shapes: Shapes) -> bool:
        return self._path(shapes) == self._path(self.shapes)

    def _path(self, shapes: Shapes) -> Path | None:
        if shapes not in self._paths:
            self._paths[shapes] = self._run(shapes)
        return self._paths[shapes]

    def _run(self, shapes: Shapes) -> Path | None:
        if shapes == self.shapes:
            values, tracer = OnesForValues(), _Tracer(_MOST_CALLS_OF_THE_EXAMPLE)
        else:
            self._path(self.shapes)
            values = OnesForValues(most_bytes=max(_MOST_HOST_BYTES, 2 * self._host_bytes))
            tracer = _Tracer(max(_MOST_CALLS, 2 * self._calls))
        before = sys.gettrace()
        # Python 3.12 reports opcodes only if some frame asked for them before tracing began.
        sys._getframe().f_trace_opcodes = True
        try:
            inputs = self._fill(self.at(shapes))
            with on_meta(values), tracer:
                sys.settrace(tracer.trace)
                invoke(self.model, inputs)
        except (MemoryError, _TooLong):
            self.too_large.add(shapes)
            return None
        except Exception:  # noqa: BLE001 - however the reference refuses the shapes
            return None
        finally:
            sys.settrace(before)
        if shapes == self.shapes:
            self._host_bytes, self._calls = values.largest_bytes, tracer.calls
        return frozenset(tracer.steps)
