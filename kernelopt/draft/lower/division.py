"""Remainders and rounded quotients, with torch's signs. Those of Triton's `%` and `//` differ by vendor."""

from typing import Any

from kernelopt.draft.ir.build import cast, pointwise
from kernelopt.draft.ir.ops import Arg, Body, Op
from kernelopt.draft.ir.tensor import Placeholder, Value
from kernelopt.draft.lower.call import AtenCall, Lowering, Results
from kernelopt.draft.lower.promotion import constant, promoted


def _opposed(rest: Arg, other: Arg) -> Body:
    return Op.NE(rest, 0) & Op.NE(rest < 0, other < 0)


def _operand(operand: Any, dtype: str) -> Value:
    operand = promoted(operand, dtype)
    value = operand if isinstance(operand, Value) else constant(operand, dtype)
    # Narrow integers are divided in 32 bits. Positions are held in 32, whatever their dtype.
    loaded = isinstance(value, Placeholder) and dtype in ("int32", "int64")
    return value if value.is_float or loaded else cast(value, "int64" if dtype == "int64" else "int32")


def _of_integers(a: Value, b: Value, floor: bool) -> tuple[Value, Value]:
    # Elements past the end of a tile hold 0.
    b = pointwise("divisor", lambda b: Op.WHERE(Op.EQ(b, 0), 1, b), b)
    near = pointwise("near", Op.INT_DIV, a, b)
    rest = pointwise("rest", lambda a, near, b: a - near * b, a, near, b)
    # Whichever way INT_DIV rounds, the sign of what is left tells.
    off = pointwise("off", _opposed, rest, b if floor else a, dtype="bool")
    down, up = (Op.SUB, Op.ADD) if floor else (Op.ADD, Op.SUB)
    return (
        pointwise("quotient", lambda near, off: Op.WHERE(off, down(near, 1), near), near, off),
        pointwise("remainder", lambda rest, off, b: Op.WHERE(off, up(rest, b), rest), rest, off, b),
    )


def _of_floats(a: Value, b: Value, floor: bool) -> tuple[Value, Value]:
    rest = pointwise("rest", Op.FMOD, a, b)
    if not floor:
        # DIV may be approximate, and put a whole quotient just below itself.
        return pointwise("quotient", Op.TRUNC, pointwise("ratio", Op.DIV_EXACT, a, b)), rest
    off = pointwise("off", _opposed, rest, b, dtype="bool")
    near = pointwise(
        "near", lambda a, rest, b, off: (a - rest) / b - Op.CAST(off, "float32"), a, rest, b, off
    )
    below = pointwise("whole", Op.FLOOR, near)
    whole = pointwise("whole", lambda near, low: Op.WHERE(near - low > 0.5, low + 1.0, low), near, below)
    return (
        pointwise("quotient", lambda a, b, whole: Op.WHERE(Op.EQ(b, 0.0), a / b, whole), a, b, whole),
        pointwise("remainder", lambda rest, off, b: Op.WHERE(off, rest + b, rest), rest, off, b),
    )


def divide(call: AtenCall) -> Results:
    a, b = (_operand(call.args[name], call.result.dtype) for name in ("self", "other"))
    floor = call.op != "fmod" and call.args.get("rounding_mode") != "trunc"
    quotient, remainder = _of_floats(a, b, floor) if a.is_float else _of_integers(a, b, floor)
    return [remainder if call.op in ("remainder", "fmod") else quotient]


LOWERINGS: dict[str, Lowering] = dict.fromkeys(("remainder", "fmod", "floor_divide"), divide)
