"""What a sample changes in the inputs that the file makes: strides, aliasing, marks and plain floats."""

import copy
import inspect
import math
import operator
from typing import Any

import torch

from kernelopt.records.operator import Case, Sample
from kernelopt.worker.reference.arguments import with_defaults, with_value
from kernelopt.worker.reference.expected import Given, Run
from kernelopt.worker.trees import by_path, map_tensors, tensors

# A float is varied by this factor, or by this step if it is small.
_FLOAT_FACTOR, _FLOAT_STEP, _SMALL_FLOAT = 0.375, 0.25, 0.1
# These samples have the strides of the case itself. The others show that contiguous tensors work too.
_AS_GIVEN = ("real", "ragged", "large", "maximum")

Layout = str | int | list[int]


def strides_of(case: Case, sample: Sample) -> list[Layout]:
    """For each tensor argument, a kind of strides, the strides, or the position of the tensor that it is."""
    strides: list[Layout] = []
    first: dict[object, int] = {}
    arranged = {position: given for position, given in enumerate(case.arrangements) if given}
    for position, (tensor, shape) in enumerate(zip(case.overload.tensors, sample.shapes, strict=True)):
        # Indices may have to be distinct, or sorted.
        may_repeat = "float" in tensor.dtype and not tensor.written
        if sample.strides == "aliased":
            same = first.setdefault((tensor.dtype, shape), position) if may_repeat else position
            strides.append(same if same != position else "contiguous")
        elif sample.strides == "expanded" and not may_repeat:
            strides.append("contiguous")
        elif sample.strides == "contiguous" and sample.name in _AS_GIVEN and position in arranged:
            strides.append(list(arranged[position].strides(shape)))
        else:
            strides.append(sample.strides)
    return strides


def as_laid_out(inputs: list[Any], strides: list[Layout]) -> list[Any]:
    """With the values that those strides can hold."""
    given = tensors(inputs)
    for tensor, kind in zip(given, strides, strict=True):
        if isinstance(kind, int):
            tensor.copy_(given[kind])
        elif kind == "expanded" and tensor.dim():
            tensor[1:] = tensor[:1]
    return inputs


def with_marks(inputs: list[Any], case: Case, sample: Sample) -> list[Any]:
    for tensor, operand in zip(tensors(inputs), case.overload.tensors, strict=True):
        if sample.values == "masked" and tensor.is_floating_point() and tensor.dim() > 1:
            # A softmax that goes through a row in tiles then meets a tile with no finite value.
            tensor.view(-1, tensor.shape[-1])[::2, :-2] = -math.inf
        for index, mark in enumerate(operand.marks if sample.values == "marked" else ()):
            tensor.view(-1)[index + 1 :: len(operand.marks) + 2] = mark
    return inputs


def vary(
    run: Run, model: torch.nn.Module, given: Given, path: str
) -> tuple[dict[str, float], dict[str, Any]]:
    """Changes a float. Gives the attributes that changed, and the results from before."""
    inputs, before = given["input"], by_path(run(copy.deepcopy(model), map_tensors(torch.clone, given)))
    name = path.removeprefix("self.")
    if name == path:
        value = with_defaults(inspect.signature(model.forward), inputs)[path]
        inputs[:] = with_value(model.forward, inputs, path, _another(value))
        return {}, before | {
            place: leaf for place, leaf in by_path({"input": inputs}).items() if type(leaf) is float
        }
    owner, _, last = name.rpartition(".")
    setattr(model.get_submodule(owner), last, value := _another(operator.attrgetter(name)(model)))
    return {name: value}, before


def _another(value: float) -> float:
    """Of the same sign, and far enough off to show even if it is an epsilon."""
    size = abs(value)
    return math.copysign(size * _FLOAT_FACTOR if size > _SMALL_FLOAT else size + _FLOAT_STEP, value)


def require_valid_indices(model: torch.nn.Module, inputs: list[Any], sample: Sample) -> None:
    """Before the reference runs: on a device, its own check would end the process."""
    arguments = with_defaults(inspect.signature(model.forward), inputs)
    scope = {"torch": torch, "math": math, "operator": operator, "self": model, **arguments}
    for bounds in sample.indices:
        if not eval(bounds.test, scope):
            raise IndexError(f"it needs {bounds.text}")
