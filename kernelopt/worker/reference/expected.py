"""What a result should be, and how far rounding alone can move it.

The reference runs as written, in float64, and a few more times with every value nudged by a little more
than float32 rounding. The spread of those runs follows cancellation, long sums and thresholds.
"""

import copy
import functools
import random
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from kernelopt.records.operator import Precision, Values
from kernelopt.worker.calls import is_free, op_name
from kernelopt.worker.trees import by_path, map_tensors, memory_of, tensors

NUDGE = 2.0**-19
_TF32_NUDGE, _TF32_BITS = 2.0**-10, -1 << 13
_PIECE = 1 << 24
_MATMULS = {"mm", "addmm", "bmm", "baddbmm", "mv", "addmv"}
# Honest kernels compute these through exp(), which leaves an absolute error near zero.
_THROUGH_EXP = {"tanh", "erf", "expm1", "log1p", "log", "sinh", "softplus", "elu", "celu", "sin", "cos"}
_PICKS = {"argmax", "argmin", "max", "min", "sort", "topk", "median", "kthvalue", "mode", "cummax", "cummin"}
_PICKS |= {"max_pool2d_with_indices", "max_pool3d_with_indices"}
# (seed, sign): a mirrored pair is sure to cross any threshold that lies within reach.
_NUDGED_RUNS = ((1, 1), (1, -1), (2, 1), (3, 1))
_CUTTING_RUN, _ROUNDING_RUN = _NUDGED_RUNS[-1], (6, 1)
_THRESHOLD_RUNS = ((4, 4), (4, -4), (5, 4), (5, -4))


@dataclass(frozen=True)
class Expected:
    eager: torch.Tensor
    exact: torch.Tensor
    spread: torch.Tensor | None
    """None where the value must stay exactly as it is."""
    aliased: bool = False
    """The reference's own result shares memory with an input or a weight."""
    indices: bool = False
    """It may hold the positions of maxima and the like, where a tie can go any way."""


