"""Finds the elements that the reference allocates and never writes. A kernel may leave anything there."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from kernelopt.worker.calling import invoke
from kernelopt.worker.calls import ALLOCATIONS, op_name
from kernelopt.worker.reference.expected import Expected
from kernelopt.worker.reference.latitude import Latitude
from kernelopt.worker.trees import by_path, map_tensors


class _Filled(TorchDispatchMode):
    def __init__(self, value: float) -> None:
        super().__init__()
        self._value = value

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if op_name(func) in ALLOCATIONS and result.is_floating_point():
            result.fill_(self._value)
        return result


def sparing_unwritten(
    expect: Callable[[], dict[str, Any]], model: torch.nn.Module, inputs: list[Any]
) -> dict[str, Any]:
    """What `expect` gives, but a float is free if it is NaN only where fresh memory holds NaN."""
    with _Filled(0.0):
        expected = expect()
    with _Filled(math.nan):
        poisoned = by_path({"output": invoke(copy.deepcopy(model), map_tensors(torch.clone, inputs))})
    for path, result in poisoned.items():
        wanted = expected.get(path)
        if isinstance(wanted, Expected) and result.is_floating_point() and result.shape == wanted.eager.shape:
            free = (result != result) & (wanted.eager == 0)
            if free.any():
                latitude = (free * int(Latitude.ANY)).to(torch.uint8)
                latitude = latitude if wanted.latitude is None else latitude.maximum(wanted.latitude)
                expected[path] = replace(wanted, latitude=latitude)
    return expected
