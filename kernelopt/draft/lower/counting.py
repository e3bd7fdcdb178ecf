"""Searches and histograms, as counts of comparisons. They need no lookup and no atomic."""

from kernelopt.draft.ir.build import cast, pointwise, reduce
from kernelopt.draft.ir.dtypes import EXACT_IN_FLOAT32, WIDE
from kernelopt.draft.ir.graph import Assumptions
from kernelopt.draft.ir.ops import Op, ops_in
from kernelopt.draft.ir.poly import ONE, formula, product, slot
from kernelopt.draft.ir.tensor import Iota, Pointwise, Reindex, Reshape, Value, WindowReduce
from kernelopt.draft.ir.views import reshape
from kernelopt.draft.lower.call import AtenCall, Lowering, Results
from kernelopt.draft.lower.promotion import common_dtype, compared, promoted

MOST_BINS = 4096
# So few are gone through one at a time, with the values along the tile.
_FEW_BOUNDARIES = 64


def _search(call: AtenCall) -> Results:
    args = call.args
    x, boundaries = args["self"], args.get("boundaries") or args["sorted_sequence"]
    common, length = common_dtype(x, boundaries), boundaries.shape[-1]
    lead = boundaries.shape[:-1]
    edges = reshape(boundaries, (*lead, ONE, length)) if lead else boundaries
    test = Op.GT if args["right"] or args.get("side") == "right" else Op.GE
    sides = compared(edges, common), compared(reshape(x, (*x.shape, ONE)), common)
    # Written so, a NaN comes after every boundary.
    before = pointwise("before", lambda edge, x: Op.WHERE(test(edge, x), 0.0, 1.0), *sides, dtype=WIDE)
    call.assume.equal(formula(f"a <= {EXACT_IN_FLOAT32}", length), ONE)
    if 1 < length.hint <= _FEW_BOUNDARIES and x.shape:
        count: Value = WindowReduce("count", WIDE, x.shape, (before,), {"edge": length}, "sum", False)
    else:
        count = reshape(reduce("count", "sum", before, (len(x.shape),)), x.shape)
    return [cast(count, "int32")]


def _histogram(call: AtenCall) -> Results:
    x, (bins,) = promoted(call.args["self"], "float32"), call.shape
    low, high = (promoted(call.args[name], "float32") for name in ("min", "max"))
    x = reshape(x, (product(x.shape),))
    place = pointwise(
        "bin",
        lambda x, low, high, bins: Op.WHERE(
            Op.GE(x, low) & Op.LE(x, high),
            Op.FMIN(Op.FLOOR(Op.DIV_EXACT((x - low) * bins, high - low + Op.ZERO("float32"))), bins - 1.0),
            -1.0,
        ),
        *(x, low, high, bins),
    )
    each = cast(Iota("each", "int64", (bins, ONE), slot(0)), WIDE)
    call.assume.equal(formula(f"a <= {EXACT_IN_FLOAT32}", x.shape[0]), ONE)
    return [reshape(reduce("counts", "sum", _hits(place, each), (1,)), (bins,))]


def add_by_comparing(base: Value, index: Value, source: Value, assume: Assumptions) -> Value:
    """`scatter_add` into a short last dimension."""
    rank, bins = len(base.shape), base.shape[-1]
    index, source = (reshape(each, (*each.shape[:-1], ONE, each.shape[-1])) for each in (index, source))
    each = cast(Iota("each", "int64", (bins, ONE), slot(0)), WIDE)
    place = cast(cast(index, "int32"), WIDE)
    total: Value
    if _is_one(source):
        # Vector units add float32, where they may lack 64 bits.
        assume.equal(formula(f"a <= {EXACT_IN_FLOAT32}", index.shape[-1]), ONE)
        total = cast(reduce("counts", "sum", _hits(place, each), (rank,)), "int64")
    else:
        wide = cast(source, "int64")
        hits = pointwise("hits", lambda x, at, each: Op.WHERE(Op.EQ(at, each), x, 0), wide, place, each)
        total = reduce("added", "sum", hits, (rank,))
    return pointwise(base.name, Op.ADD, base, reshape(total, base.shape))


def _hits(place: Value, each: Value) -> Value:
    return pointwise("hits", lambda place, each: Op.WHERE(Op.EQ(place, each), 1.0, 0.0), place, each)


def _is_one(value: Value) -> bool:
    while isinstance(value, Reshape | Reindex) and not getattr(value, "bounds", ()):
        value = value.operand
    return isinstance(value, Pointwise) and value.operands == (1,) and ops_in(value.body) == {Op.FULL}


LOWERINGS: dict[str, Lowering] = {"searchsorted": _search, "bucketize": _search, "histc": _histogram}
