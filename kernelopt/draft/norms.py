"""Layer, group, instance and batch norm."""

from kernelopt.draft.poly import ONE, Poly
from kernelopt.draft.reductions import count_of, moments
from kernelopt.draft.step import Lowering, Results, Step
from kernelopt.draft.values import Value, pointwise, reshape
from kernelopt.errors import NoDraft


def _normalised(step: Step, x: Value, mean: Value, variance: Value, shape: tuple[Poly, ...]) -> Value:
    """`shape` is the one in which the weight and the bias broadcast."""
    rstd = pointwise("rstd", "tl.rsqrt({0} + {1})", variance, step.args["eps"])
    result = pointwise("normed", "{0} * {1}", pointwise("centred", "{0} - {1}", x, mean), rstd)
    for name, template in (("weight", "{0} * {1}"), ("bias", "{0} + {1}")):
        if step.args[name] is not None:
            result = pointwise("affine", template, result, reshape(step.args[name], shape), named=False)
    return result


def _layer_norm(step: Step) -> Results:
    x, count = step.args["input"], len(step.args["normalized_shape"])
    mean, variance = moments(x, tuple(range(len(x.shape)))[-count:], step.context)
    return [_normalised(step, x, mean, variance, x.shape[-count:])]


def _group_norm(step: Step) -> Results:
    x, sizes = step.args["input"], step.context.sizes
    groups = sizes.count(step.args["group"])
    members = sizes.checked(x.shape[1] // groups, "group_size")
    grouped = reshape(x, (x.shape[0], groups, members, *x.shape[2:]))
    mean, variance = moments(grouped, tuple(range(2, len(grouped.shape))), step.context)
    shape = (groups, members, *(ONE,) * (len(x.shape) - 2))
    return [reshape(_normalised(step, grouped, mean, variance, shape), x.shape)]


def _channel_norm(step: Step) -> Results:
    """Batch and instance norm. In training, batch norm also gives its new running statistics."""
    args, instance = step.args, step.node.op == "instance_norm"
    x = args["input"]
    shape = (x.shape[1], *(ONE,) * (len(x.shape) - 2))
    running = [reshape(args[name], shape) for name in ("running_mean", "running_var") if args.get(name)]
    if running and not args.get("training", args.get("use_input_stats")):
        return [_normalised(step, x, running[0], running[1], shape)]
    if instance and running:
        raise NoDraft("the draft does not cover instance norm that tracks running statistics")
    axes = tuple(range(2, len(x.shape))) if instance else (0, *range(2, len(x.shape)))
    mean, variance = moments(x, axes, step.context)
    results: Results = [_normalised(step, x, mean, variance, shape), None, None]
    unbiased = pointwise("unbiased", "{0} * {1} / ({1} - 1)", variance, count_of(x, axes))
    for name, old, new in zip(("new_mean", "new_var"), running, (mean, unbiased), strict=False):
        moved = pointwise(name, "{0} + {2} * ({1} - {0})", old, new, args["momentum"], dtype=old.dtype)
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
