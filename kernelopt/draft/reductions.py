"""Reductions and softmax, as sums, maxima and pointwise steps."""

import math
from collections.abc import Callable
from typing import Any

from kernelopt.draft.pointwise import cast, promoted
from kernelopt.draft.poly import ONE, Poly, product
from kernelopt.draft.stages import Axes, pieces_of, staged
from kernelopt.draft.step import Context, Lowering, Results, Step
from kernelopt.draft.values import WIDE, Reduce, Value, expanded, pointwise, reduce, reshape
from kernelopt.errors import NoDraft

_FINITE = "tl.where(tl.abs({0}) == float('inf'), 0.0, {0})"


def _axes(x: Value, dims: Any) -> Axes:
    rank = len(x.shape)
    dims = [dims] if isinstance(dims, int) else dims
    return tuple(sorted(dim % rank for dim in dims)) if dims and rank else tuple(range(rank))


def count_of(x: Value, axes: Axes) -> Poly:
    return product(x.shape[axis] for axis in axes)


def _square(x: Value) -> Value:
    return pointwise("square", "{0} * {0}", x, named=False)


def moments(x: Value, axes: Axes, context: Context, correction: Any = 0) -> tuple[Value, Value]:
    """The mean and the variance. Squares are always taken about a mean, so that nothing cancels."""
    count = count_of(x, axes)
    mean: Value
    if pieces := pieces_of(x, axes, context, 0.0, passes=2):
        sums = reduce("partial_sum", "sum", pieces.values, pieces.inner)
        means = pointwise("partial_mean", "{0} / {1}", sums, pieces.count)
        centred = pieces.padded(pointwise("centred", "{0} - {1}", pieces.values, means), 0.0)
        within = reduce("partial_squares", "sum", _square(centred), pieces.inner)
        mean = pointwise("mean", "{0} / {1}", reduce("total", "sum", sums, pieces.outer), count)
        apart = _square(pointwise("apart", "{0} - {1}", means, mean))
        both = pointwise("spread", "{0} + {1} * {2}", within, apart, pieces.count, named=False)
        mean, squares = pieces.finished(mean), pieces.finished(reduce("squares", "sum", both, pieces.outer))
    else:
        mean = pointwise("mean", "{0} / {1}", reduce("total", "sum", x, axes), count)
        squares = reduce("squares", "sum", _square(pointwise("centred", "{0} - {1}", x, mean)), axes)
    template = "{0} / ({1} - {2})" if correction else "{0} / {1}"
    return mean, pointwise("variance", template, squares, count, *filter(None, [correction]))


def exponentials(x: Value, axes: Axes, context: Context, finite: bool) -> tuple[Value, Value]:
    """A shift that keeps exp() in range, and the sum of exp(x - shift)."""

    def shift_of(peak: Value, finite: bool) -> Value:
        return pointwise("shift", _FINITE, peak) if finite else peak

    if pieces := pieces_of(x, axes, context, -math.inf, passes=2):
        peaks = reduce("partial_peak", "max", pieces.values, pieces.inner, may_skip_nan=True)
        exps = pointwise("exps", "tl.exp({0} - {1})", pieces.values, shift_of(peaks, True))
        sums = reduce("partial_total", "sum", exps, pieces.inner)
        shift = shift_of(reduce("peak", "max", peaks, pieces.outer, may_skip_nan=True), finite)
        scaled = pointwise("scaled", "{0} * tl.exp({1} - {2})", sums, peaks, shift, named=False)
        return pieces.finished(shift), pieces.finished(reduce("total", "sum", scaled, pieces.outer))
    shift = shift_of(reduce("peak", "max", x, axes, may_skip_nan=True), finite)
    return shift, reduce("total", "sum", pointwise("exps", "tl.exp({0} - {1})", x, shift), axes)


def _softmax(step: Step) -> Results:
    x = step.args["self"]
    axes = _axes(x, step.args["dim"])
    peak, total = exponentials(x, axes, step.context, finite=False)
    if step.node.op == "_log_softmax":
        return [pointwise("log_softmax", "{0} - {1} - tl.log({2})", x, peak, total)]
    result = pointwise("softmax", "{0} * (1.0 / {1})", pointwise("exps", "tl.exp({0} - {1})", x, peak), total)
    if axes == (len(x.shape) - 1,):
        step.context.softmaxes[result] = x
    return [result]


