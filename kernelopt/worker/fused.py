"""Functions that torch runs as their parts, and the vendor as one kernel with one more for its backward."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from kernelopt.records.operator import Call
from kernelopt.worker.calls import FUSED_BY_THE_VENDOR, as_one
from kernelopt.worker.npu_stand_in.module import watched_by
from kernelopt.worker.trees import map_tensors, tensors

Watcher = Callable[[str, Any, Any, Any], Any]
"""Makes a call, given its name, function, arguments and keywords."""

RANDOM = ("rand", "bernoulli", "normal", "uniform", "multinomial", "native_dropout", "exponential")
# Attention's backward has five products for the forward's two, and any other has two for one.
_ATTENTION_BACKWARD, _USUAL_BACKWARD = 2.5, 2


@contextmanager
def fused_calls_through(watcher: Watcher) -> Iterator[None]:
    with _Functions(watcher), watched_by(watcher):
        yield


def listed_as_one(calls: list[Call], name: str, func: Any, args: Any, kwargs: Any) -> Any:
    """Makes the call. Whatever that adds to `calls` becomes one, and so does its backward."""
    before, whole = len(calls), list[Call]()
    result = with_one_backward(func, args, kwargs, lambda: calls.extend(map(_backward_of, whole)))
    if not any(part.op.startswith(RANDOM) for part in calls[before:]):
        calls[before:] = whole = as_one(name, calls[before:], args, kwargs, result)
    return result


def with_one_backward(func: Any, args: Any, kwargs: Any, note: Callable[[], None]) -> Any:
    """On meta tensors, it saves only its operands and results, and its backward only calls `note`."""
    needing = [each for each in tensors((args, kwargs)) if each.requires_grad]
    if not (needing and needing[0].is_meta and torch.is_grad_enabled()):
        return func(*args, **kwargs)
    with torch.no_grad():
        result = func(*args, **kwargs)
    linked = iter(_Whole.apply(note, [each.detach() for each in tensors(result)], *needing))
    return map_tensors(lambda _: next(linked), result)


def _backward_of(call: Call) -> Call:
    """It reads the operands, the results and their cotangents, and writes a gradient for each operand."""
    factor = _ATTENTION_BACKWARD if "attention" in call.op else _USUAL_BACKWARD
    return replace(
        call,
        bytes=2 * call.bytes,
        written=max(call.bytes - call.written, 0),
        matrix_flops=int(call.matrix_flops * factor),
        elements=2 * call.elements,
        work=replace(call.work, fed_bytes=2 * call.work.fed_bytes),
    )


class _Whole(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, note: Callable[[], None], results: list[Any], *operands: Any) -> Any:
        context.note, context.count = note, len(operands)
        context.save_for_backward(*operands, *results)
        context.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    def backward(context: Any, *_: Any) -> Any:
        context.note()
        return None, None, *map(torch.empty_like, context.saved_tensors[: context.count])


class _Functions(TorchFunctionMode):
    def __init__(self, watcher: Watcher) -> None:
        super().__init__()
        self._watcher = watcher

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        return (
            self._watcher(name, func, args, kwargs) if name in FUSED_BY_THE_VENDOR else func(*args, **kwargs)
        )
