"""The ways of calling a forward and its backward that show what a candidate keeps between the two."""

import math
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import torch

from kernelopt.errors import CandidateError
from kernelopt.worker.backward import Cotangents, Gradients, Recorded, operands
from kernelopt.worker.trees import by_path, map_tensors, tensors

# So many tensors are overwritten, each after a forward of its own.
_MOST_OVERWRITTEN = 8


class Orders:
    """Each gives the gradients for `inputs`, or None where the candidate rightly raises."""

    def __init__(
        self,
        model: torch.nn.Module,
        inputs: list[Any],
        wanted: Collection[str],
        cotangents: Cotangents,
        seed: int,
    ) -> None:
        self._seed = seed
        self._model, self._inputs, self._wanted, self._cotangents = model, inputs, wanted, cotangents

    def interleaved(self, others: list[list[Any]]) -> Gradients:
        """As for a layer that is used twice, or for the micro-batches of a pipeline."""
        first = self._forward()
        scaled = map_tensors(lambda each: each * 3 if _has_floats(each) else each, self._inputs)
        for inputs in (scaled, *others):
            Recorded(self._model, map_tensors(torch.clone, inputs), self._wanted)
        return first.gradients(self._cotangents)

    def repeated(self) -> Gradients | None:
        recorded = self._forward()
        recorded.gradients(recorded.cotangents(), retain_graph=True)
        with suppress(RuntimeError):
            return recorded.gradients(self._cotangents)
        return None

    def second(self) -> Gradients | None:
        # `once_differentiable` raises only for cotangents that need gradients themselves.
        needing = map_tensors(lambda each: each.detach().requires_grad_(), self._cotangents)
        with suppress(RuntimeError):
            self._forward().second_gradients(needing)
            return self._forward().second_gradients(self._cotangents)
        return None

    def overwritten(self) -> Gradients:
        """A backward that needs a tensor which has changed since its forward has to raise."""
        recorded = self._forward()
        usual = recorded.gradients(self._cotangents)
        if not _has_nan(usual):
            for path in list(self._floats(recorded, self._inputs))[:_MOST_OVERWRITTEN]:
                self._overwrite(path)
        return usual

    def _overwrite(self, path: str) -> None:
        inputs = map_tensors(torch.clone, self._inputs)
        recorded = Recorded(self._model, inputs, self._wanted)
        tensor = self._floats(recorded, inputs)[path].detach()
        before = tensor.clone()
        tensor.fill_(math.nan)
        try:
            with suppress(RuntimeError):
                if _has_nan(recorded.gradients(self._cotangents)):
                    raise CandidateError(
                        f"its backward reads {path}, and does not notice that it was overwritten after the "
                        "forward. Keep tensors with ctx.save_for_backward, and not as attributes"
                    )
        finally:
            tensor.copy_(before)

    def _floats(self, recorded: Recorded, inputs: list[Any]) -> dict[str, torch.Tensor]:
        given = by_path({"output": recorded.output}) | operands(self._model, inputs)
        return {path: each for path, each in given.items() if _has_floats(each) and each.is_contiguous()}

    def _forward(self) -> Recorded:
        return Recorded(self._model, map_tensors(torch.clone, self._inputs), self._wanted, seed=self._seed)


def _has_floats(leaf: Any) -> bool:
    return torch.is_tensor(leaf) and leaf.is_floating_point() and leaf.element_size() > 1


def _has_nan(gradients: Gradients) -> bool:
    return any(each.cpu().isnan().any() for each in tensors(gradients))
