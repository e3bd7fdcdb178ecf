"""What a result should be, and how far rounding alone can move it.

The reference runs as written, in float64, and a few more times with every value nudged by a little more
than float32 rounding. The spread of those runs follows cancellation, long sums and thresholds.
"""

import copy
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from kernelopt.records.operator import Precision, Values
from kernelopt.worker.assertions import CheckedOnHost
from kernelopt.worker.calling import invoke
from kernelopt.worker.calls import is_free, op_name
from kernelopt.worker.npu_stand_in.matmul import grouped_mm
from kernelopt.worker.reference.decisions import HALVES, Deciding, Decisions, decides, follow
from kernelopt.worker.reference.latitude import PROBES, Probing, is_special, widen_latitude
from kernelopt.worker.reference.nudges import Nudger, flush
from kernelopt.worker.reference.picks import Pick, Picked, Picking, indices_in
from kernelopt.worker.reference.products import MATMULS, PRODUCTS, Products
from kernelopt.worker.reference.saved import (
    Roundings,
    as_in_fused_attention,
    is_softmax_of_attention,
    noting,
    nudging,
    with_rounded_row_sums,
)
from kernelopt.worker.reference.taint import Taint
from kernelopt.worker.trees import by_path, map_tensors, memory_of, tensors

Given = dict[str, Any]
"""The arguments as `input`, and for a backward its `cotangent`."""
Run = Callable[[torch.nn.Module, Given], dict[str, Any]]
"""As `results_of`."""

_TF32_NUDGE, _TF32_BITS = 2.0**-10, -1 << 13
_PIECE = 1 << 24
_CONVOLUTIONS = {"convolution", "convolution_backward"}
# Their results sum to zero however the operands are nudged, but not once the mean inside is rounded.
_SUBTRACT_MEANS = {"native_batch_norm_backward", "native_layer_norm_backward", "native_group_norm_backward"}
# Several ties can move a count of indices by any amount up to their number.
_COUNTS = re.compile(r"sum|count|hist|_add_?$")
# (seed, sign): a mirrored pair is sure to cross any threshold that lies within reach.
_NUDGED_RUNS = ((1, 1), (1, -1), (2, 1), (3, 1))
_CUTTING_RUN, _ROUNDING_RUN = _NUDGED_RUNS[-1], (6, 1)
_THRESHOLD_RUNS = ((4, 4), (4, -4), (5, 4), (5, -4))
# A sum of halves is often a tie. Where nudges flip those, a pair no longer mirrors itself in float32.
_FLOAT32_RUNS = ((7, 4), (7, -4), (8, 4), (8, -4))


@dataclass(frozen=True)
class Expected:
    eager: torch.Tensor
    exact: torch.Tensor
    spread: torch.Tensor | None
    """None where the value must stay exactly as it is."""
    aliased: bool = False
    """The reference's own result shares memory with an input or a weight."""
    picked: Picked | None = None
    """It holds the positions of maxima or the like, where a tie can go any way."""
    choices: tuple[torch.Tensor, ...] = ()
    """Of integers that are worked out from such positions: what each nudged run gives."""
    latitude: torch.Tensor | None = None
    """A `Latitude` for each element, if an input holds NaN or +inf."""
    decided: bool = False
    """The reference rounds or compares values that have been through half precision."""


