"""A call that autograd records, and its backward, for the reference and the candidates alike."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.autograd.graph import _engine_run_backward as run_backward

from kernelopt.records.execution import Training
from kernelopt.worker.calling import invoke, joined
from kernelopt.worker.dropout_masks import SameMasks
from kernelopt.worker.peak_memory import peak_bytes
from kernelopt.worker.trees import by_path, map_tensors, tensors

GRADIENT = "the gradient of "
"""Begins the name of such a result. The path of its tensor follows, as `input[0]` or `state['weight']`."""

Cotangents = Sequence[torch.Tensor | None]
"""One for each tensor of a call's results. None where no gradient flows back."""
Timing = Callable[[Callable[..., Any], list[Any]], float]
Gradients = dict[str, torch.Tensor | None]


@contextmanager
def recording() -> Iterator[None]:
    # A device's own thread would be hidden from whatever watches this one.
    with torch.enable_grad(), torch.autograd.set_multithreading_enabled(False):
        yield


def operands(model: torch.nn.Module, inputs: list[Any]) -> dict[str, torch.Tensor]:
    """The tensor arguments, weights and buffers, by path."""
    given = by_path({"input": inputs, "state": dict(model.state_dict(keep_vars=True))})
    return {path: leaf for path, leaf in given.items() if torch.is_tensor(leaf)}


def needing_gradients(model: torch.nn.Module, inputs: list[Any], wanted: Collection[str]) -> list[Any]:
    """It marks the model's own weights, and gives other tensors on the memory of the inputs."""
    inputs = list(map_tensors(torch.Tensor.detach, inputs))
    given = operands(model, inputs)
    needing = {id(tensor) for path, tensor in given.items() if path in wanted}
    for tensor in given.values():
        tensor.requires_grad_(id(tensor) in needing)
    return inputs


class Recorded:
    def __init__(
        self,
        model: torch.nn.Module,
        inputs: list[Any],
        wanted: Collection[str],
        call: Callable[..., Any] | None = None,
        seed: int | None = None,
    ) -> None:
        """`wanted` are the paths of the tensors that need gradients. A `seed` fixes any dropout."""
        inputs = needing_gradients(model, inputs, wanted)
        self.leaves = {path: tensor for path, tensor in operands(model, inputs).items() if path in wanted}
        with recording() if wanted else torch.no_grad(), nullcontext() if seed is None else SameMasks(seed):
            self.output = invoke(model if call is None else call, inputs)

    def cotangents(self, make: Callable[[torch.Tensor], torch.Tensor] = torch.randn_like) -> Cotangents:
        return [make(each.detach()) if each.requires_grad else None for each in tensors(self.output)]

    def gradients(
        self, cotangents: Cotangents, retain_graph: bool = False, create_graph: bool = False
    ) -> Gradients:
        """A result that does not fit its cotangent gives none, since the comparison will name its fault."""
        pairs = [
            (result, cotangent)
            for result, cotangent in zip(tensors(self.output), cotangents, strict=False)
            if cotangent is not None and result.requires_grad and result.shape == cotangent.shape
        ]
        found: Sequence[torch.Tensor | None] = [None] * len(self.leaves)
        if pairs:
            results, given = zip(*pairs, strict=True)
            keeps, leaves = retain_graph or create_graph, tuple(self.leaves.values())
            with recording():
                # `torch.autograd.grad` would run a user's backward with every function mode switched off.
                found = run_backward(results, given, keeps, create_graph, leaves, True, accumulate_grad=False)
        return {GRADIENT + path: each for path, each in zip(self.leaves, found, strict=True)}

    def second_gradients(self, cotangents: Cotangents) -> Gradients:
        """Those of half the first ones' squared norm. Raises RuntimeError where there are none."""
        first = tuple(
            each for each in tensors(self.gradients(cotangents, create_graph=True)) if each.requires_grad
        )
        if not first:
            raise RuntimeError("its gradients are constants")
        for leaf in self.leaves.values():
            leaf.grad = None
        with recording():
            # With no list of inputs, it reaches the node at which `once_differentiable` raises.
            run_backward(
                first, tuple(each.detach() for each in first), False, False, (), True, accumulate_grad=True
            )
        return {GRADIENT + path: leaf.grad for path, leaf in self.leaves.items()}


class TrainingStep:
    """A forward and its backward as one call, for a timer."""

    def __init__(self, model: torch.nn.Module, wanted: Collection[str], call: Callable[..., Any]) -> None:
        self._model, self._wanted, self._call = model, wanted, call
        self._cotangents: Cotangents = ()

    def forward(self, /, *args: Any, **kwargs: Any) -> Recorded:
        return Recorded(self._model, joined(args, kwargs), self._wanted, self._call)

    def __call__(self, /, *args: Any, **kwargs: Any) -> list[Any]:
        recorded = self.forward(*args, **kwargs)
        # No timer counts its first call.
        self._cotangents = self._cotangents or recorded.cotangents(_the_same_each_time)
        gradients = recorded.gradients(self._cotangents)
        return [map_tensors(torch.Tensor.detach, recorded.output), tensors(gradients)]


def timed_apart(step: TrainingStep, inputs: list[Any], time_us: Timing, total_us: float) -> Training:
    """On a device. The backward cannot run alone, so it is given what the forward leaves of the total."""
    forward_us = min(time_us(step.forward, inputs), total_us)
    peak = peak_bytes(lambda: invoke(step, inputs), tensors(inputs)[0].device)
    return Training(forward_us, total_us - forward_us, peak)


def _the_same_each_time(like: torch.Tensor) -> torch.Tensor:
    """So that two baselines can be compared."""
    if like.is_meta:
        return like.new_empty(like.shape)
    if not like.dim():
        # As `loss.backward()` gives. Some kernels save a pass then.
        return torch.ones_like(like)
    # One seed draws other numbers in another dtype, and a wider run has to get the same.
    drawn = like.new_empty(like.shape, dtype=torch.complex64 if like.is_complex() else torch.float32)
    return drawn.normal_(generator=torch.Generator(like.device).manual_seed(0)).to(like.dtype)
