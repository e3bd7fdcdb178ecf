"""Reductions and softmax."""

import math
from collections.abc import Callable
from typing import Any

from kernelopt.draft.ir.build import cast, count_of, pointwise, reduce, reduced_shape, square
from kernelopt.draft.ir.composite import Moments, Softmax, SumExp, both_results
from kernelopt.draft.ir.dtypes import WIDE
from kernelopt.draft.ir.ops import Op
from kernelopt.draft.ir.poly import ONE
from kernelopt.draft.ir.tensor import Combiner, Dims, Reduce, Value
from kernelopt.draft.ir.views import expanded, reshape
from kernelopt.draft.lower.call import AtenCall, Lowering, Results
from kernelopt.draft.lower.promotion import promoted
from kernelopt.errors import NoDraft

_PLAIN_NORMS: dict[float, Combiner] = {1: "sum", math.inf: "max", -math.inf: "min"}


def _dims(x: Value, given: Any) -> Dims:
    rank = len(x.shape)
    given = [given] if isinstance(given, int) else given
    return tuple(sorted(dim % rank for dim in given)) if given and rank else tuple(range(rank))


def mean_and_variance(x: Value, dims: Dims, correction: Any = 0) -> tuple[Value, Value]:
    mean, squares = both_results(Moments("moments", WIDE, reduced_shape(x, dims), x, dims), "mean", "squares")
    count = count_of(x, dims)
    if correction:
        unbiased = pointwise("variance", lambda total, n, k: total / (n - k), squares, count, correction)
        return mean, unbiased
    return mean, pointwise("variance", Op.DIV, squares, count)


def _sum_exp(x: Value, dims: Dims, finite: bool) -> tuple[Value, Value]:
    return both_results(SumExp("sum_exp", WIDE, reduced_shape(x, dims), x, dims, finite), "shift", "total")


def _softmax(call: AtenCall) -> Results:
    x = call.args["self"]
    return [Softmax("softmax", WIDE, x.shape, x, _dims(x, call.args["dim"]))]


def _log_softmax(call: AtenCall) -> Results:
    x = call.args["self"]
    peak, total = _sum_exp(x, _dims(x, call.args["dim"]), finite=False)
    return [pointwise("log_softmax", lambda x, peak, total: x - peak - Op.LOG(total), x, peak, total)]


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
    mean, variance = mean_and_variance(x, dims, 1 if correction is None else correction)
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
    shift, total = _sum_exp(x, dims, finite=True)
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
    if not x.is_float and op not in ("sum", "any"):
        raise NoDraft(f"the draft does not cover {op} on integers")
    if not x.is_float and op == "sum" and (x is call.args["self"] or x.dtype != "int64"):
        x = cast(x, "int64")
    dims = _dims(x, call.args.get("dim"))
    keepdim = len(call.result.dims) == len(x.shape)
    shape = tuple(size for dim, size in enumerate(reduced_shape(x, dims)) if keepdim or dim not in dims)
    return [reshape(value, shape) for value in _REDUCTIONS[op](call, x, dims)]


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(_REDUCTIONS, _reduction),
    "_softmax": _softmax,
    "_log_softmax": _log_softmax,
}
