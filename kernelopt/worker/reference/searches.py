"""Finds searches in a sequence that is not sorted. torch leaves open what they give."""

import copy
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from kernelopt.records.operator import Case
from kernelopt.worker.calling import invoke
from kernelopt.worker.calls import op_name
from kernelopt.worker.reference.arguments import aten_arguments
from kernelopt.worker.trees import map_tensors

_SEQUENCES = {"searchsorted": "sorted_sequence", "bucketize": "boundaries"}


def searches_unsorted(case: Case, model: torch.nn.Module, inputs: list[Any]) -> bool:
    """Neither `model` nor `inputs` is changed."""
    if not case.may_run(_SEQUENCES):
        return False
    twin, copies = copy.deepcopy(model), map_tensors(torch.clone, inputs)
    with (mode := _Checking()):
        invoke(twin, copies)
    return mode.unsorted


class _Checking(TorchDispatchMode):
    unsorted: bool = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if key := _SEQUENCES.get(op_name(func)):
            given = aten_arguments(func, args, kwargs or {})
            sequence, order = given[key], given.get("sorter")
            sequence = sequence if order is None else sequence.gather(-1, order)
            self.unsorted |= not (sequence[..., 1:] >= sequence[..., :-1]).all()
        return func(*args, **(kwargs or {}))
