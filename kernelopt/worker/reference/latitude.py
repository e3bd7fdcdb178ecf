"""Which results of non-finite inputs depend on how an operation is carried out.

Wherever an operation's result is not determined, a probe run puts something else in its place. A result of
the operator that is the same in every such run is determined, and a kernel has to give it.
"""

import math
import re
from collections.abc import Iterator
from enum import IntEnum
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from kernelopt.worker.calls import is_free, op_name
from kernelopt.worker.trees import map_tensors, tensors


class Latitude(IntEnum):
    NONE = 0
    NON_FINITE = 1
    """NaN or either infinity."""
    ANY = 2


# What stands in for a non-finite value of unknown kind, and for any value at all. A zero may be skipped.
PROBES = ((math.nan, math.nan), (math.inf, 1e4), (-math.inf, -1e4), (math.nan, 0.0))
_PRODUCTS = re.compile(r"(mm|mv|dot)_?$|^convolution$")
# By the order and the form of their sums, these give an infinity or NaN.
_ACCUMULATES = re.compile(r"sum|mean|prod|^var|^std|norm|loss|trace|lerp|logaddexp|_add_?$")
# These may carry a non-finite value anywhere in one item of a batch, or stop it at a weight of zero.
_SPREADS = re.compile(r"attention|transformer|(linear|cubic)\dd|grid_sampler")
_SPREADS_EVERYWHERE = re.compile(r"fft|rnn|lstm|gru|dist|^_?linalg_(?!vector_norm|cross)")
# At -inf their formulas give NaN, and their limit is 0.
_GATED = {"gelu", "silu", "mish", "hardswish"}
_MODULAR = {"remainder", "fmod", "floor_divide"}
# At a pole, the sign of a zero decides that of the infinity.
_POLES = {"div", "reciprocal", "rsqrt", "pow"}
_HUGE = 1e15


def is_special(inputs: Any) -> bool:
    """-inf alone is an everyday mask."""
    return any(not high < math.inf for _, high in _extremes(inputs))


def _has_non_finite(tree: Any) -> bool:
    return any(not -math.inf < low <= high < math.inf for low, high in _extremes(tree))


def _extremes(tree: Any) -> Iterator[tuple[float, float]]:
    for tensor in tensors(tree):
        if tensor.is_floating_point() and tensor.numel():
            wide = tensor.float() if tensor.element_size() == 1 else tensor
            yield wide.min().item(), wide.max().item()


class Probing(TorchDispatchMode):
    def __init__(self, probe: tuple[float, float]) -> None:
        super().__init__()
        self._non_finite, self._anything = probe

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, op_name(func)
        if is_free(func) or not (name.rstrip("_") in _POLES or _has_non_finite((args, kwargs))):
            return func(*args, **kwargs)
        # Batch norm changes its running statistics, though its schema does not say so.
        changed = slice(3, 5) if "batch_norm" in name else slice(0)
        before, tamed = map_tensors(torch.clone, args), map_tensors(_without_infinities, args)
        result = func(*args, **kwargs)
        others = tensors((func(*tamed, **map_tensors(torch.clone, kwargs)), tamed[changed]))
        for at, (tensor, other) in enumerate(zip(tensors((result, args[changed])), others, strict=True)):
            if tensor.shape != other.shape or tensor.is_complex():
                continue
            if not tensor.is_floating_point():
                if name in ("_to_copy", "copy_") and tensor.dtype != torch.bool:
                    source = before[1] if name == "copy_" else before[0]
                    tensor.masked_fill_(~source.isfinite(), self._integer(tensor.dtype))
                continue
            free = _undefined(func, before, kwargs, tensor) if at == 0 else None
            tensor.masked_fill_(_of_unknown_kind(name.rstrip("_"), tensor, other), self._non_finite)
            if free is not None:
                tensor.masked_fill_(free, self._anything)
        return result

    def _integer(self, dtype: torch.dtype) -> int:
        limits = torch.iinfo(dtype)
        return 1 if math.isnan(self._anything) else limits.max if self._anything > 0 else limits.min


def _without_infinities(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.nan_to_num(math.nan, 1.0, -1.0) if tensor.is_floating_point() else tensor.clone()


def _of_unknown_kind(name: str, result: torch.Tensor, tamed: torch.Tensor) -> torch.Tensor:
    """`tamed` is the result with no infinity among the operands. A NaN in it is one in any kernel."""
    loose = name in _GATED or _ACCUMULATES.search(name) or _PRODUCTS.search(name)
    unknown = (~result.isfinite() if loose else result.isnan()) & ~tamed.isnan()
    return unknown | tamed.isinf() & result.isinf() if name in _POLES else unknown


def _undefined(func: Any, args: Any, kwargs: dict[str, Any], result: torch.Tensor) -> torch.Tensor | None:
    name = op_name(func).rstrip("_")
    if name in _GATED:
        return torch.isneginf(args[0])
    if name in _MODULAR or kwargs.get("rounding_mode"):
        return torch.stack(
            [operand.isinf().to(result.device).expand_as(result) for operand in tensors(args)]
        ).any(0)
    if name == "_safe_softmax":
        return ~torch.amax(args[0], args[1], keepdim=True).isfinite()
    if _PRODUCTS.search(name):
        # A kernel may skip zeros, such as padding or half of a triangular matrix.
        skipped = ~result.isfinite() & (torch.abs(func(*map_tensors(_marked, args), **kwargs)) < _HUGE / 1e6)
        if name != "convolution":
            return skipped
        # Winograd's method, the FFT and filters that are padded with zeros all reach further.
        everywhere = not result.is_cpu or _has_non_finite(args[1])
        return skipped | result.isfinite() & (_items_hit(args[:1], result) | everywhere)
    if _SPREADS.search(name):
        # In a mask, -inf is at home.
        masks = [mask for mask in tensors((args[3:], kwargs)) if mask.is_floating_point() and mask.dim()]
        return _items_hit(args[:3], result) | _has_non_finite([mask.amax(-1) for mask in masks])
    return result.new_ones((), dtype=torch.bool) if _SPREADS_EVERYWHERE.search(name) else None


def _marked(tensor: torch.Tensor) -> torch.Tensor:
    return (tensor != 0).to(tensor.dtype).masked_fill_(~tensor.isfinite(), _HUGE)


def _items_hit(operands: Any, result: torch.Tensor) -> torch.Tensor:
    """The items of the batch that have a non-finite operand, in a shape that broadcasts to the result's."""
    hit = result.new_zeros(len(result), dtype=torch.bool)
    for operand in tensors(operands):
        bad = ~operand.isfinite()
        hit |= bad.reshape(len(hit), -1).any(1) if operand.shape[:1] == hit.shape else bad.any()
    return hit.view(-1, *(1,) * (result.dim() - 1))


def widen_latitude(latitude: torch.Tensor, centre: torch.Tensor, other: torch.Tensor, probe: bool) -> None:
    """Takes in another run. Only in a probe run does it count that finite values differ."""
    if other.shape != centre.shape:
        return
    other = other.float() if other.is_floating_point() and other.element_size() == 1 else other
    finite, both = centre.isfinite(), centre.isfinite() & other.isfinite()
    rtol = 1e-9 if centre.is_floating_point() else 0.0
    differs = ~torch.isclose(centre, other.to(centre.dtype), rtol, atol=0.0, equal_nan=True)
    needed = torch.where(finite | other.isfinite(), int(Latitude.ANY), int(Latitude.NON_FINITE))
    torch.maximum(latitude, (needed * (differs if probe else differs & ~both)).to(latitude), out=latitude)
