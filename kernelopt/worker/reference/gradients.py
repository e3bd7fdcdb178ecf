"""The backward that a sample asks for."""

import copy
from typing import Any

import torch

from kernelopt.records.operator import Case, Sample
from kernelopt.worker.backward import Cotangents, Recorded
from kernelopt.worker.trees import map_tensors


def wanted_in(case: Case, sample: Sample) -> list[str]:
    """With NaN or an infinity, a gradient depends on how its formula is written, so none is asked for."""
    wanted = list(case.backward.wanted) if case.backward and sample.values != "special" else []
    return {"first": wanted[:1], "last": wanted[-1:]}.get(sample.backward, wanted)


def cotangents_for(
    model: torch.nn.Module, inputs: list[Any], wanted: list[str], sample: Sample
) -> Cotangents:
    """With the values that the sample's strides can hold."""

    def make(like: torch.Tensor) -> torch.Tensor:
        drawn = like.new_empty(like.shape).normal_()
        if sample.backward == "summed":
            return drawn.fill_(1 + float(torch.rand(())))
        return (
            drawn[:1].expand_as(drawn).contiguous() if sample.strides == "expanded" and like.dim() else drawn
        )

    cotangents = Recorded(copy.deepcopy(model), map_tensors(torch.clone, inputs), wanted).cotangents(make)
    used = [at for at, each in enumerate(cotangents) if each is not None]
    used = {"first": used[-1:], "last": used[:1]}.get(sample.backward, used)
    return [each if at in used else None for at, each in enumerate(cotangents)]


def results_with_gradients(
    wanted: list[str], seed: int, second: bool, model: torch.nn.Module, given: dict[str, Any]
) -> dict[str, Any]:
    """A tensor that the results do not depend on has a gradient of zeros."""
    recorded = Recorded(model, given["input"], wanted, seed=seed)
    found = (recorded.second_gradients if second else recorded.gradients)(given["cotangent"])
    gradients = {
        name: torch.zeros_like(leaf) if gradient is None else gradient
        for (name, gradient), leaf in zip(found.items(), recorded.leaves.values(), strict=True)
    }
    output = map_tensors(torch.Tensor.detach, recorded.output)
    return {"output": output, **given, "state": dict(model.state_dict()), **gradients}