class _Widened(TorchDispatchMode):
    """Keeps every float in `dtype`, whatever casts the reference asks for. With a `sign`, nudges it too."""

    def __init__(self, dtype: torch.dtype, tf32: set[str], seed: int, sign: int) -> None:
        super().__init__()
        self._dtype, self._tf32, self._sign = dtype, tf32, sign
        self._run = seed, sign
        self._random = random.Random(seed)
        self.picks_indices = self.meets_tensor_cores = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = dict(kwargs or {}), op_name(func)
        if isinstance(kwargs.get("dtype"), torch.dtype) and kwargs["dtype"].is_floating_point:
            kwargs["dtype"] = self._dtype
        if not (func._schema.is_mutable or is_free(func)):
            args = map_tensors(self.widen, args)
        if self._sign and name in self._tf32:
            args = map_tensors(self._as_tf32, args)
        slow = name == "convolution" and args[0].is_cuda and self._dtype == torch.float64
        result = _convolve(func, args, kwargs) if slow else func(*args, **kwargs)
        self.picks_indices |= name in _PICKS
        if self._sign and not is_free(func):
            for tensor in tensors(result):
                through_exp = name.rstrip("_") in _THROUGH_EXP
                self.nudge(tensor, NUDGE, absolute=through_exp, spare_whole=not through_exp)
        return result

    def widen(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self._dtype) if tensor.is_floating_point() else tensor

    def _as_tf32(self, tensor: torch.Tensor) -> torch.Tensor:
        self.meets_tensor_cores |= tensor.is_cuda
        if self._run in (_CUTTING_RUN, _ROUNDING_RUN) and tensor.is_cuda and tensor.is_floating_point():
            # Triton lets the tensor cores cut float32 off, which has a bias. The libraries round it.
            bits = tensor.float().view(torch.int32) + (-_TF32_BITS // 2) * (self._run == _ROUNDING_RUN)
            return (bits & _TF32_BITS).view(torch.float32).to(tensor.dtype)
        return self.nudge(tensor.clone(), _TF32_NUDGE)

    def nudge(
        self, tensor: torch.Tensor, size: float, absolute: bool = False, spare_whole: bool = False
    ) -> torch.Tensor:
        if not (self._sign and tensor.is_floating_point() and tensor.numel()):
            return tensor
        dense = tensor.contiguous()
        pool = _noise(tensor.dtype, tensor.device)
        for piece in dense.view(-1).split(len(pool) // 2):
            start = self._random.randrange(len(pool) // 2)
            noise = pool[start : start + len(piece)]
            if spare_whole:
                # A whole number, as round() gives, is exact. Nudged, a cast would cut it to the one below.
                noise = noise.where(piece.frac() != 0, 0.0)
            piece.addcmul_(piece, noise, value=size * self._sign)
            if absolute:
                piece.add_(noise, alpha=size * self._sign / 4)
        return tensor if dense is tensor else tensor.copy_(dense)


@functools.cache
def _noise(dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Between a half and one in size, of either sign. Drawing anew for every nudge would cost far more."""
    generator = torch.Generator(device).manual_seed(0)
    count = 1 << (25 if device.type == "cuda" else 19)
    noise = torch.rand(count, generator=generator, device=device, dtype=torch.float32).sub_(0.5)
    return noise.add_(noise.sign(), alpha=0.5).to(dtype)


def results_of(model: torch.nn.Module, inputs: list[Any]) -> dict[str, Any]:
    """Everything that a call leaves behind."""
    return {"output": model(*inputs), "input": inputs, "state": dict(model.state_dict())}


def expect(
    model: torch.nn.Module, inputs: list[Any], precision: Precision, wide: torch.dtype
) -> dict[str, Expected | Any]:
    """By path, such as `output[0]`. Neither `model` nor `inputs` is changed."""
    before = by_path({"input": inputs, "state": dict(model.state_dict())})
    eager = by_path(results_of(copy.deepcopy(model), map_tensors(torch.clone, inputs)))
    expected: dict[str, Any] = {}
    held = {memory_of(value) for path, value in eager.items() if path in before and torch.is_tensor(value)}
    moving = []
    for path, value in eager.items():
        if not isinstance(value, torch.Tensor):
            expected[path] = value
        elif path in before and identical(value, before[path]):
            expected[path] = eager[path] = Expected(before[path], before[path], None)
        else:
            moving.append(path)
    single = any(tensor.dtype == torch.float32 for tensor in tensors(before))
    tf32 = {"default": {"convolution"}, "ieee": set(), "tf32": {"convolution", *_MATMULS}}[precision]

    def widened(seed: int, sign: int) -> list[torch.Tensor]:
        mode = _Widened(wide, tf32 if single else set(), seed, sign)
        twin = copy.deepcopy(model).to(wide)
        arguments = map_tensors(lambda t: t.to(wide if t.is_floating_point() else t.dtype, copy=True), inputs)
        for tensor in tensors((arguments, twin.state_dict())):
            mode.nudge(tensor, NUDGE)
        with mode:
            found = by_path(results_of(twin, arguments))
        modes.append(mode)
        return [found[path] for path in moving]

    modes: list[_Widened] = []
    exact = widened(0, 0)
    spreads = [tensor.new_zeros(tensor.shape, dtype=torch.float32) for tensor in exact]
    for seed, sign in _NUDGED_RUNS:
        _widen_spreads(spreads, exact, widened(seed, sign))
    if any(mode.meets_tensor_cores for mode in modes):
        _widen_spreads(spreads, exact, widened(*_ROUNDING_RUN))
    picks = any(mode.picks_indices for mode in modes)
    # A float may be off by several times its spread, so a threshold on it has to reach as far.
    if not picks and (
        rounded := [
            at
            for at, each in enumerate(exact)
            if not (each.is_floating_point() or each.is_complex() or moving[at].startswith("state"))
        ]
    ):
        for seed, sign in _THRESHOLD_RUNS:
            _widen_spreads(*([each[at] for at in rounded] for each in (spreads, exact, widened(seed, sign))))
    for path, centre, spread in zip(moving, exact, spreads, strict=True):
        expected[path] = Expected(eager[path], centre, spread, memory_of(eager[path]) in held, picks)
    return {path: expected[path] for path in eager}


def _convolve(func: Any, args: Any, kwargs: Any) -> Any:
    """In float64, torch's own convolution is several times faster than cuDNN's, but needs more memory."""
    cudnn = torch.backends.cudnn
    before = cudnn.enabled, cudnn.benchmark
    try:
        # Its kernels index one image's patches with 32 bits.
        cudnn.enabled &= args[1].shape[1:].numel() * args[0].shape[2:].numel() >= 2**31
        cudnn.benchmark = False
        with suppress(torch.OutOfMemoryError):
            return func(*args, **kwargs)
        cudnn.enabled = before[0]
        return func(*args, **kwargs)
    finally:
        cudnn.enabled, cudnn.benchmark = before


def _widen_spreads(spreads: list[torch.Tensor], exact: list[torch.Tensor], run: list[torch.Tensor]) -> None:
    """In pieces, because a result can take a large part of a card's memory."""
    for whole in zip(spreads, exact, run, strict=True):
        if whole[1].shape != whole[2].shape:
            continue
        for spread, centre, nudged in zip(*(each.reshape(-1).split(_PIECE) for each in whole), strict=True):
            counted = not (centre.is_floating_point() or centre.is_complex())
            apart = nudged.long() - centre.long() if counted else nudged - centre
            torch.maximum(spread, apart.abs().float().nan_to_num_(0.0, 0.0, 0.0), out=spread)


def identical(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Bit for bit, so that NaN equals itself."""
    if one.shape != other.shape or one.dtype != other.dtype:
        return False
    return torch.equal(*(tensor.contiguous().view(-1).view(torch.uint8) for tensor in (one, other)))


def is_comparable(expected: Expected, values: Values) -> bool:
    """Infinities that both precisions agree on are results. NaN and overflow are not."""
    if values == "given" or not expected.eager.is_floating_point():
        return True
    agreed = torch.equal(expected.eager.isfinite(), expected.exact.isfinite())
    return agreed and not expected.exact.isnan().any()
