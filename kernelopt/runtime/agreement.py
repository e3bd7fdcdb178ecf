"""Compares a graph's results with kernels and without. It is far coarser than the gate."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Interpreter, Node
from torch.utils._pytree import tree_leaves, tree_map

from .aten import memory, op_of, written

_HALVES = (torch.float16, torch.bfloat16)
# Of a result's norm. TF32 and another order of sums stay well within it, through a deep network.
_SLACK = 2.0**-7
# Rounding breaks near ties the other way, as in an argmax.
_MOST_OTHER_INTEGERS = 0.05


class _InFloat32(Interpreter):
    """Widens each operand as it is used, so that the weights are never held twice."""

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target is torch.ops.aten.view.dtype:
            raise TypeError("it reads the bits of a value")
        return target(*tree_map(_widened, args), **tree_map(_widened, kwargs))


def _widened(argument: Any) -> Any:
    if torch.is_tensor(argument):
        return argument.float() if argument.dtype in _HALVES else argument
    return torch.float32 if isinstance(argument, torch.dtype) and argument in _HALVES else argument


def can_repeat(original: GraphModule) -> bool:
    """Another library's operator may keep state of its own, which a second run would change."""
    calls = (node for node in original.graph.nodes if isinstance(node.target, torch._ops.OperatorBase))
    return all(map(op_of, calls))


def disagreement(original: GraphModule, ours: Callable[..., Any], inputs: Sequence[Any]) -> str:
    """Empty if the results agree. It changes no input, and leaves the random generators as they are."""
    changed = memory([each for node in original.graph.nodes for each in written(node)])
    nodes: list[Node] = original.graph.find_nodes(op="placeholder")
    places = [at for at, node in enumerate(nodes) if changed & memory([node])]
    devices = list(
        {each.device for each in inputs if torch.is_tensor(each) and each.device.index is not None}
    )

    def results(run: Callable[..., Any], copy: Callable[..., Any] = torch.clone) -> list[torch.Tensor]:
        given = [copy(each) if at in places else each for at, each in enumerate(inputs)]
        with torch.random.fork_rng(devices, device_type=devices[0].type if devices else "cuda"):
            return list(filter(torch.is_tensor, tree_leaves([run(*given), [given[at] for at in places]])))

    eager, got = results(original), results(ours)
    try:
        wide = results(_InFloat32(original).run, lambda tensor: _widened(tensor.clone()))
    except (TypeError, RuntimeError):
        wide = eager
    problems = (difference(*three) for three in zip(got, eager, wide, strict=True))
    return next((f"result {at} {problem}" for at, problem in enumerate(problems) if problem), "")


def difference(got: torch.Tensor, eager: torch.Tensor, wide: torch.Tensor) -> str:
    """`wide` was computed in float32 at least, so it shows what rounding alone does to `eager`."""
    if (got.shape, got.dtype) != (eager.shape, eager.dtype):
        return f"is {got.dtype}{list(got.shape)}, not {eager.dtype}{list(eager.shape)}"
    wide = wide if wide.shape == eager.shape else eager
    if not (got.is_floating_point() or got.is_complex()):
        wrong, own = int(((got != eager) & (got != wide)).sum()), int((eager != wide).sum())
        fits = wrong <= 3 * own + _MOST_OTHER_INTEGERS * got.numel()
        return "" if fits else f"differs in {wrong:,} of {got.numel():,} elements"
    got, eager, wide = (each if each.is_complex() else each.float() for each in (got, eager, wide))
    # The largest float is how a mask says -inf, and its square is not finite.
    counted = (eager.abs() < 2.0**60) & (wide.abs() < 2.0**60)
    as_eager, as_wide = (torch.isclose(got, each, rtol=_SLACK, equal_nan=True) for each in (eager, wide))
    if wrong := int((~(counted | as_eager | as_wide)).sum()):
        return f"differs in {wrong:,} elements where the original is not finite"
    error, own_error, size = (
        float(torch.linalg.vector_norm(each.where(counted, 0))) for each in (got - wide, eager - wide, wide)
    )
    allowed = 3 * own_error + _SLACK * size
    return "" if error <= allowed else f"is off by {error:.3g} in norm, and rounding explains {allowed:.3g}"
