"""Compares a graph's results with kernels and without. It is far coarser than the gate."""

from collections.abc import Callable, Iterable, Sequence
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


def wider_dtype(tensors: Iterable[Any]) -> torch.dtype:
    """In which a run shows what rounding does to one on these tensors. An NPU has no float64."""
    narrow = any(
        each.dtype in _HALVES or each.device.type == "npu" for each in filter(torch.is_tensor, tensors)
    )
    return torch.float32 if narrow else torch.float64


def widened(argument: Any, dtype: torch.dtype) -> Any:
    """A tensor or a dtype of floats, and any other argument as it is."""
    if torch.is_tensor(argument):
        return argument.to(widened(argument.dtype, dtype))
    is_narrower = isinstance(argument, torch.dtype) and argument in (*_HALVES, torch.float32)
    return dtype if is_narrower else argument


class _Widening(Interpreter):
    """Widens each operand as it is used, so that the weights are never held twice."""

    def __init__(self, module: GraphModule, dtype: torch.dtype) -> None:
        super().__init__(module)
        self._dtype = dtype

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target is torch.ops.aten.view.dtype:
            raise TypeError("it reads the bits of a value")
        args, kwargs = tree_map(lambda each: widened(each, self._dtype), (args, kwargs))
        return target(*args, **kwargs)


def on_the_host(results: Any) -> list[torch.Tensor]:
    """Three sets are compared, and a serving device has little memory to spare."""
    return [each.cpu() for each in tree_leaves(results) if torch.is_tensor(each)]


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
            return on_the_host([run(*given), [given[at] for at in places]])

    eager, got, dtype = results(original), results(ours), wider_dtype(inputs)
    try:
        wide = results(_Widening(original, dtype).run, lambda tensor: widened(tensor.clone(), dtype))
    except (TypeError, RuntimeError):
        wide = eager
    problems = (difference(*three) for three in zip(got, eager, wide, strict=True))
    return next((f"result {at} {problem}" for at, problem in enumerate(problems) if problem), "")


def difference(got: torch.Tensor, eager: torch.Tensor, wide: torch.Tensor) -> str:
    """`wide` was computed in a wider dtype, so it shows what rounding alone does to `eager`."""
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


def is_chaotic(eager: torch.Tensor, wide: torch.Tensor) -> bool:
    """Rounding alone changes it so much that zeros would pass for it."""
    is_float = eager.is_floating_point() and bool(eager.any())
    return is_float and not difference(torch.zeros_like(eager), eager, wide)
