"""Runs a network's file to find its regions, with no memory behind its weights where that is possible."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from kernelopt.errors import BadInput
from kernelopt.records import workers
from kernelopt.records.network import Survey
from kernelopt.records.operator import Rules, Source
from kernelopt.runtime.kernel import described
from kernelopt.worker.backward import needing_gradients
from kernelopt.worker.calling import invoke
from kernelopt.worker.meta_masks import let_masks_pick_all
from kernelopt.worker.network.file import NetworkFile
from kernelopt.worker.network.surveying import Surveyor
from kernelopt.worker.npu_stand_in.module import stand_in_for_npu
from kernelopt.worker.reference.values import OnesForValues, on_meta
from kernelopt.worker.trees import map_tensors, meta_like, tensors

# A CPU runs so much in some seconds.
_MOST_REAL_BYTES, _MOST_REAL_FLOPS = 2 << 30, 2e11
_GUESSED = (
    "It reads values on the host, and is too large to run here, so they were taken to be 1. "
    "For its true branches and counts, put kernelopt.capture() around real calls."
)
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


class NetworkReader(workers.NetworkReader):
    def survey(self, source: Source, rules: Rules) -> Survey:
        stand_in_for_npu()
        let_masks_pick_all()
        values, blank = _OnesBelowATape(), None
        # Loading pretrained weights is one thing that does not work on meta tensors.
        with suppress(BadInput):
            blank = _surveyed(NetworkFile(source, torch.device("meta"), rules), values)
        if blank and not values.asked:
            return blank[0]
        if blank and not _is_light(*blank):
            return replace(blank[0], notes=(*blank[0].notes, _GUESSED))
        return _surveyed(NetworkFile(source, torch.device("cpu"), rules), None)[0]


def _surveyed(file: NetworkFile, values: OnesForValues | None) -> tuple[Survey, int]:
    """With the bytes of its weights."""
    model, cases, surveyor = file.model(), file.read_cases(), Surveyor(file.rules.grad)
    for case in cases:
        inputs = map_tensors(lambda each: meta_like(each) if values and not each.is_meta else each, case)
        if file.rules.grad:
            inputs = needing_gradients(model, inputs, file.wanted_gradients(case))
        with file.running("Model.forward()"):
            if values:
                with on_meta(values), surveyor.watching(model):
                    invoke(model, inputs)
            else:
                with surveyor.watching(model):
                    invoke(model, inputs)
    words = tuple(", ".join(map(described, tensors(inputs))) for inputs in cases)
    return replace(surveyor.survey(), inputs=words), sum(each.nbytes for each in tensors(model.state_dict()))


def _is_light(survey: Survey, weight_bytes: int) -> bool:
    uses = [use for region in survey.regions for use in region.uses]
    flops = sum(call.matrix_flops * count * use.count for use in uses for call, count in use.calls)
    return max([weight_bytes, *(use.bytes for use in uses)]) <= _MOST_REAL_BYTES and flops <= _MOST_REAL_FLOPS


class _OnesBelowATape(OnesForValues):
    """A tape passes operations on whole, and it is their parts that ask for values."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.namespace == "aten" and torch._C._dispatch_has_kernel_for_dispatch_key(
            func.name(), _COMPOSITE
        ):
            with self:
                return func._op_dk(_COMPOSITE, *args, **(kwargs or {}))
        if func is torch.ops.aten.nonzero.default:
            self.asked = True
        return super().__torch_dispatch__(func, types, args, kwargs)