def _position_of(kind: str, x: Value, axes: Axes) -> Value:
    """Over several dimensions, the place among all their elements."""
    shape = tuple(ONE if axis in axes else size for axis, size in enumerate(x.shape))
    if count_of(x, axes) == ONE:
        return expanded(pointwise("first", "tl.full([], 0, tl.int64)", dtype="int64", named=False), shape)
    if len(axes) > 1:
        x, axes, shape = reshape(x, (count_of(x, axes),)), (0,), (ONE,)
    return Reduce("place", "int64", shape, f"arg{kind}", x, axes)


def _extreme(kind: str, step: Step, x: Value, axes: Axes) -> list[Value]:
    value = staged({"max": "peak", "min": "least"}[kind], kind, x, axes, step.context)
    return [value, _position_of(kind, x, axes)]


def _variance(step: Step, x: Value, axes: Axes) -> list[Value]:
    correction = step.args.get("correction", step.args.get("unbiased"))
    return list(moments(x, axes, step.context, 1 if correction is None else correction))[::-1]


def _vector_norm(step: Step, x: Value, axes: Axes) -> list[Value]:
    order, context = step.args["ord"], step.context
    size = pointwise("size", "tl.abs({0})", x, named=False)
    if order == 1 or math.isinf(order):
        return [staged("norm", {1: "sum", math.inf: "max", -math.inf: "min"}[order], size, axes, context)]
    if order == 2:
        return [pointwise("norm", "tl.sqrt({0})", staged("squares", "sum", _square(x), axes, context))]
    if order == 0:
        return [staged("norm", "sum", cast(cast(x, "bool"), WIDE), axes, context)]
    powers = staged(
        "powers", "sum", pointwise("power", "libdevice.pow({0}, {1})", size, float(order)), axes, context
    )
    return [pointwise("norm", "libdevice.pow({0}, {1})", powers, 1 / order)]


def _logsumexp(step: Step, x: Value, axes: Axes) -> list[Value]:
    shift, total = exponentials(x, axes, step.context, finite=True)
    return [pointwise("logsumexp", "tl.log({0}) + {1}", total, shift)]


def _mean(step: Step, x: Value, axes: Axes) -> list[Value]:
    return [pointwise("mean", "{0} / {1}", staged("total", "sum", x, axes, step.context), count_of(x, axes))]


_REDUCTIONS: dict[str, Callable[[Step, Value, Axes], list[Value]]] = {
    "sum": lambda step, x, axes: [staged("total", "sum", x, axes, step.context)],
    **dict.fromkeys(("amax", "max"), lambda step, x, axes: _extreme("max", step, x, axes)),
    **dict.fromkeys(("amin", "min"), lambda step, x, axes: _extreme("min", step, x, axes)),
    "argmax": lambda step, x, axes: [_position_of("max", x, axes)],
    "argmin": lambda step, x, axes: [_position_of("min", x, axes)],
    "any": lambda step, x, axes: [staged("found", "max", cast(cast(x, "bool"), WIDE), axes, step.context)],
    "mean": _mean,
    "var": _variance,
    "var_mean": _variance,
    "linalg_vector_norm": _vector_norm,
    "logsumexp": _logsumexp,
}


def _reduction(step: Step) -> Results:
    op, x = step.node.op, step.args["self"]
    x = x if op in ("argmax", "argmin") else promoted(x, step.result.dtype)
    if not x.is_float and op not in ("sum", "any"):
        raise NoDraft(f"the draft does not cover {op} on integers")
    if not x.is_float and op == "sum" and (x is step.args["self"] or x.dtype != "int64"):
        x = pointwise(x.name, "{0}.to(tl.int64)", x, dtype="int64", named=False)
    axes = _axes(x, step.args.get("dim"))
    kept = len(step.result.dims) == len(x.shape)
    shape = tuple(
        ONE if axis in axes else size for axis, size in enumerate(x.shape) if kept or axis not in axes
    )
    return [reshape(value, shape) for value in _REDUCTIONS[op](step, x, axes)]


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(_REDUCTIONS, _reduction),
    "_softmax": _softmax,
    "_log_softmax": _softmax,
}
