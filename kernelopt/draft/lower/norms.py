"""Layer, group, instance and batch norm."""

from kernelopt.draft.ir.build import count_of, pointwise
from kernelopt.draft.ir.ops import Arg, Body, Op
from kernelopt.draft.ir.poly import ONE
from kernelopt.draft.ir.tensor import Shape, Value
from kernelopt.draft.ir.views import reshape
from kernelopt.draft.lower.call import AtenCall, Lowering, Results
from kernelopt.draft.lower.reductions import mean_and_variance
from kernelopt.errors import NoDraft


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
    mean, variance = mean_and_variance(x, tuple(range(len(x.shape)))[-count:])
    return [_normalised(call, x, mean, variance, x.shape[-count:])]


def _group_norm(call: AtenCall) -> Results:
    x, groups = call.args["input"], call.sizes.count(call.args["group"])
    members = call.assume.dimension(x.shape[1] // groups, "group_size")
    grouped = reshape(x, (x.shape[0], groups, members, *x.shape[2:]))
    mean, variance = mean_and_variance(grouped, tuple(range(2, len(grouped.shape))))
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
    if instance and running:
        raise NoDraft("the draft does not cover instance norm that tracks running statistics")
    dims = tuple(range(2, len(x.shape))) if instance else (0, *range(2, len(x.shape)))
    mean, variance = mean_and_variance(x, dims)
    results: Results = [_normalised(call, x, mean, variance, shape), None, None]
    unbiased = pointwise("unbiased", lambda variance, n: variance * n / (n - 1), variance, count_of(x, dims))
    for name, old, new in zip(("new_mean", "new_var"), running, (mean, unbiased), strict=False):
        moved = pointwise(name, _moved, old, new, args["momentum"], dtype=old.dtype)
        results.append(reshape(moved, (x.shape[1],)))
    return results


LOWERINGS: dict[str, Lowering] = {
    "native_layer_norm": _layer_norm,
    "native_group_norm": _group_norm,
    "instance_norm": _channel_norm,
    "_native_batch_norm_legit": _channel_norm,
    "_native_batch_norm_legit_functional": _channel_norm,
    "_native_batch_norm_legit_no_training": _channel_norm,
}
