"""Reductions and softmax, and layer, group, instance and batch norm."""

import math
from collections.abc import Callable
from typing import Any

from kernelopt.draft.ir.build import cast, count_of, pointwise, reduce, reduced_shape, square
from kernelopt.draft.ir.composite import Moments, Softmax, both_results, sum_exp
from kernelopt.draft.ir.dtypes import WIDE
from kernelopt.draft.ir.ops import Arg, Body, Op
from kernelopt.draft.ir.poly import ONE
from kernelopt.draft.ir.tensor import Combiner, Dims, Reduce, Shape, Value
from kernelopt.draft.ir.views import expanded, reshape
from kernelopt.draft.lower.call import AtenCall, Lowering, Results
from kernelopt.draft.lower.promotion import promoted

_PLAIN_NORMS: dict[float, Combiner] = {1: "sum", math.inf: "max", -math.inf: "min"}


def _dims(x: Value, given: Any) -> Dims:
    rank = len(x.shape)
    given = [given] if isinstance(given, int) else given
    return tuple(sorted(dim % rank for dim in given)) if given and rank else tuple(range(rank))


def _mean_and_variance(x: Value, dims: Dims, correction: Any = 0) -> tuple[Value, Value]:
    mean, squares = both_results(Moments("moments", WIDE, reduced_shape(x, dims), x, dims), "mean", "squares")
    count = count_of(x, dims)
    if correction:
        unbiased = pointwise("variance", lambda total, n, k: total / (n - k), squares, count, correction)
        return mean, unbiased
    return mean, pointwise("variance", Op.DIV, squares, count)


def _softmax(call: AtenCall) -> Results:
    x = call.args["self"]
    return [Softmax("softmax", WIDE, x.shape, x, _dims(x, call.args["dim"]))]


def _log_softmax(call: AtenCall) -> Results:
    x = call.args["self"]
    peak, total = sum_exp(x, _dims(x, call.args["dim"]), finite=False)
    return [pointwise("log_softmax", lambda x, peak, total: x - peak - Op.LOG(total), x, peak, total)]


def _sum_exp(call: AtenCall) -> Results:
    """Each row's peak and total. With those of the chunks before, the same for them all."""
    carried = "peak" in call.args
    peak, total = sum_exp(call.args["self"], (call.dim,), finite=carried or call.args["finite"])
    if not carried:
        return [peak, total]
    old_peak, old_total = call.args["peak"], call.args["total"]
    peak = pointwise(
        "chunk_peak", lambda peak, total: Op.WHERE(Op.EQ(total, 0.0), -math.inf, peak), peak, total
    )
    new = pointwise("new_peak", Op.MAX, old_peak, peak)
    shift = pointwise("shift", lambda peak: Op.WHERE(Op.EQ(peak, -math.inf), 0.0, peak), new)
    parts = (
        pointwise(
            "rescaled", lambda total, peak, shift: total * Op.EXP(peak - shift), *pair, shift, named=False
        )
        for pair in ((old_total, old_peak), (total, peak))
    )
    return [new, pointwise("new_total", Op.ADD, *parts)]


def _index_of(kind: Combiner, x: Value, dims: Dims) -> Value:
    """Over several dimensions, the place among all their elements."""
    shape = reduced_shape(x, dims)
    if count_of(x, dims) == ONE:
        return expanded(pointwise("first", lambda: Op.FULL(0, "int64"), dtype="int64", named=False), shape)
    if len(dims) > 1:
        x, dims, shape = reshape(x, (count_of(x, dims),)), (0,), (ONE,)
    return Reduce("place", "int64", shape, kind, x, dims, gives_index=True)


def _variance(call: AtenCall, x: Value, dims: Dims) -> list[Value]:
    correction = call.args.get("correction", call.args.get("unbiased"))
    mean, variance = _mean_and_variance(x, dims, 1 if correction is None else correction)
    return [variance, mean]


def _vector_norm(call: AtenCall, x: Value, dims: Dims) -> list[Value]:
    order, size = call.args["ord"], pointwise("size", Op.ABS, x, named=False)
    if order in _PLAIN_NORMS:
        return [reduce("norm", _PLAIN_NORMS[order], size, dims)]
    if order == 2:
        return [pointwise("norm", Op.SQRT, reduce("squares", "sum", square(x), dims))]
    if order == 0:
        return [reduce("norm", "sum", _is_nonzero(x), dims)]
    powers = reduce("powers", "sum", pointwise("power", Op.POW, size, float(order)), dims)
    return [pointwise("norm", Op.POW, powers, 1 / order)]


def _is_nonzero(x: Value) -> Value:
    return cast(cast(x, "bool"), WIDE)


def _logsumexp(call: AtenCall, x: Value, dims: Dims) -> list[Value]:
    shift, total = sum_exp(x, dims, finite=True)
    return [pointwise("logsumexp", lambda total, shift: Op.LOG(total) + shift, total, shift)]