class _Widened(TorchDispatchMode):
    """Keeps every float in `dtype`, whatever casts the reference asks for, and nudges it."""

    def __init__(
        self,
        dtype: torch.dtype,
        tf32: set[str],
        nudge: Nudger,
        decisions: Decisions,
        picks: list[Pick | None],
        given: list[torch.Tensor],
    ) -> None:
        super().__init__()
        self._by_width = {tensor.itemsize: tensor.dtype for tensor in given if tensor.is_floating_point()}
        self._dtype, self._tf32, self._nudge = dtype, tf32, nudge
        self._decisions, self._picks = decisions, iter(picks)
        self._has_picked = False
        self.from_indices = Taint()
        self.meets_tensor_cores = self.asks_for_halves = self.decides = self.multiplies = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = dict(kwargs or {}), op_name(func)
        if self._nudge.sign and name in _SUBTRACT_MEANS and args[0].numel():
            with self:
                return decomposition_table[func](*args, **kwargs)
        from_indices = self.from_indices.reaches(args) and not _COUNTS.search(name)
        if isinstance(kwargs.get("dtype"), torch.dtype) and kwargs["dtype"].is_floating_point:
            self.asks_for_halves |= kwargs["dtype"] in HALVES
            self._by_width[kwargs["dtype"].itemsize] = kwargs["dtype"]
            kwargs["dtype"] = self._dtype
        if func is torch.ops.aten.view.dtype and args[0].is_floating_point():
            # The bits are those of the float that the reference holds.
            args = args[0].to(self._by_width.get(args[1].itemsize, torch.float32)), args[1]
        if not (func._schema.is_mutable or is_free(func)):
            args = map_tensors(self.widen, args)
        if self._nudge.sign and name in self._tf32:
            args = map_tensors(self._as_tf32, args)
        if self._nudge.sign and (half := self._by_width.get(2)):
            args = as_in_fused_attention(name, args, partial(self._as_half, half))
        if name == "_grouped_mm" and [each.dim() for each in tensors((args, kwargs))] == [2, 3, 1]:
            # torch's own takes no float64.
            func, args, kwargs = grouped_mm._opoverload, tensors((args, kwargs)), {}
        slow = name == "convolution" and args[0].is_cuda and self._dtype == torch.float64
        result = _convolve(func, args, kwargs) if slow else func(*args, **kwargs)
        self.multiplies |= name in PRODUCTS
        if is_softmax_of_attention(name) and self._nudge.sign and (half := self._by_width.get(2)):
            result = with_rounded_row_sums(args[0], args[1], result, partial(self._as_half, half))
        if torch.is_tensor(result) and (
            name == "lift_fresh" or not (func._schema.is_mutable or func.is_view)
        ):
            # A new tensor may have the default dtype, and be written to later.
            result = self.widen(result)
        self.from_indices.mark(result, from_indices)
        if (indices := indices_in(name, result)) is not None:
            self.from_indices.mark(indices)
            if pick := next(self._picks, None):
                pick.meet(args[0], nudged=bool(self._nudge.sign))
                if self._has_picked or self.decides:
                    pick.admit(args[0], indices)
            self._has_picked = True
        if decides(name, args, kwargs, result):
            self.decides = True
            follow(self._decisions, name, result)
        # The backward of a maximum looks for the elements that equal it.
        if not (is_free(func) or (name in ("amax", "amin", "max", "min") and torch.is_grad_enabled())):
            for tensor in tensors(result):
                self._nudge.result(name, tensor)
                # A reference that asks for float64 may need its range.
                if (self._nudge.seed, self._nudge.sign) == _CUTTING_RUN and 8 not in self._by_width:
                    flush(tensor)
        return result

    def widen(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self._dtype) if tensor.is_floating_point() else tensor

    def _as_half(self, dtype: torch.dtype, tensor: torch.Tensor) -> torch.Tensor:
        return self._nudge(tensor.clone(), torch.finfo(dtype).eps / 2)

    def _as_tf32(self, tensor: torch.Tensor) -> torch.Tensor:
        self.meets_tensor_cores |= tensor.is_cuda
        run = self._nudge.seed, self._nudge.sign
        if run in (_CUTTING_RUN, _ROUNDING_RUN) and tensor.is_cuda and tensor.is_floating_point():
            # Triton lets the tensor cores cut float32 off, which has a bias. The libraries round it.
            bits = tensor.float().view(torch.int32) + (-_TF32_BITS // 2 if run == _ROUNDING_RUN else 0)
            cut = (bits & _TF32_BITS).view(torch.float32).to(tensor.dtype)
            return cut.masked_fill_(tensor.isnan(), torch.nan)
        return self._nudge(tensor.clone(), _TF32_NUDGE)


class _Runs:
    """Runs of the reference on copies of one model and its inputs. Each gives the results at `paths`."""

    def __init__(
        self,
        run: Run,
        model: torch.nn.Module,
        inputs: Given,
        paths: list[str],
        tf32: set[str],
        wide: torch.dtype,
    ) -> None:
        self._run = run
        self._model, self._inputs, self._paths, self._tf32, self._wide = model, inputs, paths, tf32, wide
        self._picks: list[Pick | None] = []
        self.decided = self.meets_tensor_cores = False
        self._saved: Roundings = []
        self.exact, mode = self._widened(Nudger(0, 0), nullcontext())
        self.from_indices = [mode.from_indices.reaches(result) for result in self.exact]
        self.picked: list[Picked | None] = [None] * len(paths)
        if any(self.from_indices):
            self.picked = list(map((picking := Picking()).picked, self._as_written(picking, Nudger(0, 0))))
            used = {picked.pick for picked in self.picked if picked}
            self._picks = [pick if pick in used else None for pick in picking.picks]
        halves = any(tensor.dtype in HALVES for tensor in tensors((inputs, model.state_dict())))
        self.rounds_products = mode.multiplies and (halves or mode.asks_for_halves)
        if "cotangent" in inputs and (halves or mode.asks_for_halves):
            self._as_written(noting(self._saved), Nudger(0, 0))
        if mode.decides and (halves or mode.asks_for_halves):
            self.decided = any(taken is not None for _, taken in self._decisions(Nudger(0, 0)))
        if self.decided or any(self._picks):
            self.exact = self.nudged(0, 0)

    def nudged(self, seed: int, sign: int) -> list[torch.Tensor]:
        decisions = self._decisions(Nudger(seed, sign)) if self.decided else []
        return self._widened(
            Nudger(seed, sign), nudging(self._saved, Nudger(-seed, sign)), decisions, self._picks
        )[0]

    def with_rounded_products(self) -> list[torch.Tensor]:
        self._as_written(products := Products(), Nudger(0, 0))
        decisions = self._decisions(Nudger(0, 0)) if self.decided else []
        return self._widened(Nudger(0, 0), products.rounding(), decisions)[0]

    def probed(self, probe: tuple[float, float] | None) -> list[torch.Tensor]:
        return self._widened(Nudger(0, 0), Probing(probe) if probe else nullcontext())[0]

    def _widened(
        self,
        nudge: Nudger,
        beneath: AbstractContextManager[Any],
        decisions: Decisions | None = None,
        picks: list[Pick | None] | None = None,
    ) -> tuple[list[torch.Tensor], _Widened]:
        given = tensors((self._inputs, self._model.state_dict()))
        mode = _Widened(self._wide, self._tf32, nudge, decisions or [], picks or [], given)
        twin = copy.deepcopy(self._model).to(self._wide)
        arguments = map_tensors(
            lambda t: t.to(self._wide if t.is_floating_point() else t.dtype, copy=True), self._inputs
        )
        for tensor in tensors((arguments, twin.state_dict())):
            nudge(tensor)
        with beneath, mode:
            results = by_path(self._run(twin, arguments))
        self.meets_tensor_cores |= mode.meets_tensor_cores
        return [results[path] for path in self._paths], mode

    def _as_written(self, mode: AbstractContextManager[Any], nudge: Nudger) -> list[torch.Tensor]:
        twin, arguments = copy.deepcopy(self._model), map_tensors(torch.clone, self._inputs)
        for tensor in tensors((arguments, twin.state_dict())):
            if tensor.element_size() > 2:
                nudge(tensor)
        with mode:
            results = by_path(self._run(twin, arguments))
        return [results[path] for path in self._paths]

    def _decisions(self, nudge: Nudger) -> Decisions:
        self._as_written(mode := Deciding(nudge, (nudge.seed, nudge.sign) not in _FLOAT32_RUNS), nudge)
        return mode.decisions


def results_of(model: torch.nn.Module, given: Given) -> dict[str, Any]:
    """Everything that a call leaves behind."""
    return {"output": invoke(model, given["input"]), **given, "state": dict(model.state_dict())}


def expect(
    run: Run, model: torch.nn.Module, inputs: Given, precision: Precision, wide: torch.dtype
) -> dict[str, Expected | Any]:
    """By path, such as `output[0]`. Neither `model` nor `inputs` is changed."""
    special = is_special(inputs)
    signed = [tensor for tensor in tensors(inputs) if _is_counted(tensor) and tensor.dtype.is_signed]
    risky = special or any((tensor < 0).any() for tensor in signed)
    on_device = not all(tensor.is_cpu for tensor in tensors(inputs))
    before = by_path({**inputs, "state": dict(model.state_dict())})
    with CheckedOnHost() if risky and on_device else nullcontext():
        eager = by_path(run(copy.deepcopy(model), map_tensors(torch.clone, inputs)))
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
    tf32 = {"default": _CONVOLUTIONS, "ieee": set(), "tf32": _CONVOLUTIONS | MATMULS}[precision]
    # What stands in for a cast of NaN may be used as an index.
    with CheckedOnHost() if special and on_device else nullcontext():
        runs = _Runs(run, model, inputs, moving, tf32 if single else set(), wide)
        latitudes = _latitudes(runs, [_computable(eager[path]) for path in moving]) if special else {}
        spreads, choices = _spreads(runs, latitudes, [not path.startswith("state") for path in moving])
        rounded = runs.with_rounded_products() if runs.rounds_products else []
    for spread, exact, run_result, path in zip(spreads, runs.exact, rounded, moving, strict=False):
        if exact.is_floating_point() and run_result.shape == exact.shape == eager[path].shape:
            _cover(spread, exact, run_result, _computable(eager[path]))
    for at, path in enumerate(moving):
        expected[path] = Expected(
            eager[path],
            runs.exact[at],
            spreads[at],
            aliased=memory_of(eager[path]) in held,
            picked=runs.picked[at],
            choices=tuple(choices.get(at, ())),
            latitude=latitudes.get(at),
            decided=runs.decided,
        )
    return {path: expected[path] for path in eager}


def _latitudes(runs: _Runs, eager: list[torch.Tensor]) -> dict[int, torch.Tensor]:
    latitudes = [result.new_zeros(result.shape, dtype=torch.uint8) for result in runs.exact]
    # A probe run takes its own decisions, or nothing could reach past one.
    plain = runs.probed(None) if runs.decided else runs.exact
    for probe in PROBES:
        for latitude, centre, other in zip(latitudes, plain, runs.probed(probe), strict=True):
            widen_latitude(latitude, centre, other, probe=True)
    for latitude, centre, other in zip(latitudes, runs.exact, eager, strict=True):
        widen_latitude(latitude, centre, other, probe=False)
    return dict(enumerate(latitudes))


def _spreads(
    runs: _Runs, latitudes: dict[int, torch.Tensor], thresholds: list[bool]
) -> tuple[list[torch.Tensor], dict[int, list[torch.Tensor]]]:
    """`thresholds` says which results may come from one. Also gives the `choices`, and widens `latitudes`."""
    exact = runs.exact
    spreads = [tensor.new_zeros(tensor.shape, dtype=torch.float32) for tensor in exact]
    counted = [at for at, result in enumerate(exact) if _is_counted(result) and not runs.picked[at]]
    choices: dict[int, list[torch.Tensor]] = {at: [] for at in counted if runs.from_indices[at]}

    def take_in(run: list[torch.Tensor], shares: dict[int, float]) -> None:
        for at, share in shares.items():
            if run[at].shape == exact[at].shape:
                _widen_spread(spreads[at], exact[at], run[at], share)
                if at in choices:
                    choices[at].append(run[at])
                if at in latitudes:
                    widen_latitude(latitudes[at], exact[at], run[at], probe=False)

    everything = dict.fromkeys(range(len(exact)), 1.0)
    for seed, sign in _NUDGED_RUNS:
        take_in(runs.nudged(seed, sign), everything)
    if runs.meets_tensor_cores:
        take_in(runs.nudged(*_ROUNDING_RUN), everything)
    # A float may be off by several times its spread, so a threshold on it has to reach as far.
    shares = {at: 0.5 for at, result in enumerate(exact) if runs.decided and result.is_floating_point()}
    shares |= {at: 1.0 for at in counted if thresholds[at]}
    for seed, sign in _THRESHOLD_RUNS if shares else ():
        take_in(runs.nudged(seed, sign), shares)
    for seed, sign in _FLOAT32_RUNS if runs.decided else ():
        take_in(runs.nudged(seed, sign), shares)
    return spreads, choices


def _computable(tensor: torch.Tensor) -> torch.Tensor:
    """torch has few operations on float8."""
    return tensor.float() if tensor.is_floating_point() and tensor.itemsize == 1 else tensor


def _is_counted(tensor: torch.Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex())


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


def _widen_spread(spreads: torch.Tensor, exact: torch.Tensor, run: torch.Tensor, share: float) -> None:
    """In pieces, because a result can take a large part of a device's memory."""
    pieces = (tensor.reshape(-1).split(_PIECE) for tensor in (spreads, exact, run))
    for spread, centre, nudged in zip(*pieces, strict=True):
        apart = nudged.long() - centre.long() if _is_counted(centre) else nudged - centre
        torch.maximum(spread, apart.abs().float().nan_to_num_(0.0, 0.0, 0.0).mul_(share), out=spread)


def _cover(spreads: torch.Tensor, exact: torch.Tensor, run: torch.Tensor, eager: torch.Tensor) -> None:
    """Only where eager's own errors happen to cancel, and so leave no room for those of a right run."""
    pieces = (tensor.reshape(-1).split(_PIECE) for tensor in (spreads, exact, run, eager))
    for spread, centre, other, own in zip(*pieces, strict=True):
        lacking = (other - centre).abs() / 2 - (own - centre).abs()
        torch.maximum(spread, lacking.float().nan_to_num_(0.0, 0.0, 0.0), out=spread)


def identical(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Bit for bit, so that NaN equals itself."""
    if one.shape != other.shape or one.dtype != other.dtype:
        return False
    return torch.equal(*(tensor.contiguous().view(-1).view(torch.uint8) for tensor in (one, other)))


def is_comparable(expected: Expected, values: Values) -> bool:
    """Infinities that both precisions agree on are results. NaN and overflow are not, unless meant."""
    if values == "given" or not expected.eager.is_floating_point():
        return True
    if values == "special" and expected.latitude is not None:
        return True
    agreed = torch.equal(_computable(expected.eager).isfinite(), expected.exact.isfinite())
    refused = ~expected.exact.isfinite() if values == "special" else expected.exact.isnan()
    return agreed and not refused.any()
