"""A candidate's backward for the present sample."""

from typing import Any

import torch

from kernelopt.worker.backward import Cotangents, Gradients, Recorded
from kernelopt.worker.candidate.orders import Orders
from kernelopt.worker.candidate.red_zones import RedZones
from kernelopt.worker.trees import map_tensors, outline, tensors

# Earlier inputs of up to so many elements are kept, to call a forward with other shapes.
_MOST_KEPT = 1 << 22


class Backward:
    def __init__(self, red_zones: RedZones) -> None:
        self._red_zones = red_zones
        self.wanted: list[str] = []
        self.gradients: Gradients = {}
        self._earlier: dict[tuple[int, str], list[Any]] = {}

    def receive(self, given: dict[str, Any], device: torch.device) -> None:
        self.wanted, self._order, self._seed = given["wanted"], given["order"], given["call_seed"]
        self._rehearsed: Gradients | None = {}
        strides = given["cotangent_strides"].replace("aliased", "contiguous")

        def laid_out(cotangent: torch.Tensor) -> torch.Tensor:
            if self._order == "summed" and cotangent.numel():
                return self._red_zones.copy_of(cotangent.flatten()[0].to(device), strides).expand_as(
                    cotangent
                )
            return self._red_zones.copy_of(cotangent.to(device), strides)

        self._cotangents: Cotangents = map_tensors(laid_out, given.get("cotangents", ()))

    def rehearse(self, model: torch.nn.Module, inputs: list[Any]) -> None:
        """If the sample has an unusual order of calls, its gradients come from here."""
        orders = Orders(model, inputs, self.wanted, self._cotangents, self._seed)
        key = id(model), repr(outline(inputs))
        others = [each for other, each in self._earlier.items() if other != key and _is_alike(each, inputs)]
        if sum(tensor.numel() for tensor in tensors(inputs)) <= _MOST_KEPT:
            self._earlier = {other: each for other, each in self._earlier.items() if other[0] == key[0]}
            self._earlier[key] = map_tensors(torch.clone, inputs)
        runs = {
            "interleaved": lambda: orders.interleaved(others[-1:] if key in self._earlier else []),
            "repeated": orders.repeated,
            "overwritten": orders.overwritten,
            "second": orders.second,
        }
        if self._order in runs:
            state = {name: tensor.clone() for name, tensor in model.state_dict().items()}
            self._rehearsed = runs[self._order]()
            for name, tensor in model.state_dict().items():
                tensor.data.copy_(state[name])

    def forward(self, model: torch.nn.Module, inputs: list[Any]) -> Recorded:
        return Recorded(model, inputs, self.wanted, seed=self._seed)

    def cotangents_of(self, recorded: Recorded) -> Cotangents:
        """Any will do for a call whose results are not compared."""
        self._cotangents = self._cotangents or recorded.cotangents(lambda like: like.new_ones(like.shape))
        return self._cotangents

    def finish(self, recorded: Recorded) -> Any:
        """Gives the forward's results."""
        self.gradients = recorded.gradients(self._cotangents)
        return map_tensors(torch.Tensor.detach, recorded.output)

    def results(self) -> dict[str, Any]:
        raised = self._rehearsed is None
        return {"cotangent": self._cotangents, "raised": raised, **(self._rehearsed or self.gradients)}


def _is_alike(one: list[Any], other: list[Any]) -> bool:
    """So that the same paths lead to its floats."""
    kinds = [[tensor.dtype for tensor in tensors(each)] for each in (one, other)]
    return kinds[0] == kinds[1] and len(one) == len(other)
