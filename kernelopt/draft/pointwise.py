"""Pointwise operations. A new one is one row: its ATen name, and Triton over the names in its schema."""

import string
from collections.abc import Callable
from typing import Any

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


def _divide(args: Arguments) -> str:
    rounding = {None: "{}", "floor": "tl.floor({})", "trunc": "libdevice.trunc({})"}[
        args.get("rounding_mode")
    ]
    return rounding.format("{self} / {other}")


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
_SYMBOLS = {"mul": "*", "gt": ">", "ge": ">=", "lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_SYMBOLS |= {"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"}

TEMPLATES: dict[str, str | Callable[[Arguments], str]] = {
    **{name: f"tl.{name}({{self}})" for name in _BUILT_IN.split()},
    **{name: f"libdevice.{name}({{self}})" for name in _IN_LIBDEVICE.split()},
    **{name: f"{{self}} {symbol} {{other}}" for name, symbol in _SYMBOLS.items()},
    "add": _scaled("+"),
    "sub": _scaled("-"),
    "div": _divide,
    "pow": _power,
    "neg": "-{self}",
    "reciprocal": "1.0 / {self}",
    "sign": "({self} > 0).to({self}.dtype) - ({self} < 0).to({self}.dtype)",
    "round": "libdevice.nearbyint({self})",
    "atan2": "libdevice.atan2({self}, {other})",
    "maximum": _MAX("{self}", "{other}"),
    "minimum": _MIN("{self}", "{other}"),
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
    "bitwise_not": lambda args: "{self} == 0" if args["self"].dtype == "bool" else "~{self}",
}
_FLOAT_ONLY = ("div", "pow", "floor", "ceil", "round", "trunc")


def lower_pointwise(op: str, args: Arguments, dtype: str) -> Pointwise:
    row = TEMPLATES[op]
    template = row if isinstance(row, str) else row(args)
    if "float" not in dtype and op in _FLOAT_ONLY and ("(" in template or "/" in template):
        raise NoDraft(f"the draft does not cover {op} on integers")
    if op == "mul" and dtype == "int64" and isinstance(args["self"], Value):
        # Positions are held in 32 bits.
        template = "{self}.to(tl.int64) * {other}"
    if op == "round" and "decimals" in args:
        raise NoDraft("the draft does not cover round to decimals")
    names = list(dict.fromkeys(name for _, name, _, _ in string.Formatter().parse(template) if name))
    operands = [args[name] if name == "condition" else promoted(args[name], dtype) for name in names]
    numbered = template.format(**{name: f"{{{index}}}" for index, name in enumerate(names)})
    return pointwise(op, numbered, *operands, dtype=dtype, named=False)


def promoted(operand: Any, dtype: str) -> Any:
    """Floats of any width are held as float32, so only a change of kind needs a cast."""
    if not isinstance(operand, Value):
        return float(operand) if "float" in dtype and isinstance(operand, int) else operand
    if "float" in dtype:
        return operand if operand.is_float else cast(operand, dtype)
    return cast(operand, dtype) if operand.dtype == "bool" != dtype else operand


def cast(operand: Value, dtype: str, rounded: bool = False) -> Pointwise:
    if dtype == "bool":
        template = "{0} != 0"
    elif "float" not in dtype:
        template = f"{{0}}.to(tl.{dtype})"
    elif rounded:
        template = f"{{0}}.to(tl.{dtype}).to(tl.float32)"
    else:
        template = "{0}" if operand.is_float else "{0}.to(tl.float32)"
    return pointwise(operand.name, template, operand, dtype=dtype, named=False)
