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
from kernelopt.worker.trees import by_path, map_tensors, tensors


class _Filled(TorchDispatchMode):
    def __init__(self, value: float) -> None:
        super().__init__()
        self._value = value

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if op_name(func) in ALLOCATIONS and result.is_floating_point():
            result.fill_(self._value)
        return result


class _UngroupedAsNan(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, given = func(*args, **(kwargs or {})), tensors((args, kwargs))
        if not op_name(func).endswith("grouped_mm") or [each.dim() for each in given] != [2, 3, 1]:
            return result
        past_the_end = torch.arange(len(result), device=result.device) >= given[2].max()
        return torch.where(past_the_end[:, None], math.nan, result)


def sparing_unwritten(
    expect: Callable[[], dict[str, Any]], model: torch.nn.Module, inputs: list[Any]
) -> dict[str, Any]:
    """What `expect` gives, but a float is free if it is NaN only where fresh memory holds NaN."""
    with _Filled(0.0):
        expected = expect()
    return _spared(expected, _Filled(math.nan), model, inputs, lambda eager: eager == 0)


def sparing_ungrouped(expected: dict[str, Any], model: torch.nn.Module, inputs: list[Any]) -> dict[str, Any]:
    """A grouped matmul leaves the rows past its last group unwritten, so what comes of them is free."""
    return _spared(expected, _UngroupedAsNan(), model, inputs, lambda eager: eager == eager)


def _spared(
    expected: dict[str, Any],
    poison: TorchDispatchMode,
    model: torch.nn.Module,
    inputs: list[Any],
    may_be_free: Callable[[torch.Tensor], torch.Tensor],
) -> dict[str, Any]:
    with poison:
        poisoned = by_path({"output": invoke(copy.deepcopy(model), map_tensors(torch.clone, inputs))})
    for path, result in poisoned.items():
        wanted = expected.get(path)
        if isinstance(wanted, Expected) and result.is_floating_point() and result.shape == wanted.eager.shape:
            free = (result != result) & may_be_free(wanted.eager)
            if free.any():
                latitude = (free * int(Latitude.ANY)).to(torch.uint8)
                latitude = latitude if wanted.latitude is None else latitude.maximum(wanted.latitude)
                expected[path] = replace(wanted, latitude=latitude)
    return expected
