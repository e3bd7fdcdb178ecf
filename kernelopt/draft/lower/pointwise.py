"""Pointwise operations. Most are one row: the ATen name, and an expression over the names in its schema."""

import math
from collections.abc import Callable
from typing import Any

from kernelopt.draft.ir.build import cast, pointwise
from kernelopt.draft.ir.dtypes import BYTES, is_float
from kernelopt.draft.ir.ops import Arg, Body, Op, ops_in
from kernelopt.draft.ir.tensor import Placeholder, Value
from kernelopt.draft.lower.call import AtenCall, Results
from kernelopt.draft.lower.promotion import common_dtype, compared, constant, promoted

# Positions are held in 32 bits, so a number of this size could make a sum with one overflow.
_LARGE = 2**30


class Schema:
    """`a.other` is the element of that argument, and `a["alpha"]` the argument itself."""

    def __init__(self, args: dict[str, Any]) -> None:
        self._args = args
        self.used: dict[str, Arg] = {}

    def __getattr__(self, name: str) -> Arg:
        return self.used.setdefault(name, Arg(len(self.used)))

    def __getitem__(self, name: str) -> Any:
        return self._args.get(name)


Row = Callable[[Schema], Body]


def _unary(op: Op) -> Row:
    return lambda a: op(a.self)


def _binary(op: Op) -> Row:
    return lambda a: op(a.self, a.other)


def _times(a: Schema, x: Body, factor: str) -> Body:
    return x if a[factor] in (1, None) else Op.MUL(x, getattr(a, factor))


_POWERS: dict[float, Callable[[Arg], Body]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    4: lambda x: (x * x) * (x * x),
    0.5: Op.SQRT,
    -0.5: Op.RSQRT,
    -1: lambda x: 1.0 / x,
    -2: lambda x: 1.0 / (x * x),
}


def has_integer_form(exponent: object) -> bool:
    return exponent in (1, 2, 3, 4)


def _power(a: Schema) -> Body:
    return _POWERS[a["exponent"]](a.self) if a["exponent"] in _POWERS else Op.POW(a.self, a.exponent)


def _clamp(a: Schema, low: str, high: str) -> Body:
    raised = a.self if a[low] is None else Op.MAX(a.self, getattr(a, low))
    return raised if a[high] is None else Op.MIN(raised, getattr(a, high))


def _gelu(a: Schema) -> Body:
    x = a.self
    if a["approximate"] == "tanh":
        # (1 + tanh(z)) / 2 is sigmoid(2 z), and the first number is 2 sqrt(2 / pi).
        return x * Op.SIGMOID(1.5957691216057308 * x * (1.0 + 0.044715 * x * x))
    return x * Op.NORMAL_CDF(x)


def _elu(a: Schema) -> Body:
    x = a.self
    return _times(a, Op.WHERE(x > 0.0, x, a.alpha * Op.EXPM1(_times(a, x, "input_scale"))), "scale")


def _softplus(a: Schema) -> Body:
    scaled = _times(a, a.self, "beta")
    curve = Op.LOG1P(Op.EXP(scaled))
    return Op.WHERE(Op.GT(scaled, a.threshold), a.self, curve if a["beta"] == 1 else curve / a.beta)


def _logical(op: Op) -> Row:
    return lambda a: op(Op.NE(a.self, 0), Op.NE(a.other, 0))


def _shift(op: Op) -> Row:
    """torch shifts all bits out where Triton's result would be undefined."""

    def row(a: Schema) -> Body:
        x, by, bits = a.self, a.other, 8 * BYTES[a["dtype"]]
        if isinstance(a["other"], int) and 0 <= a["other"] < bits:
            return op(x, by)
        inside = Op.GE(by, 0) & Op.LT(by, bits)
        if op == Op.SHR and a["dtype"] != "uint8":
            return op(x, Op.WHERE(inside, by, bits - 1))
        return Op.WHERE(inside, op(x, Op.WHERE(inside, by, 0)), 0)

    return row


_UNARY = "abs exp exp2 expm1 log log2 log10 log1p sqrt rsqrt erf sigmoid floor ceil trunc round"
_TRIGONOMETRIC = "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
_COMPARISONS = ("gt", "ge", "lt", "le", "eq", "ne")

POINTWISE: dict[str, Row] = {
    **{name: _unary(Op[name.upper()]) for name in f"{_UNARY} {_TRIGONOMETRIC}".split()},
    **{name: _binary(Op[name.upper()]) for name in (*_COMPARISONS, "mul", "div", "atan2", "fmax", "fmin")},
    **{f"bitwise_{op.name.lower()}": _binary(op) for op in (Op.AND, Op.OR, Op.XOR)},
    **{f"logical_{op.name.lower()}": _logical(op) for op in (Op.AND, Op.OR, Op.XOR)},
    **dict.fromkeys(("__lshift__", "bitwise_left_shift"), _shift(Op.SHL)),
    **dict.fromkeys(("__rshift__", "bitwise_right_shift"), _shift(Op.SHR)),
    "add": lambda a: a.self + _times(a, a.other, "alpha"),
    "sub": lambda a: a.self - _times(a, a.other, "alpha"),
    "pow": _power,
    "neg": lambda a: Op.FNEG(a.self) if a["self"].is_float else Op.NEG(a.self),
    "reciprocal": lambda a: 1.0 / a.self,
    "sign": lambda a: Op.CAST_LIKE(a.self > 0, a.self) - Op.CAST_LIKE(a.self < 0, a.self),
    "maximum": _binary(Op.MAX),
    "minimum": _binary(Op.MIN),
    "clamp": lambda a: _clamp(a, "min", "max"),
    "hardtanh": lambda a: _clamp(a, "min_val", "max_val"),
    "relu": lambda a: Op.MAX(a.self, 0.0 if a["self"].is_float else 0),
    "leaky_relu": lambda a: Op.WHERE(a.self > 0.0, a.self, a.self * a.negative_slope),
    "silu": lambda a: a.self * Op.SIGMOID(a.self),
    "gelu": _gelu,
    "elu": _elu,
    "softplus": _softplus,
    "where": lambda a: Op.WHERE(a.condition, a.self, a.other),
    "isnan": lambda a: Op.NE(a.self, a.self),
    "isinf": lambda a: Op.EQ(Op.ABS(a.self), math.inf),
    "logical_not": lambda a: Op.EQ(a.self, 0),
    "bitwise_not": lambda a: Op.EQ(a.self, 0) if a["self"].dtype == "bool" else Op.INVERT(a.self),
}
DIVISIONS = ("remainder", "fmod", "floor_divide")
# In Triton, arithmetic on one bit wraps around.
_ON_BOOLEANS: dict[str, Row] = {
    **dict.fromkeys(("add", "maximum", "fmax"), _binary(Op.OR)),
    **dict.fromkeys(("mul", "minimum", "fmin"), _binary(Op.AND)),
    "sign": lambda a: a.self,
}
_ON_INTEGERS: dict[str, Row] = dict.fromkeys(("floor", "ceil", "round", "trunc"), lambda a: a.self)


