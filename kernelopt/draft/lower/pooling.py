"""Pooling in two and three dimensions. torch writes one dimension as two."""

import math
from collections.abc import Sequence

from kernelopt.draft.ir.build import pointwise
from kernelopt.draft.ir.dtypes import WIDE
from kernelopt.draft.ir.ops import Op
from kernelopt.draft.ir.poly import ONE, Poly, cdiv, formula, poly, product, slot, slots
from kernelopt.draft.ir.tensor import Bound, Combiner, Iota, Reindex, Value, WindowReduce
from kernelopt.draft.ir.views import expanded, spatial_names
from kernelopt.draft.lower.call import AtenCall, Lowering, Results


def per_dimension(values: Sequence[int] | int, count: int) -> list[int]:
    values = [values] if isinstance(values, int) else list(values)
    return values * (count // len(values))


def _pool(call: AtenCall) -> Results:
    args, count = call.args, 3 if "3d" in call.op else 2
    x: Value = args["self"]
    lead, rank = len(x.shape) - count, len(x.shape)
    strides = args["stride"] or args["kernel_size"]
    settings = args["kernel_size"], strides, args["padding"], args.get("dilation", 1)
    shape, indices = list(x.shape[:lead]), list(slots(lead))
    loop, inside, within_padding, overlapping = {}, [], [], False
    for at, (name, taps, stride, pad, dilation) in enumerate(
        zip(spatial_names(count), *(per_dimension(setting, count) for setting in settings), strict=True), lead
    ):
        size, reach = x.shape[at], dilation * (taps - 1) + 1
        slack = stride - 1 if args["ceil_mode"] else 0
        out = (size + 2 * pad - reach + stride + slack) // stride
        if args["ceil_mode"]:
            # No window starts in the padding at the end.
            out = formula("min(a, b)", out, cdiv(size + pad, stride))
            within_padding.append(Bound(slot(at) * stride + slot(at + count), size + 2 * pad, False))
        shape.append(call.assume.dimension(out, f"pooled_{name}"))
        indices.append(slot(at) * stride + slot(at + count) * dilation - pad)
        loop[f"pool_{name[0]}"] = poly(taps)
        if pad or args["ceil_mode"]:
            inside.append(Bound(indices[-1], size, pad > 0))
        overlapping |= reach > stride
    whole = (*shape, *loop.values())

    def over_taps(kind: Combiner, taps: Value, name: str = "pooled") -> Value:
        return WindowReduce(name, WIDE, tuple(shape), (taps,), loop, kind, overlapping)

    if "max" in call.op:
        window = Reindex(x.name, x.dtype, whole, x, tuple(indices), tuple(inside), -math.inf)
        return [over_taps("max", window)]
    total = over_taps("sum", Reindex(x.name, x.dtype, whole, x, tuple(indices), tuple(inside), 0.0))
    divisor: Value | Poly | int = args["divisor_override"] or product(loop.values())
    if not args["divisor_override"] and (counted := within_padding if args["count_include_pad"] else inside):
        one = expanded(pointwise("one", lambda: 1.0, dtype=WIDE, named=False), whole)
        ones = Reindex("one", WIDE, whole, one, slots(rank + count), tuple(counted), 0.0)
        divisor = over_taps("sum", ones, "count")
    return [pointwise("average", Op.DIV, total, divisor)]


def _adaptive(call: AtenCall) -> Results:
    x, wanted = call.args["self"], list(map(poly, call.args["output_size"]))
    lead = len(x.shape) - len(wanted)
    indices, loop = list(slots(lead)), {}
    for at, (name, out) in enumerate(zip(spatial_names(len(wanted)), wanted, strict=True), lead):
        size = x.shape[at]
        start = formula("a * b // c", slot(at), size, out, name=f"start_{name[0]}")
        span = "((a + 1) * b + c - 1) // c - d"
        taps = ONE if size == out else formula(span, slot(at), size, out, start, name=f"taps_{name[0]}")
        loop[f"pool_{name[0]}"] = taps
        indices.append(slot(at) if size == out else start + slot(at + len(wanted)))
    shape = (*x.shape[:lead], *wanted)
    taps_of_x = Reindex(x.name, x.dtype, (*shape, *loop.values()), x, tuple(indices))
    count = Iota("count", "int64", shape, product(loop.values()))
    total = WindowReduce("pooled", WIDE, shape, (taps_of_x,), loop, "sum", overlapping=True)
    return [pointwise("average", Op.DIV, total, count)]


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("max_pool2d_with_indices", "max_pool3d_with_indices"), _pool),
    **dict.fromkeys(("avg_pool2d", "avg_pool3d"), _pool),
    **dict.fromkeys(("_adaptive_avg_pool2d", "_adaptive_avg_pool3d"), _adaptive),
}
