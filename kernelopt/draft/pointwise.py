"""Pointwise operations. A new one is one row: its ATen name, and Triton over the names in its schema."""

import string
from collections.abc import Callable
from typing import Any

from kernelopt.draft.dtypes import common_dtype, wrapped
from kernelopt.draft.roundings import HALVES
from kernelopt.draft.step import Arguments
from kernelopt.draft.values import Pointwise, Value, pointwise
from kernelopt.errors import NoDraft

# torch's maximum and minimum pass NaN on. Triton's do not unless they are told to,
# and on Ascend that is also the cheaper instruction.
_MAX = "tl.maximum({}, {}, tl.PropagateNan.ALL)".format
_MIN = "tl.minimum({}, {}, tl.PropagateNan.ALL)".format
_POWERS = {
    1: "{self}",
    2: "{self} * {self}",
    3: "{self} * {self} * {self}",
    4: "({self} * {self}) * ({self} * {self})",
    0.5: "tl.sqrt({self})",
    -0.5: "tl.rsqrt({self})",
    -1: "1.0 / {self}",
    -2: "1.0 / ({self} * {self})",
}


def _scaled(sign: str) -> Callable[[Arguments], str]:
    return lambda args: f"{{self}} {sign} {{other}}" + ("" if args.get("alpha", 1) == 1 else " * {alpha}")


def _power(args: Arguments) -> str:
    exponent = args["exponent"]
    return _POWERS.get(
        exponent if isinstance(exponent, int | float) else 0, "libdevice.pow({self}, {exponent})"
    )


def _clamp(low: str, high: str) -> Callable[[Arguments], str]:
    def template(args: Arguments) -> str:
        raised = "{self}" if args[low] is None else _MAX("{self}", f"{{{low}}}")
        return raised if args[high] is None else _MIN(raised, f"{{{high}}}")

    return template


def _gelu(args: Arguments) -> str:
    if args["approximate"] == "tanh":
        # (1 + tanh(z)) / 2 is sigmoid(2 z).
        return "{self} * tl.sigmoid(1.5957691216057308 * {self} * (1.0 + 0.044715 * {self} * {self}))"
    return "0.5 * {self} * (1.0 + tl.erf({self} * 0.7071067811865476))"


def _elu(args: Arguments) -> str:
    inner = "{self}" if args["input_scale"] == 1 else "{self} * {input_scale}"
    return f"tl.where({{self}} > 0.0, {{self}}, {{alpha}} * libdevice.expm1({inner}))" + (
        "" if args["scale"] == 1 else " * {scale}"
    )


def _softplus(args: Arguments) -> str:
    scaled, back = ("{self}", "") if args["beta"] == 1 else ("{self} * {beta}", " / {beta}")
    return f"tl.where({scaled} > {{threshold}}, {{self}}, libdevice.log1p(tl.exp({scaled})){back})"


_BUILT_IN = "abs exp exp2 log log2 sqrt rsqrt sin cos erf floor ceil sigmoid"
_IN_LIBDEVICE = "tanh expm1 log1p log10 tan atan asin acos sinh cosh asinh acosh atanh trunc"
_COMPARISONS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_SYMBOLS = _COMPARISONS | {"mul": "*", "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"}

TEMPLATES: dict[str, str | Callable[[Arguments], str]] = {
    **{name: f"tl.{name}({{self}})" for name in _BUILT_IN.split()},
    **{name: f"libdevice.{name}({{self}})" for name in _IN_LIBDEVICE.split()},
    **{name: f"{{self}} {symbol} {{other}}" for name, symbol in _SYMBOLS.items()},
    "add": _scaled("+"),
    "sub": _scaled("-"),
    "div": "{self} / {other}",
    "pow": _power,
    # Triton's minus subtracts from 0, which loses the sign of a zero.
    "neg": lambda args: "{self} * -1.0" if args["self"].is_float else "-{self}",
    "reciprocal": "1.0 / {self}",
    "sign": "({self} > 0).to({self}.dtype) - ({self} < 0).to({self}.dtype)",
    "round": "libdevice.nearbyint({self})",
    "atan2": "libdevice.atan2({self}, {other})",
    "maximum": _MAX("{self}", "{other}"),
    "minimum": _MIN("{self}", "{other}"),
    "fmax": "tl.maximum({self}, {other})",
    "fmin": "tl.minimum({self}, {other})",
    "clamp": _clamp("min", "max"),
    "hardtanh": _clamp("min_val", "max_val"),
    "relu": lambda args: _MAX("{self}", "0.0" if args["self"].is_float else "0"),
    "leaky_relu": "tl.where({self} > 0.0, {self}, {self} * {negative_slope})",
    "silu": "{self} * tl.sigmoid({self})",
    "gelu": _gelu,
    "elu": _elu,
    "softplus": _softplus,
    "where": "tl.where({condition}, {self}, {other})",
    "isnan": "{self} != {self}",
    "isinf": "tl.abs({self}) == float('inf')",
    "logical_not": "{self} == 0",
    "logical_and": "({self} != 0) & ({other} != 0)",
    "logical_or": "({self} != 0) | ({other} != 0)",
    "logical_xor": "({self} != 0) ^ ({other} != 0)",
    "bitwise_not": lambda args: "{self} == 0" if args["self"].dtype == "bool" else "~{self}",
}
# In Triton, arithmetic on one bit wraps around.
_ON_BOOLEANS = dict.fromkeys(("add", "maximum", "fmax"), "{self} | {other}")
_ON_BOOLEANS |= dict.fromkeys(("mul", "minimum", "fmin"), "{self} & {other}") | {"sign": "{self}"}
_ON_INTEGERS = dict.fromkeys(("floor", "ceil", "round", "trunc"), "{self}")


