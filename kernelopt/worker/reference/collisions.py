"""Finds indexed writes of different values to one place. torch leaves open which of them wins."""

import copy
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from kernelopt.records.operator import Case
from kernelopt.worker.calling import invoke
from kernelopt.worker.calls import op_name
from kernelopt.worker.reference.arguments import aten_arguments
from kernelopt.worker.trees import map_tensors

_WRITES = ("index_put", "scatter", "index_copy")


def writes_by_index(case: Case) -> bool:
    return case.may_run(_WRITES)


def collides(model: torch.nn.Module, inputs: list[Any]) -> bool:
    """Neither `model` nor `inputs` is changed."""
    twin, copies = copy.deepcopy(model), map_tensors(torch.clone, inputs)
    mode = _ReadingBack()
    with mode:
        invoke(twin, copies)
    return mode.lost


class _ReadingBack(TorchDispatchMode):
    """A value that cannot be read back from its place was overwritten by another."""

    lost: bool = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), op_name(func).removesuffix("_")
        given = aten_arguments(func, args, kwargs or {}) if name in _WRITES else {}
        if name == "index_put" and not given.get("accumulate"):
            self._compare(torch.ops.aten.index(result, given["indices"]), given["values"])
        elif name == "index_copy":
            self._compare(result.index_select(given["dim"], given["index"]), given["source"])
        elif "src" in given and "reduce" not in given:
            index = given["index"]
            self._compare(result.gather(given["dim"], index), given["src"][tuple(map(slice, index.shape))])
        return result

    def _compare(self, found: torch.Tensor, written: torch.Tensor) -> None:
        self.lost |= not ((found == written) | (found != found) & (written != written)).all()
