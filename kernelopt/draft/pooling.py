"""Pooling in two and three dimensions. torch writes one dimension as two."""

import math
from collections.abc import Sequence

from kernelopt.draft.poly import ONE, Poly, cdiv, formula, poly, product, slot
from kernelopt.draft.sizes import spatial_names
from kernelopt.draft.step import Lowering, Results, Step
from kernelopt.draft.values import WIDE, Guard, Position, Reindex, Value, Window, expanded, pointwise
from kernelopt.errors import NoDraft


def per_dimension(values: Sequence[int] | int, count: int) -> list[int]:
    values = [values] if isinstance(values, int) else list(values)
    if not all(isinstance(each, int) for each in values):
        raise NoDraft("the draft does not cover a window that depends on a size")
    return values * (count // len(values))


def _pool(step: Step) -> Results:
    args, count = step.args, 3 if "3d" in step.node.op else 2
    x: Value = args["self"]
    if not x.is_float:
        raise NoDraft(f"the draft does not cover {step.node.op} on integers")
    lead, rank = len(x.shape) - count, len(x.shape)
    settings = (
        args["kernel_size"],
        args["stride"] or args["kernel_size"],
        args["padding"],
        args.get("dilation", 1),
    )
    shape, indices = list(x.shape[:lead]), list(map(slot, range(lead)))
    loop, inside, within_padding, overlapping = {}, [], [], False
    for at, (name, taps, stride, pad, dilation) in enumerate(
        zip(spatial_names(count), *(per_dimension(each, count) for each in settings), strict=True), lead
    ):
        size, reach = x.shape[at], dilation * (taps - 1) + 1
        out = (size + 2 * pad - reach + stride * (1 + args["ceil_mode"]) - args["ceil_mode"]) // stride
        if args["ceil_mode"]:
            # No window starts in the padding at the end.
            out = formula("min({0}, {1})", out, cdiv(size + pad, stride))
            within_padding.append(Guard(slot(at) * stride + slot(at + count), size + 2 * pad, False))
        shape.append(step.context.sizes.checked(out, f"pooled_{name}"))
        indices.append(slot(at) * stride + slot(at + count) * dilation - pad)
        loop[f"pool_{name[0]}"] = poly(taps)
        inside += [Guard(indices[-1], size, pad > 0)] * bool(pad or args["ceil_mode"])
        overlapping |= reach > stride
    whole = (*shape, *loop.values())

    def over_taps(kind: str, taps: Value, name: str = "pooled") -> Window:
        return Window(name, WIDE, tuple(shape), (taps,), loop, kind, overlapping)

    if "max" in step.node.op:
        return [
            over_taps("max", Reindex(x.name, x.dtype, whole, x, tuple(indices), tuple(inside), -math.inf))
        ]
    total = over_taps("sum", Reindex(x.name, x.dtype, whole, x, tuple(indices), tuple(inside), 0.0))
    divisor: Value | Poly | int = args["divisor_override"] or product(loop.values())
    if not args["divisor_override"] and (counted := within_padding if args["count_include_pad"] else inside):
        one = expanded(pointwise("one", "1.0", dtype=WIDE, named=False), whole)
        ones = Reindex("one", WIDE, whole, one, tuple(map(slot, range(rank + count))), tuple(counted), 0.0)
        divisor = over_taps("sum", ones, "count")
    return [pointwise("average", "{0} / {1}", total, divisor)]


def _adaptive(step: Step) -> Results:
    x, wanted = step.args["self"], list(map(poly, step.args["output_size"]))
    lead = len(x.shape) - len(wanted)
    indices, loop = list(map(slot, range(lead))), {}
    for at, (name, out) in enumerate(zip(spatial_names(len(wanted)), wanted, strict=True), lead):
        size = x.shape[at]
        start = formula("{0} * {1} // {2}", slot(at), size, out, name=f"start_{name[0]}")
        template = "(({0} + 1) * {1} + {2} - 1) // {2} - {3}"
        taps = ONE if size == out else formula(template, slot(at), size, out, start, name=f"taps_{name[0]}")
        loop[f"pool_{name[0]}"] = taps
        indices.append(slot(at) if size == out else start + slot(at + len(wanted)))
    shape = (*x.shape[:lead], *wanted)
    taps_of_x = Reindex(x.name, x.dtype, (*shape, *loop.values()), x, tuple(indices))
    count = Position("count", "int64", shape, product(loop.values()))
    return [
        pointwise(
            "average", "{0} / {1}", Window("pooled", WIDE, shape, (taps_of_x,), loop, "sum", True), count
        )
    ]


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(
        ("max_pool2d_with_indices", "max_pool3d_with_indices", "avg_pool2d", "avg_pool3d"), _pool
    ),
    **dict.fromkeys(("_adaptive_avg_pool2d", "_adaptive_avg_pool3d"), _adaptive),
}