def lower_pointwise(call: AtenCall) -> Results:
    op, args, dtype = call.op, call.args, call.result.dtype
    if op in DIVISIONS or args.get("rounding_mode"):
        return _divide(call)
    special = {} if is_float(dtype) else _ON_BOOLEANS if dtype == "bool" else _ON_INTEGERS
    body = special.get(op, POINTWISE[op])(schema := Schema(args | {"dtype": dtype}))
    if op in _COMPARISONS:
        common = common_dtype(args["self"], args["other"])
        operands = [compared(args[name], common) for name in schema.used]
        if common == "bool" and op in ("eq", "ne") and isinstance(args["other"], Value):
            # Ascend's compiler cannot always compare two masks.
            differs = Op.XOR(schema.self, schema.other)
            body = differs if op == "ne" else Op.EQ(differs, 0)
    else:
        operands = [
            args[name] if name == "condition" else promoted(args[name], dtype) for name in schema.used
        ]
    large = any(type(operand) is int and abs(operand) >= _LARGE for operand in operands)
    if large or (dtype == "int64" and ops_in(body) & {Op.MUL, Op.SHL, Op.SHR}):
        operands = [
            cast(operand, "int64") if isinstance(operand, Value) and operand.dtype == "int64" else operand
            for operand in operands
        ]
    if "shift" in op and not isinstance(operands[0], Value):
        operands[0] = constant(operands[0], dtype)
    return [pointwise(op.strip("_"), lambda *_: body, *operands, dtype=dtype, named=False)]


def _opposed(rest: Arg, other: Arg) -> Body:
    return Op.NE(rest, 0) & Op.XOR(rest < 0, other < 0)


def _for_division(operand: Any, dtype: str) -> Value:
    operand = promoted(operand, dtype)
    value = operand if isinstance(operand, Value) else constant(operand, dtype)
    # Narrow integers are divided in 32 bits. Positions are held in 32, whatever their dtype.
    loaded = isinstance(value, Placeholder) and dtype in ("int32", "int64")
    return value if value.is_float or loaded else cast(value, "int64" if dtype == "int64" else "int32")


def _divide_integers(a: Value, b: Value, floor: bool) -> tuple[Value, Value]:
    # Elements past the end of a tile hold 0.
    b = pointwise("divisor", lambda b: Op.WHERE(Op.EQ(b, 0), 1, b), b)
    near = pointwise("near", Op.INT_DIV, a, b)
    rest = pointwise("rest", lambda a, near, b: a - near * b, a, near, b)
    # Whichever way INT_DIV rounds, the sign of what is left tells.
    off = pointwise("off", _opposed, rest, b if floor else a, dtype="bool")
    if floor:
        return (
            pointwise("quotient", lambda near, off: Op.WHERE(off, near - 1, near), near, off),
            pointwise("remainder", lambda rest, off, b: Op.WHERE(off, rest + b, rest), rest, off, b),
        )
    up = pointwise("negative", lambda a, b: Op.XOR(a < 0, b < 0), a, b, dtype="bool")
    return (
        pointwise("quotient", lambda near, off, up: _moved(near, off, up, -1), near, off, up),
        pointwise("remainder", _moved, rest, off, up, b),
    )


def _moved(x: Body, off: Arg, negative: Arg, by: Body) -> Body:
    return Op.WHERE(off, Op.WHERE(negative, Op.SUB(x, by), Op.ADD(x, by)), x)


def _divide_floats(a: Value, b: Value, floor: bool) -> tuple[Value, Value]:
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


def _divide(call: AtenCall) -> Results:
    """A remainder or a rounded quotient, with torch's sign. Triton's `%` and `//` differ by vendor."""
    a, b = (_for_division(call.args[name], call.result.dtype) for name in ("self", "other"))
    floor = call.op != "fmod" and call.args.get("rounding_mode") != "trunc"
    by = promoted(call.args["other"], call.result.dtype)
    if floor and type(by) is int and by > 0 and by.bit_count() == 1:
        if call.op == "remainder":
            return [pointwise("remainder", Op.AND, a, by - 1)]
        return [pointwise("quotient", Op.SHR, a, by.bit_length() - 1)]
    quotient, remainder = _divide_floats(a, b, floor) if a.is_float else _divide_integers(a, b, floor)
    return [remainder if call.op in ("remainder", "fmod") else quotient]
