"""A kernel's arithmetic as one tree, across the terms that it is cut into, and what its integers can hold."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from kernelopt.draft.ir import kernel as terms
from kernelopt.draft.ir.dtypes import BYTES, is_float
from kernelopt.draft.ir.kernel import Axes, PointwiseTerm, Term
from kernelopt.draft.ir.ops import COMPARISONS, Arg, Body, Op, OpCall
from kernelopt.draft.ir.poly import Poly
from kernelopt.draft.ir.tensor import Constant

# A size that is this large in the example may not fit 32 bits in another call.
LARGE_SIZE = 2**28


@dataclass(frozen=True)
class Expression:
    held: Term | Constant | OpCall | str
    operands: tuple[Term | Constant, ...] = ()
    """Of the term whose body it is a part of."""

    def opened(self) -> tuple[Op | None, list["Expression"]]:
        held, operands = self.held, self.operands
        if isinstance(held, PointwiseTerm):
            return body_of(held).opened()
        if isinstance(held, OpCall):
            return held.op, [_within(argument, operands) for argument in held.arguments]
        return None, []

    @property
    def axes(self) -> Axes:
        if isinstance(self.held, Term):
            return self.held.axes
        return frozenset().union(*(argument.axes for argument in self.opened()[1]))


def body_of(term: PointwiseTerm) -> Expression:
    return _within(term.value.body, tuple(term.operands))


def _within(body: Body, operands: tuple[Term | Constant, ...]) -> Expression:
    return Expression(operands[body.position]) if isinstance(body, Arg) else Expression(body, operands)


class Integer(NamedTuple):
    bits: int
    """In the kernel. Positions are held in 32, whatever their dtype."""
    least: int
    most: int

    @property
    def fits_32_bits(self) -> bool:
        return self.least >= -(2**31) and self.most < 2**31

    @property
    def is_a_flag(self) -> bool:
        return self.least >= 0 and self.most <= 1


def integer_of(expression: Expression) -> Integer | None:
    """None for a float."""
    held = expression.held
    if isinstance(held, Term):
        return _of_term(held)
    if isinstance(held, OpCall):
        return _of_call(held.op, expression.opened()[1])
    if isinstance(held, Poly):
        return _any(32 if abs(held.hint) < LARGE_SIZE else 64)
    if isinstance(held, int):
        return Integer(32 if -(2**31) <= held < 2**31 else 64, held, held)
    return _of_dtype(held) if isinstance(held, str) else None


def _any(bits: int) -> Integer:
    return Integer(bits, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def _of_dtype(dtype: str) -> Integer | None:
    unsigned = {"bool": Integer(1, 0, 1), "int1": Integer(1, 0, 1), "uint8": Integer(8, 0, 255)}
    return None if is_float(dtype) else unsigned.get(dtype) or _any(8 * BYTES[dtype])


@lru_cache(4096)
def _of_term(term: Term) -> Integer | None:
    if isinstance(term, PointwiseTerm):
        return integer_of(body_of(term))
    if isinstance(term, terms.SelectTerm):
        return _of_call(Op.WHERE, [Expression(True), *map(Expression, term.operands)])
    if isinstance(term, terms.IotaTerm) or (isinstance(term, terms.ReduceTerm) and term.value.gives_index):
        return _any(32)
    if isinstance(term, terms.ReduceTerm | terms.ScanTerm) and not term.value.is_float:
        operand = integer_of(Expression(term.operands[0])) or _any(64)
        if term.value.kind in ("max", "min"):
            return operand._replace(bits=64 if term.value.operand.dtype == "int64" else 32)
        if operand.is_a_flag:
            return Integer(64, 0, 1 if term.value.kind == "cumprod" else 2**31 - 1)
        return _any(64)
    return _of_dtype(term.value.dtype)


def _of_call(op: Op, arguments: list[Expression]) -> Integer | None:
    if op in COMPARISONS:
        return _of_dtype("bool")
    found = list(map(integer_of, arguments[1:] if op is Op.WHERE else arguments))
    if op in (Op.CAST, Op.CAST_TO_BYTE, Op.FULL):
        given, room = found
        keeps = given and room and room.least <= given.least and given.most <= room.most
        return given._replace(bits=room.bits) if given and room and keeps else room
    if op in (Op.CAST_LIKE, Op.BITCAST, Op.ZERO):
        return found[-1] and _any(found[-1].bits)
    integers = [each for each in found if each]
    if len(integers) < len(found) or op is Op.DIV:
        return None
    bits = max(each.bits for each in integers)
    ends = _ends(op, *integers)
    room = Integer(1, 0, 1) if bits == 1 else _any(64 if bits == 64 else 32)
    fits = ends and room.least <= min(ends) and max(ends) <= room.most
    return Integer(bits, min(ends), max(ends)) if fits else room._replace(bits=bits)


def _ends(op: Op, a: Integer, b: Integer | None = None) -> list[int]:
    """Numbers that the result lies between. Empty if it can be any."""
    if b is None:
        return []
    corners = [(x, y) for x in a[1:] for y in b[1:]]
    match op:
        case Op.ADD | Op.SUB:
            return [x + y if op is Op.ADD else x - y for x, y in corners]
        case Op.MUL:
            return [x * y for x, y in corners]
        case Op.SHR if b.least >= 0 and b.most < a.bits:
            return [x >> y for x, y in corners]
        case Op.MAX | Op.FMAX:
            return list(map(max, corners))
        case Op.MIN | Op.FMIN:
            return list(map(min, corners))
        case Op.WHERE:
            return [*a[1:], *b[1:]]
        case Op.AND if max(a.least, b.least) >= 0:
            return [0, min(each.most for each in (a, b) if each.least >= 0)]
        case Op.INT_DIV:
            return [sign * max(abs(a.least), abs(a.most)) for sign in (-1, 1)]
    return []
