"""Integer work that a vector unit lacks, done exactly in float32."""

from kernelopt.draft.ir.build import cast, pointwise
from kernelopt.draft.ir.dtypes import BYTES, EXACT_IN_FLOAT32, WIDE
from kernelopt.draft.ir.graph import TensorGraph
from kernelopt.draft.ir.ops import COMPARISONS, Arg, Op, OpCall
from kernelopt.draft.ir.poly import Slot
from kernelopt.draft.ir.tensor import Iota, Pointwise, Reindex, Reshape, Scatter, Value
from kernelopt.draft.passes.indices import parts_of_index
from kernelopt.draft.passes.rewrite import rewrite
from kernelopt.draft.policy import PassContext


def compare_as_floats(graph: TensorGraph, context: PassContext) -> list[str]:
    """Keeps comparisons of integers off the scalar unit, on a target where they would go there."""
    if context.policy.compares_integers:
        return []
    lookups = [value for value in graph.values() if isinstance(value, Reindex | Scatter)]
    indices = [index for lookup in lookups for index in lookup.indices if isinstance(index, Value)]
    # Addresses are the scalar unit's anyway.
    spared = {part for index in indices for part in parts_of_index(index)}

    def as_floats(value: Pointwise, context: PassContext) -> Value | None:
        return None if value in spared else _with_a_small_number(value) or _with_a_position(value)

    return rewrite(graph, context, Pointwise, as_floats)


def _with_a_small_number(value: Pointwise) -> Value | None:
    """Rounding a large integer cannot take it past a small one."""
    match _comparison(value), value.operands:
        case Op() as test, (Value() as x, int(number)) if abs(number) < EXACT_IN_FLOAT32:
            return pointwise(value.stem, test, cast(x, WIDE), float(number), dtype="bool", named=False)
    return None


def _with_a_position(value: Pointwise) -> Value | None:
    """The other side is brought to the range of positions, so that their difference fits 32 bits."""
    test, sides = _comparison(value), [side for side in value.operands if isinstance(side, Value)]
    if not (test and len(sides) == 2 and any(map(_is_a_position, sides))):
        return None
    apart = pointwise("apart", Op.SUB, *(side if _is_a_position(side) else _clamped(side) for side in sides))
    return pointwise(value.stem, test, cast(apart, WIDE), 0.0, dtype="bool", named=False)


def _comparison(value: Pointwise) -> Op | None:
    """If it is one of wide integers, and nothing more."""
    body, first = value.body, value.operands[0] if value.operands else None
    plain = isinstance(body, OpCall) and body.op in COMPARISONS and body.arguments == (Arg(0), Arg(1))
    wide = isinstance(first, Value) and not first.is_float and BYTES[first.dtype] >= 4 and bool(value.shape)
    return body.op if isinstance(body, OpCall) and plain and wide else None


def _is_a_position(value: Value) -> bool:
    while isinstance(value, Reshape) or (isinstance(value, Reindex) and not value.bounds):
        value = value.operand
    return isinstance(value, Iota) and isinstance(value.index.sole, Slot)


def _clamped(x: Value) -> Value:
    return pointwise(
        "bound", lambda x: Op.CAST(Op.FMIN(Op.FMAX(x, -1), 2**31 - 1), "int32"), x, dtype="int32"
    )