def lower_pointwise(op: str, args: Arguments, dtype: str) -> Pointwise:
    row = TEMPLATES[op]
    if "float" not in dtype:
        row = (_ON_BOOLEANS if dtype == "bool" else _ON_INTEGERS).get(op, row)
    template = row if isinstance(row, str) else row(args)
    if "float" not in dtype and op == "pow" and ("libdevice" in template or "/" in template):
        raise NoDraft("the draft does not cover this power of integers")
    if op == "round" and "decimals" in args:
        raise NoDraft("the draft does not cover round to decimals")
    names = list(dict.fromkeys(name for _, name, _, _ in string.Formatter().parse(template) if name))
    if op in _COMPARISONS:
        common = common_dtype(args["self"], args["other"])
        operands = [_compared(args[name], common) for name in names]
    else:
        operands = [args[name] if name == "condition" else promoted(args[name], dtype) for name in names]
    large = any(type(each) is int and abs(each) >= 2**30 for each in operands)
    if large or (dtype == "int64" and "*" in template):
        # Positions are held in 32 bits.
        operands = [
            cast(each, "int64") if isinstance(each, Value) and each.dtype == "int64" else each
            for each in operands
        ]
    numbered = template.format(**{name: f"{{{index}}}" for index, name in enumerate(names)})
    return pointwise(op, numbered, *operands, dtype=dtype, named=False)


def _compared(operand: Any, dtype: str) -> Any:
    """torch first rounds both sides to their common dtype, so 0.1 in bfloat16 equals 0.1."""
    if isinstance(operand, Value) and (operand.dtype, dtype) == ("int32", "int64"):
        # Triton widens it if it must. Against a position it need not, and Ascend is slow in 64 bits.
        return operand
    if dtype not in HALVES or (isinstance(operand, Value) and operand.dtype == dtype):
        return promoted(operand, dtype)
    if isinstance(operand, int | float) and abs(operand) <= 16 and operand * 16 % 1 == 0:
        return float(operand)
    value = operand if isinstance(operand, Value) else constant(operand, "float32")
    return cast(value, dtype, rounded=True)


def promoted(operand: Any, dtype: str) -> Any:
    """Floats of any width are held as float32, so among them nothing needs a cast."""
    if not isinstance(operand, Value):
        if not isinstance(operand, int) or dtype == "bool":
            return operand
        return float(operand) if "float" in dtype else wrapped(operand, dtype)
    if "float" in dtype:
        return operand if operand.is_float else cast(operand, dtype)
    return operand if dtype in ("bool", operand.dtype) else cast(operand, dtype)


def constant(number: Any, dtype: str) -> Pointwise:
    held = "float32" if "float" in dtype else "int1" if dtype == "bool" else dtype
    number = promoted(number, dtype)
    return pointwise("constant", f"tl.full([], {{0}}, tl.{held})", number, dtype=dtype, named=False)


def cast(operand: Value, dtype: str, rounded: bool = False) -> Pointwise:
    if dtype == "bool":
        template = "{0} != 0"
    elif dtype == "uint8" and operand.is_float:
        # As in torch, a negative number wraps around.
        template = "{0}.to(tl.int32).to(tl.uint8)"
    elif "float" not in dtype:
        template = f"{{0}}.to(tl.{dtype})"
    elif rounded:
        template = f"{{0}}.to(tl.{dtype}).to(tl.float32)"
    else:
        template = "{0}" if operand.is_float else "{0}.to(tl.float32)"
    return pointwise(operand.name, template, operand, dtype=dtype, named=False)
