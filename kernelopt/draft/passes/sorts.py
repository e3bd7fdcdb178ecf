"""The ways to rank a row. All are stable, and as in torch NaN comes above infinity."""

import math

from kernelopt.draft.ir.build import cast, pointwise, reduce
from kernelopt.draft.ir.composite import Sort
from kernelopt.draft.ir.dtypes import WIDE
from kernelopt.draft.ir.graph import TensorGraph
from kernelopt.draft.ir.ops import Arg, Body, Op
from kernelopt.draft.ir.poly import ONE, Poly, is_static, slot, slots
from kernelopt.draft.ir.tensor import Extern, Iota, Reindex, Scatter, Value
from kernelopt.draft.ir.views import along, expanded, reshape, stored
from kernelopt.draft.passes.rewrite import rewrite
from kernelopt.draft.passes.templates import template_call
from kernelopt.draft.policy import PassContext

Ranked = tuple[Value, Value]
"""Values and places."""

# Up to this many, picking the best again and again beats a sort.
_MOST_PICKED = 128
# The template moves the place of a NaN by this much.
_NAN_OFFSET = 2.0**23
# Of an integer, float32 holds so many bits with room for their differences.
_DIGIT_BITS = 22


def implement_sorts(graph: TensorGraph, context: PassContext) -> list[str]:
    """Picks the few best, sorts keys in a template, or counts what comes before each element."""
    return rewrite(graph, context, Sort, _picked_one_by_one, _sorted_floats, _sorted_keys, _ranks_by_counting)


def _picked_one_by_one(sort: Sort, context: PassContext) -> Ranked | None:
    count, falling = sort.shape[-1], sort.falling
    if not (sort.is_float and is_static(count) and count.hint <= _MOST_PICKED):
        return None
    call = template_call("top_k", sort, (sort.operand, ", ", count, ", ", falling), context)
    keys, places = (
        Extern(name, WIDE, sort.shape, (call, f"[{at}]")) for at, name in enumerate(("keys", "places"))
    )
    is_nan = pointwise(
        "is_nan", lambda at: at < 0.0 if falling else Op.GE(at, _NAN_OFFSET), places, dtype="bool"
    )
    moved = -_NAN_OFFSET if falling else _NAN_OFFSET
    top = pointwise(
        "top", lambda key, nan: Op.WHERE(nan, math.nan, key if falling else Op.FNEG(key)), keys, is_nan
    )
    return top, cast(
        pointwise("place", lambda at, nan: Op.WHERE(nan, at - moved, at), places, is_nan), "int32"
    )


def _sorted_floats(sort: Sort, context: PassContext) -> Ranked | None:
    """NaN is sorted as infinity, and put back by its count."""
    if sort.with_places or not sort.is_float:
        return None
    x, sign, last = sort.operand, -1.0 if sort.falling else 1.0, len(sort.shape) - 1
    keys = pointwise("key", lambda x: Op.WHERE(Op.NE(x, x), math.inf, x) * sign, x)
    nans = reduce("nans", "sum", pointwise("is_nan", lambda x: Op.WHERE(Op.NE(x, x), 1.0, 0.0), x), (last,))
    position = slot(0) if sort.falling else x.shape[-1] - 1 - slot(0)
    from_top = cast(Iota("from_top", "int64", sort.shape[-1:], position), WIDE)
    ranked = _first(_rising(keys, context), sort.shape[-1])
    values = pointwise(
        "ranked", lambda key, at, nans: Op.WHERE(at < nans, math.nan, key * sign), ranked, from_top, nans
    )
    return values, values