def _mean(call: AtenCall, x: Value, dims: Dims) -> list[Value]:
    return [pointwise("mean", Op.DIV, reduce("total", "sum", x, dims), count_of(x, dims))]


_REDUCTIONS: dict[str, Callable[[AtenCall, Value, Dims], list[Value]]] = {
    "sum": lambda _, x, dims: [reduce("total", "sum", x, dims)],
    "amax": lambda _, x, dims: [reduce("peak", "max", x, dims)],
    "amin": lambda _, x, dims: [reduce("least", "min", x, dims)],
    "max": lambda _, x, dims: [reduce("peak", "max", x, dims), _index_of("max", x, dims)],
    "min": lambda _, x, dims: [reduce("least", "min", x, dims), _index_of("min", x, dims)],
    "argmax": lambda _, x, dims: [_index_of("max", x, dims)],
    "argmin": lambda _, x, dims: [_index_of("min", x, dims)],
    "any": lambda _, x, dims: [reduce("found", "max", _is_nonzero(x), dims)],
    "mean": _mean,
    "var": _variance,
    "var_mean": _variance,
    "linalg_vector_norm": _vector_norm,
    "logsumexp": _logsumexp,
}


def _reduction(call: AtenCall) -> Results:
    op, x = call.op, call.args["self"]
    x = x if op in ("argmax", "argmin") else promoted(x, call.result.dtype)
    if not x.is_float and op == "sum" and (x is call.args["self"] or x.dtype != "int64"):
        x = cast(x, "int64")
    dims = _dims(x, call.args.get("dim"))
    keepdim = len(call.result.dims) == len(x.shape)
    shape = tuple(size for dim, size in enumerate(reduced_shape(x, dims)) if keepdim or dim not in dims)
    return [reshape(value, shape) for value in _REDUCTIONS[op](call, x, dims)]


def _normalised(call: AtenCall, x: Value, mean: Value, variance: Value, shape: Shape) -> Value:
    """`shape` is the one in which the weight and the bias broadcast."""
    rstd = pointwise("rstd", lambda variance, eps: Op.RSQRT(variance + eps), variance, call.args["eps"])
    result = pointwise("normed", Op.MUL, pointwise("centred", Op.SUB, x, mean), rstd)
    for name, op in (("weight", Op.MUL), ("bias", Op.ADD)):
        if call.args[name] is not None:
            result = pointwise("affine", op, result, reshape(call.args[name], shape), named=False)
    return result


def _layer_norm(call: AtenCall) -> Results:
    x, count = call.args["input"], len(call.args["normalized_shape"])
    mean, variance = _mean_and_variance(x, tuple(range(len(x.shape)))[-count:])
    return [_normalised(call, x, mean, variance, x.shape[-count:])]


def _group_norm(call: AtenCall) -> Results:
    x, groups = call.args["input"], call.sizes.count(call.args["group"])
    members = call.assume.dimension(x.shape[1] // groups, "group_size")
    grouped = reshape(x, (x.shape[0], groups, members, *x.shape[2:]))
    mean, variance = _mean_and_variance(grouped, tuple(range(2, len(grouped.shape))))
    shape = (groups, members, *(ONE,) * (len(x.shape) - 2))
    return [reshape(_normalised(call, grouped, mean, variance, shape), x.shape)]


def _moved(old: Arg, new: Arg, momentum: Arg) -> Body:
    return old + momentum * (new - old)


def _channel_norm(call: AtenCall) -> Results:
    """Batch and instance norm. In training, batch norm also gives its new running statistics."""
    args, instance = call.args, call.op == "instance_norm"
    x = args["input"]
    shape = (x.shape[1], *(ONE,) * (len(x.shape) - 2))
    running = [reshape(args[name], shape) for name in ("running_mean", "running_var") if args.get(name)]
    if running and not args.get("training", args.get("use_input_stats")):
        return [_normalised(call, x, running[0], running[1], shape)]
    dims = tuple(range(2, len(x.shape))) if instance else (0, *range(2, len(x.shape)))
    mean, variance = _mean_and_variance(x, dims)
    results: Results = [_normalised(call, x, mean, variance, shape), None, None]
    unbiased = pointwise("unbiased", lambda variance, n: variance * n / (n - 1), variance, count_of(x, dims))
    for name, old, new in zip(("new_mean", "new_var"), running, (mean, unbiased), strict=False):
        moved = pointwise(name, _moved, old, new, args["momentum"], dtype=old.dtype)
        results.append(reshape(moved, (x.shape[1],)))
    return results


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(_REDUCTIONS, _reduction),
    "_softmax": _softmax,
    "_log_softmax": _log_softmax,
    "sum_exp": _sum_exp,
    "native_layer_norm": _layer_norm,
    "native_group_norm": _group_norm,
    "instance_norm": _channel_norm,
    "_native_batch_norm_legit": _channel_norm,
    "_native_batch_norm_legit_functional": _channel_norm,
    "_native_batch_norm_legit_no_training": _channel_norm,
}
