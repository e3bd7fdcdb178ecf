"""Reductions, softmax and the norms, as sums, maxima and pointwise steps."""

import math
from collections.abc import Callable
from typing import Any

from kernelopt.draft.pointwise import Arguments, promoted
from kernelopt.draft.values import ONE, Constant, Value, pointwise, product, reduce, reshape
from kernelopt.errors import NoDraft
from kernelopt.records.graph import Dim, Node

Axes = tuple[int, ...]
Results = list[Value | None]


def _axes(x: Value, dims: Any) -> Axes:
    rank = len(x.shape)
    dims = [dims] if isinstance(dims, int) else dims
    return tuple(sorted(dim % rank for dim in dims)) if dims and rank else tuple(range(rank))


def _count(x: Value, axes: Axes) -> Dim:
    return product([x.shape[axis] for axis in axes])


def _mean(name: str, x: Value, axes: Axes) -> Value:
    return pointwise(name, "{0} / {1}", reduce(f"{name}_sum", "sum", x, axes), _count(x, axes))


def _moments(x: Value, axes: Axes, correction: Any = 0) -> tuple[Value, Value, Value]:
    """The mean, the centred values and the variance, in two steps so that nothing cancels."""
    mean = _mean("mean", x, axes)
    centred = pointwise("centred", "{0} - {1}", x, mean)
    squares = reduce("squares", "sum", pointwise("square", "{0} * {0}", centred, named=False), axes)
    template = "{0} / ({1} - {2})" if correction else "{0} / {1}"
    return (
        mean,
        centred,
        pointwise("variance", template, squares, _count(x, axes), *filter(None, [correction])),
    )


def _normalised(
    centred: Value, variance: Value, eps: Constant, weight: Value | None, bias: Value | None
) -> Value:
    result = pointwise(
        "normed", "{0} * {1}", centred, pointwise("rstd", "tl.rsqrt({0} + {1})", variance, eps)
    )
    if weight is not None:
        result = pointwise("scaled", "{0} * {1}", result, weight, named=False)
    return result if bias is None else pointwise("shifted", "{0} + {1}", result, bias, named=False)


def _per_channel(value: Value | None, *shape: Dim) -> Value | None:
    return None if value is None else reshape(value, shape)


def _plain(kind: str) -> Callable[[Value, Axes, Arguments], list[Value]]:
    return lambda x, axes, args: [
        reduce({"sum": "total", "max": "peak", "min": "least"}[kind], kind, x, axes)
    ]


def _variance(x: Value, axes: Axes, args: Arguments) -> list[Value]:
    correction = args.get("correction", args.get("unbiased"))
    mean, _, variance = _moments(x, axes, 1 if correction is None else correction)
    return [variance, mean]


def _vector_norm(x: Value, axes: Axes, args: Arguments) -> list[Value]:
    order = args["ord"]
    size = pointwise("size", "tl.abs({0})", x, named=False)
    if order == 1 or math.isinf(order):
        return [reduce("norm", {1: "sum", math.inf: "max", -math.inf: "min"}[order], size, axes)]
    if order == 2:
        squares = reduce("squares", "sum", pointwise("square", "{0} * {0}", x, named=False), axes)
        return [pointwise("norm", "tl.sqrt({0})", squares)]
    if order == 0:
        raise NoDraft("the draft does not cover the 0-norm")
    powers = reduce("powers", "sum", pointwise("power", "libdevice.pow({0}, {1})", size, float(order)), axes)
    return [pointwise("norm", "libdevice.pow({0}, {1})", powers, 1 / order)]


def _exponentials(x: Value, axes: Axes) -> tuple[Value, Value, Value]:
    shifted = pointwise("shifted", "{0} - {1}", x, reduce("peak", "max", x, axes), named=False)
    exps = pointwise("exps", "tl.exp({0})", shifted)
    return shifted, exps, reduce("total", "sum", exps, axes)


def _logsumexp(x: Value, axes: Axes, args: Arguments) -> list[Value]:
    peak = pointwise(
        "shift", "tl.where(tl.abs({0}) == float('inf'), 0.0, {0})", reduce("peak", "max", x, axes)
    )
    total = reduce("total", "sum", pointwise("exps", "tl.exp({0} - {1})", x, peak), axes)
    return [pointwise("logsumexp", "tl.log({0}) + {1}", total, peak)]


