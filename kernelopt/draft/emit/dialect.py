"""How Triton spells each operation, and what a vendor's Triton spells in another way."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kernelopt.draft.ir.dtypes import FLOAT8
from kernelopt.draft.ir.ops import Arg, Body, Op, OpCall

LIBDEVICE = "libdevice"


@dataclass(frozen=True)
class Spelling:
    format: str
    needs: str = ""
    """`libdevice` and the names of helpers, with spaces between."""


_INFIX = {Op.ADD: "+", Op.SUB: "-", Op.MUL: "*", Op.DIV: "/", Op.INT_DIV: "//"}
_INFIX |= {Op.GT: ">", Op.GE: ">=", Op.LT: "<", Op.LE: "<=", Op.EQ: "==", Op.NE: "!="}
_INFIX |= {Op.AND: "&", Op.OR: "|", Op.XOR: "^", Op.SHL: "<<", Op.SHR: ">>"}
_BUILT_IN = "abs exp exp2 log log2 sqrt rsqrt sin cos erf floor ceil sigmoid"
_IN_LIBDEVICE = "tanh expm1 log1p log10 tan atan asin acos sinh cosh asinh acosh atanh trunc"

SPELLINGS = {
    **{op: Spelling(f"{{}} {symbol} {{}}") for op, symbol in _INFIX.items()},
    **{Op[name.upper()]: Spelling(f"tl.{name}({{}})") for name in _BUILT_IN.split()},
    **{Op[name.upper()]: Spelling(f"libdevice.{name}({{}})", LIBDEVICE) for name in _IN_LIBDEVICE.split()},
    Op.NORMAL_CDF: Spelling(f"0.5 * (1.0 + tl.erf({{}} * {math.sqrt(0.5)}))"),
    Op.ROUND: Spelling("libdevice.nearbyint({})", LIBDEVICE),
    Op.POW: Spelling("libdevice.pow({}, {})", LIBDEVICE),
    Op.ATAN2: Spelling("libdevice.atan2({}, {})", LIBDEVICE),
    Op.FMOD: Spelling("libdevice.fmod({}, {})", LIBDEVICE),
    Op.DIV_EXACT: Spelling("tl.div_rn({}, {})"),
    Op.NEG: Spelling("-{}"),
    # Triton's minus subtracts from 0, which loses the sign of a zero.
    Op.FNEG: Spelling("{} * -1.0"),
    Op.INVERT: Spelling("~{}"),
    Op.MAX: Spelling("tl.maximum({}, {}, tl.PropagateNan.ALL)"),
    Op.MIN: Spelling("tl.minimum({}, {}, tl.PropagateNan.ALL)"),
    Op.FMAX: Spelling("tl.maximum({}, {})"),
    Op.FMIN: Spelling("tl.minimum({}, {})"),
    Op.WHERE: Spelling("tl.where({}, {}, {})"),
    Op.CAST: Spelling("{}.to({})"),
    Op.CAST_TO_BYTE: Spelling("{}.to({})"),
    Op.CAST_LIKE: Spelling("{}.to({}.dtype)"),
    Op.BITCAST: Spelling("{}.to({}, bitcast=True)"),
    Op.FULL: Spelling("tl.full([], {}, {})"),
    Op.ZERO: Spelling("tl.zeros([], {})"),
}


@dataclass(frozen=True)
class Dialect:
    libdevice: str
    """The package that has it."""
    tf32: str
    """What `tl.dot` calls that precision."""
    core_counts: Mapping[str, str]
    """The device properties that count the `vector` and the `cube` cores."""
    spellings: Mapping[Op, Spelling] = field(default_factory=dict)
    helpers: Mapping[str, str] = field(default_factory=dict)
    """The source of each function that a kernel may call. The file holds those that it does."""
    barrier: str = ""
    """Keeps a program's stores behind its loads, where it has several threads."""
    atomic_options: str = ""

    def spell(self, body: Body, operands: list[str], needs: set[str]) -> str:
        """Adds to `needs` what the file must then import or define."""
        match body:
            case Arg(position):
                return operands[position]
            case OpCall(op, arguments):
                spelling = self.spellings.get(op, SPELLINGS[op])
                needs.update(spelling.needs.split())
                parts = [f"({self.spell(argument, operands, needs)})" for argument in arguments]
                return spelling.format.format(*parts)
            case str(dtype):
                return "tl.float8e4nv" if dtype == FLOAT8 else f"tl.{dtype}"
        return literal(body)


def functions_in(path: Path) -> dict[str, str]:
    """The source of each, by its name."""
    sources = path.read_text(encoding="utf-8").strip().split("\n\n\n")
    return {source.partition("def ")[2].partition("(")[0]: source for source in sources}


def literal(value: object) -> str:
    return f'float("{value}")' if isinstance(value, float) and not math.isfinite(value) else repr(value)
