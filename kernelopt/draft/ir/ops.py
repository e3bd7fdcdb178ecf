"""Scalar operations, and the expressions over them that a pointwise value computes for each element."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any


class Op(Enum):
    """Call one to build an expression: `Op.EXP(x - peak)`."""

    # Arithmetic. FNEG keeps the sign of a zero, and DIV_EXACT is correctly rounded.
    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()
    DIV_EXACT = auto()
    INT_DIV = auto()
    FMOD = auto()
    NEG = auto()
    FNEG = auto()
    ABS = auto()
    POW = auto()

    # MAX and MIN pass NaN on. FMAX and FMIN skip it.
    MAX = auto()
    MIN = auto()
    FMAX = auto()
    FMIN = auto()

    # Comparisons and logic
    GT = auto()
    GE = auto()
    LT = auto()
    LE = auto()
    EQ = auto()
    NE = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    INVERT = auto()
    SHL = auto()
    SHR = auto()
    WHERE = auto()

    # Functions of a float
    EXP = auto()
    EXP2 = auto()
    EXPM1 = auto()
    LOG = auto()
    LOG2 = auto()
    LOG10 = auto()
    LOG1P = auto()
    SQRT = auto()
    RSQRT = auto()
    ERF = auto()
    NORMAL_CDF = auto()
    SIGMOID = auto()
    SIN = auto()
    COS = auto()
    TAN = auto()
    ASIN = auto()
    ACOS = auto()
    ATAN = auto()
    ATAN2 = auto()
    SINH = auto()
    COSH = auto()
    TANH = auto()
    ASINH = auto()
    ACOSH = auto()
    ATANH = auto()
    FLOOR = auto()
    CEIL = auto()
    TRUNC = auto()
    ROUND = auto()

    # Their last argument is the name of a dtype, or for CAST_LIKE a value that has it.
    CAST = auto()
    CAST_TO_BYTE = auto()
    CAST_LIKE = auto()
    BITCAST = auto()
    FULL = auto()
    ZERO = auto()

    def __call__(self, *arguments: "Body") -> "OpCall":
        return OpCall(self, arguments)


COMPARISONS = (Op.GT, Op.GE, Op.LT, Op.LE, Op.EQ, Op.NE)


def _infix(op: Op, reflected: bool = False) -> Callable[[Any, "Body"], "OpCall"]:
    return lambda self, other: op(other, self) if reflected else op(self, other)


class Element:
    """Python's operators build expressions. `==` compares them, so write `Op.EQ` for that."""

    __add__, __radd__ = _infix(Op.ADD), _infix(Op.ADD, reflected=True)
    __mul__, __rmul__ = _infix(Op.MUL), _infix(Op.MUL, reflected=True)
    __truediv__, __rtruediv__ = _infix(Op.DIV), _infix(Op.DIV, reflected=True)
    __sub__, __rsub__ = _infix(Op.SUB), _infix(Op.SUB, reflected=True)
    __and__, __or__ = _infix(Op.AND), _infix(Op.OR)
    __lt__, __gt__ = _infix(Op.LT), _infix(Op.GT)


@dataclass(frozen=True)
class Arg(Element):
    """The element of one operand."""

    position: int


@dataclass(frozen=True)
class OpCall(Element):
    op: Op
    arguments: tuple["Body", ...]


Body = OpCall | Arg | int | float | str
IDENTITY = Arg(0)


def parts_of(body: Body) -> Iterator[Body]:
    """Itself, and all that it is made of."""
    yield body
    if isinstance(body, OpCall):
        for argument in body.arguments:
            yield from parts_of(argument)


def ops_in(body: Body) -> set[Op]:
    return {part.op for part in parts_of(body) if isinstance(part, OpCall)}