_REDUCTIONS: dict[str, Callable[[Value, Axes, Arguments], list[Value]]] = {
    "sum": _plain("sum"),
    "amax": _plain("max"),
    "amin": _plain("min"),
    "max": _plain("max"),
    "min": _plain("min"),
    "mean": lambda x, axes, args: [_mean("mean", x, axes)],
    "var": _variance,
    "var_mean": _variance,
    "linalg_vector_norm": _vector_norm,
    "logsumexp": _logsumexp,
}


def _reduction(node: Node, args: Arguments) -> Results:
    kinds = [kind for kind in node.results if kind]
    x = promoted(args["self"], kinds[0].dtype)
    if not x.is_float and node.op != "sum":
        raise NoDraft(f"the draft does not cover {node.op} on integers")
    if not x.is_float:
        x = pointwise(x.name, "{0}.to(tl.int64)", x, dtype="int64", named=False)
    found = _REDUCTIONS[node.op](x, _axes(x, args.get("dim")), args)
    return [reshape(value, kind.dims) for value, kind in zip(found, kinds, strict=False)]


def _softmax(node: Node, args: Arguments) -> Results:
    shifted, exps, total = _exponentials(args["self"], _axes(args["self"], args["dim"]))
    if node.op == "_log_softmax":
        return [pointwise("log_softmax", "{0} - tl.log({1})", shifted, total)]
    return [pointwise("softmax", "{0} * (1.0 / {1})", exps, total)]


def _layer_norm(node: Node, args: Arguments) -> Results:
    x = args["input"]
    _, centred, variance = _moments(x, tuple(range(len(x.shape)))[-len(args["normalized_shape"]) :])
    return [_normalised(centred, variance, args["eps"], args["weight"], args["bias"])]


def _group_norm(node: Node, args: Arguments) -> Results:
    x, groups = args["input"], Dim.fixed(args["group"])
    members = Dim(x.shape[1].size // groups.size, f"{x.shape[1].symbol} // {groups.size}")
    _, centred, variance = _moments(
        reshape(x, (x.shape[0], groups, members, product(list(x.shape[2:])))), (2, 3)
    )
    weight, bias = (_per_channel(args[name], groups, members, ONE) for name in ("weight", "bias"))
    return [reshape(_normalised(centred, variance, args["eps"], weight, bias), x.shape)]


def _channel_norm(node: Node, args: Arguments) -> Results:
    """Batch and instance norm. In training, batch norm also gives its new running statistics."""
    x, instance = args["input"], node.op == "instance_norm"
    shape = (x.shape[1], *(ONE,) * (len(x.shape) - 2))
    weight, bias, mean, variance = (
        _per_channel(args.get(name), *shape) for name in ("weight", "bias", "running_mean", "running_var")
    )
    if mean and variance and not args.get("training", args.get("use_input_stats")):
        return [_normalised(pointwise("centred", "{0} - {1}", x, mean), variance, args["eps"], weight, bias)]
    if instance and mean:
        raise NoDraft("the draft does not cover instance norm that tracks running statistics")
    axes = tuple(range(2, len(x.shape))) if instance else (0, *range(2, len(x.shape)))
    batch_mean, centred, batch_variance = _moments(x, axes)
    results: Results = [_normalised(centred, batch_variance, args["eps"], weight, bias), None, None]
    if mean and variance:
        unbiased = pointwise("unbiased", "{0} * {1} / ({1} - 1)", batch_variance, _count(x, axes))
        for name, old, new in (("new_mean", mean, batch_mean), ("new_var", variance, unbiased)):
            moved = pointwise(name, "{0} + {2} * ({1} - {0})", old, new, args["momentum"])
            results.append(reshape(moved, (x.shape[1],)))
    return results


LOWERINGS: dict[str, Callable[[Node, Arguments], Results]] = {
    **dict.fromkeys(_REDUCTIONS, _reduction),
    "_softmax": _softmax,
    "_log_softmax": _softmax,
    "native_layer_norm": _layer_norm,
    "native_group_norm": _group_norm,
    "instance_norm": _channel_norm,
    "_native_batch_norm_legit": _channel_norm,
    "_native_batch_norm_legit_functional": _channel_norm,
    "_native_batch_norm_legit_no_training": _channel_norm,
}