def _sorted_keys(sort: Sort, context: PassContext) -> Ranked | None:
    """Half of a key is its place, so 64 bits take two sorts: by the low half, and then by the high."""
    if not context.policy.sorts_integers:
        return None

    def places_by(keys: Value) -> Value:
        places = Iota("place", "int64", keys.shape[-1:], slot(0))
        both = pointwise("key", lambda key, at: Op.SHL(key, 32) + at, cast(keys, "int64"), places)
        return pointwise("place", lambda both: Op.CAST(both, "int32"), _rising(both, context), dtype="int32")

    keys = _integer_keys(sort)
    if keys.dtype == "int64":
        first = places_by(pointwise("low", lambda key: Op.XOR(Op.CAST(key, "int32"), -(2**31)), keys))
        places = _taken(first, places_by(pointwise("high", lambda key: Op.SHR(key, 32), _taken(keys, first))))
    else:
        places = places_by(keys)
    places = _first(places, sort.shape[-1])
    return _taken(sort.operand, places), places


def _ranks_by_counting(sort: Sort, context: PassContext) -> Ranked:
    """Its work grows with the square of a row's length, but needs only arithmetic in float32."""
    x, keys = sort.operand, _integer_keys(sort)
    *rows, length = x.shape
    places = Iota("place", "int64", (length,), slot(0))
    # Each digit outweighs all below it, so rounding cannot change the sign of this sum.
    apart = pointwise("apart", Op.MUL, _differences(cast(places, WIDE)), 2.0**-24)
    for low in range(0, 64 if keys.dtype == "int64" else 32, _DIGIT_BITS):
        digits = _differences(stored(_digit(keys, low)))
        weight = 2.0 ** (low + low // _DIGIT_BITS)
        apart = pointwise("apart", lambda digit, weight, rest: digit * weight + rest, digits, weight, apart)
    before = pointwise("before", lambda apart: Op.WHERE(apart < 0.0, 1.0, 0.0), apart)
    ranks = stored(cast(reshape(reduce("rank", "sum", before, (len(x.shape),)), x.shape), "int32"))

    blank = pointwise("blank", lambda rank: rank * 0, ranks)
    at: tuple[Poly | Value, ...] = (*slots(len(rows)), ranks)
    source = expanded(places, x.shape)
    order = _first(Scatter("order", "int32", x.shape, blank, at, source, False), sort.shape[-1])
    return _taken(x, order), order


def _digit(keys: Value, low: int) -> Value:
    """The highest keeps the sign."""
    is_highest = low + _DIGIT_BITS >= (64 if keys.dtype == "int64" else 32)
    shifted = pointwise(
        "digit", lambda key: Op.SHR(key, low) & (-1 if is_highest else 2**_DIGIT_BITS - 1), keys
    )
    return cast(cast(shifted, "int32"), WIDE)


def _differences(x: Value) -> Value:
    """For each element, all those of its row less itself."""
    others, own = reshape(x, (*x.shape[:-1], ONE, x.shape[-1])), reshape(x, (*x.shape, ONE))
    return pointwise("ahead", Op.SUB, others, own, named=False)


def _integer_keys(sort: Sort) -> Value:
    """They rise in the order that is asked for."""
    x = sort.operand
    if x.is_float:
        bits = pointwise("bits", _bits, x, dtype="int32")
        keys = pointwise("key", lambda bits: Op.XOR(bits, Op.SHR(bits, 31) & (2**31 - 1)), bits)
    else:
        keys = cast(x, "int64" if x.dtype == "int64" else "int32")
    return pointwise("key", lambda key: -1 - key, keys) if sort.falling else keys


def _bits(x: Arg) -> Body:
    """The same for both zeros, and for every NaN."""
    return Op.BITCAST(Op.WHERE(Op.NE(x, x), math.nan, Op.WHERE(Op.EQ(x, 0.0), 0.0, x)), "int32")


def _rising(keys: Value, context: PassContext) -> Value:
    return template_call("sort_keys", keys, (keys,), context)


def _first(x: Value, count: Poly) -> Value:
    last = len(x.shape) - 1
    return x if count == x.shape[-1] else along(x, last, count, slot(last))


def _taken(x: Value, places: Value) -> Value:
    return Reindex(x.name, x.dtype, places.shape, x, (*slots(len(x.shape) - 1), places))
