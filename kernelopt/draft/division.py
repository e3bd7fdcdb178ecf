"""Remainders and rounded quotients, with torch's signs. Those of Triton's `%` and `//` differ by vendor."""

from typing import Any

from kernelopt.draft.pointwise import cast, constant, promoted
from kernelopt.draft.step import Lowering, Results, Step
from kernelopt.draft.values import Given, Value, pointwise

_OPPOSED = "({0} != 0) & (({0} < 0) != ({1} < 0))"


def _operand(operand: Any, dtype: str) -> Value:
    operand = promoted(operand, dtype)
    value = operand if isinstance(operand, Value) else constant(operand, dtype)
    # Narrow integers are divided in 32 bits. Positions are held in 32, whatever their dtype.
    loaded = isinstance(value, Given) and dtype in ("int32", "int64")
    return value if value.is_float or loaded else cast(value, "int64" if dtype == "int64" else "int32")


def _of_integers(a: Value, b: Value, floor: bool) -> tuple[Value, Value]:
    # Lanes past the end of a tile hold 0.
    b = pointwise("divisor", "tl.where({0} == 0, 1, {0})", b)
    near = pointwise("near", "{0} // {1}", a, b)
    rest = pointwise("rest", "{0} - {1} * {2}", a, near, b)
    # Whichever way `//` rounds, the sign of what is left tells.
    off = pointwise("off", _OPPOSED, rest, b if floor else a, dtype="bool")
    down, up = "-+" if floor else "+-"
    return (
        pointwise("quotient", f"tl.where({{1}}, {{0}} {down} 1, {{0}})", near, off),
        pointwise("remainder", f"tl.where({{1}}, {{0}} {up} {{2}}, {{0}})", rest, off, b),
    )


def _of_floats(a: Value, b: Value, floor: bool, ascend: bool) -> tuple[Value, Value]:
    rest = pointwise("rest", "exact_fmod({0}, {1})" if ascend else "libdevice.fmod({0}, {1})", a, b)
    if not floor:
        # On a GPU, `/` is approximate, and may put a whole quotient just below itself.
        ratio = pointwise("ratio", "{0} / {1}" if ascend else "tl.div_rn({0}, {1})", a, b)
        return pointwise("quotient", "libdevice.trunc({0})", ratio), rest
    off = pointwise("off", _OPPOSED, rest, b, dtype="bool")
    near = pointwise("near", "({0} - {1}) / {2} - {3}.to(tl.float32)", a, rest, b, off)
    whole = pointwise("whole", "tl.floor({0})", near)
    rounded = pointwise("whole", "tl.where({0} - {1} > 0.5, {1} + 1.0, {1})", near, whole)
    return (
        pointwise("quotient", "tl.where({1} == 0.0, {0} / {1}, {2})", a, b, rounded),
        pointwise("remainder", "tl.where({1}, {0} + {2}, {0})", rest, off, b),
    )


def divide(step: Step) -> Results:
    op, dtype = step.node.op, step.result.dtype
    a, b = (_operand(step.args[name], dtype) for name in ("self", "other"))
    floor = op != "fmod" and step.args.get("rounding_mode") != "trunc"
    both = _of_floats(a, b, floor, step.context.ascend) if a.is_float else _of_integers(a, b, floor)
    return [both[op in ("remainder", "fmod")]]


LOWERINGS: dict[str, Lowering] = dict.fromkeys(("remainder", "fmod", "floor_divide"), divide)
