"""Arithmetic on tiles of int64, for a vector unit that has only 32 bits. It is exact for every value.

Each number is a low and a high half, and only the halves that are needed are written. So an index, or a
number that is known to be small, costs what it would in int32.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from kernelopt.draft.config import TileShape
from kernelopt.draft.emit.dialect import Dialect
from kernelopt.draft.emit.scopes import Scopes
from kernelopt.draft.ir.expressions import Expression, body_of, integer_of
from kernelopt.draft.ir.kernel import PointwiseTerm, Term
from kernelopt.draft.ir.ops import COMPARISONS, Arg, Op, OpCall
from kernelopt.draft.ir.poly import Poly
from kernelopt.draft.ir.tensor import Constant

Half = Literal["low", "high"]

_LESS = "({0.high} < {1.high}) | ({0.high} == {1.high}) & is_below({0.low}, {1.low})"
_MORE = _LESS.replace("{0", "{_").replace("{1", "{0").replace("{_", "{1")
_EQUAL = "({0.high} == {1.high}) & ({0.low} == {1.low})"
_TESTS = {Op.LT: _LESS, Op.GT: _MORE, Op.EQ: _EQUAL}
_TESTS |= {Op.GE: f"~({_LESS})", Op.LE: f"~({_MORE})", Op.NE: f"~({_EQUAL})"}
# The low half and the high half of each result.
_RULES = {
    Op.ADD: ("{0.low} + {1.low}", "{0.high} + {1.high} + is_below({own.low}, {0.low}).to(tl.int32)"),
    Op.SUB: ("{0.low} - {1.low}", "{0.high} - {1.high} - is_below({0.low}, {1.low}).to(tl.int32)"),
    Op.MUL: ("{0.low} * {1.low}", "high_product({0.low}, {1.low}) + {0.low} * {1.high} + {0.high} * {1.low}"),
    Op.NEG: ("-{0.low}", "~{0.high} + ({0.low} == 0).to(tl.int32)"),
    Op.ABS: ("tl.where({0.high} < 0, -{0.low}, {0.low})",
             "tl.where({0.high} < 0, ~{0.high} + ({0.low} == 0).to(tl.int32), {0.high})"),
    Op.INVERT: ("~{0.low}", "~{0.high}"),
    Op.AND: ("{0.low} & {1.low}", "{0.high} & {1.high}"),
    Op.OR: ("{0.low} | {1.low}", "{0.high} | {1.high}"),
    Op.XOR: ("{0.low} ^ {1.low}", "{0.high} ^ {1.high}"),
    Op.WHERE: ("tl.where({0.whole}, {1.low}, {2.low})", "tl.where({0.whole}, {1.high}, {2.high})"),
}  # fmt: skip
_PICKS = {Op.MAX: Op.GT, Op.FMAX: Op.GT, Op.MIN: Op.LT, Op.FMIN: Op.LT}
# The vector unit has these for 64 bits too.
_NATIVE = (Op.AND, Op.OR, Op.XOR, Op.INVERT, Op.WHERE)


@dataclass(frozen=True)
class _Halves:
    """For a rule's format, which writes a half by naming it."""

    writer: "Int64Writer"
    number: Expression

    @property
    def low(self) -> str:
        return f"({self.writer.half(self.number, 'low')})"

    @property
    def high(self) -> str:
        return f"({self.writer.half(self.number, 'high')})"

    @property
    def whole(self) -> str:
        return f"({self.writer.whole(self.number)})"


@dataclass(frozen=True)
class Int64Writer:
    name: str
    """For the halves of what has no name of its own."""
    tile: TileShape
    scopes: Scopes
    dialect: Dialect
    code: Callable[[Term | Constant, TileShape], str]
    needs: set[str]
    short_sizes: set[Poly]
    """Gets the sizes that are taken to fit 32 bits."""

    def whole(self, number: Expression) -> str:
        held = number.held
        if isinstance(held, str):
            return self.dialect.spell(held, [], self.needs)
        if not isinstance(held, OpCall):
            return self.code(held, self.tile)
        op, arguments = held.op, number.opened()[1]
        if self._is_on_tile(number):
            wide, result = any(map(_is_wide, arguments)), integer_of(number)
            if op in COMPARISONS and wide and all(map(integer_of, arguments)):
                return self._compared(op, arguments)
            if _is_a_byte_made_float(number):
                return f"({self.whole(arguments[0])}).to(tl.int32).to(tl.float32)"
            if op in (Op.CAST, Op.CAST_TO_BYTE) and _is_wide(arguments[0]) and not _is_wide(number):
                if result or _is_small(arguments[0]):
                    low = self.half(arguments[0], "low")
                    is_done = op is Op.CAST and arguments[1].held == "int32"
                    return low if is_done else self._spelled(op, [low, self.whole(arguments[1])])
            elif op is Op.INT_DIV:
                return self._quotient(number)
            elif _is_wide(number) and op not in _NATIVE and self._rule(number):
                return self._joined(number)
        return self._spelled(op, list(map(self.whole, arguments)))

    def half(self, number: Expression, half: Half) -> str:
        if isinstance(number.held, int):
            return _constant(number.held >> 32 if half == "high" else number.held)
        known, key = self.scopes.scope_for(number.axes).known, (number, half, self.tile)
        if key not in known:
            name = number.held.value.name if isinstance(number.held, Term) else self.name
            name = "size" if isinstance(number.held, Poly) else name
            known[key] = self.scopes.let(f"{name}_{half}", self._new_half(number, half), number.axes)
        return known[key]

    def _new_half(self, number: Expression, half: Half) -> str:
        if half == "high" and _is_small(number):
            return f"{self.half(number, 'low')} >> 31"
        if isinstance(number.held, Poly):
            self.short_sizes.update([number.held] if _is_small(number) else [])
            code = f"tl.full([], {self.whole(number)}, tl.int{64 if _is_wide(number) else 32})"
        elif _is_wide(number) and self._is_on_tile(number) and (rule := self._rule(number)):
            arguments = (_Halves(self, argument) for argument in _as_where(number).opened()[1])
            return rule[half == "high"].format(*arguments, own=_Halves(self, number))
        else:
            code = self.whole(number)
        if half == "high":
            return f"high_half({code})"
        integer = integer_of(number)
        return code if integer and integer.bits == 32 else f"({code}).to(tl.int32)"

    def _rule(self, number: Expression) -> tuple[str, str] | None:
        op, arguments = _as_where(number).opened()
        if op is Op.CAST:
            return ("{0.low}", "{0.high}") if integer_of(arguments[0]) else None
        by = arguments[-1].held if arguments else None
        if op is Op.MUL and isinstance(by, int) and by > 0 and by.bit_count() == 1:
            return _shifted(Op.SHL, by.bit_length() - 1)
        if op in (Op.SHL, Op.SHR):
            if op is Op.SHR and isinstance(by, int) and _is_small(arguments[0]):
                return f"{{0.low}} >> {min(by, 31)}", "{0.high}"
            return _shifted(op, by) if isinstance(by, int) else None
        return _RULES.get(op) if op else None

    def _joined(self, number: Expression) -> str:
        op, arguments = number.opened()
        if op is Op.CAST and not _is_narrowed(arguments[0]):
            code = self.whole(arguments[0])
            return code if _is_wide(arguments[0]) else f"({code}).to(tl.int64)"
        low = self.half(number, "low")
        if _is_small(number) and op is not Op.CAST:
            return f"{low}.to(tl.int64)"
        return f"int64_of({low}, {self.half(number, 'high')})"

    def _compared(self, op: Op, sides: list[Expression]) -> str:
        if all(map(_is_small, sides)):
            return self._spelled(op, [self.half(side, "low") for side in sides])
        if sides[1].held == 0 and op in (Op.LT, Op.GE) and self._rule(sides[0]):
            return self._spelled(op, [self.half(sides[0], "high"), "0"])
        if sides[1].held == 0:
            return self._spelled(op, [f"({self.whole(sides[0])}).to(tl.float32)", "0.0"])
        return _TESTS[op].format(*(_Halves(self, side) for side in sides))

    def _quotient(self, number: Expression) -> str:
        a, b = (_Halves(self, side) for side in number.opened()[1])
        if not _is_wide(number):
            return f"near_quotient({a.whole}, {b.whole})"
        if _is_small(number) and _is_small(b.number):
            return f"near_quotient({a.low}, {b.low}).to(tl.int64)"
        return f"near_quotient_of_halves({a.low}, {a.high}, {b.low}, {b.high})"

    def _spelled(self, op: Op, arguments: list[str]) -> str:
        return self.dialect.spell(op(*map(Arg, range(len(arguments)))), arguments, self.needs)

    def _is_on_tile(self, number: Expression) -> bool:
        return any(side.touches(number.axes) for side in self.tile)


def has_slow_integers(term: PointwiseTerm) -> bool:
    def within(part: Expression) -> bool:
        if _is_wide(part) or not isinstance(part.held, OpCall):
            return _is_wide(part)
        return part.held.op is Op.INT_DIV or _is_a_byte_made_float(part) or any(map(within, part.opened()[1]))

    return within(body_of(term))


def _is_wide(number: Expression) -> bool:
    integer = None if isinstance(number.held, str) else integer_of(number)
    return integer is not None and integer.bits == 64


def _is_small(number: Expression) -> bool:
    return (integer := integer_of(number)) is not None and integer.fits_32_bits


def _is_narrowed(number: Expression) -> bool:
    """The compiler would drop a cast from int64 to int32 together with one back."""
    op, arguments = number.opened()
    return op is Op.CAST and not _is_wide(number) and _is_wide(arguments[0]) and not _is_small(arguments[0])


def _is_a_byte_made_float(number: Expression) -> bool:
    """It would also drop a cast from a float to a byte, with one straight back."""
    op, arguments = number.opened()
    return op is Op.CAST and not integer_of(number) and arguments[0].opened()[0] is Op.CAST_TO_BYTE


def _as_where(number: Expression) -> Expression:
    """A maximum or a minimum, as a choice by a comparison."""
    if isinstance(number.held, PointwiseTerm):
        return _as_where(body_of(number.held))
    if isinstance(call := number.held, OpCall) and call.op in _PICKS:
        return Expression(Op.WHERE(_PICKS[call.op](*call.arguments), *call.arguments), number.operands)
    return number


def _shifted(op: Op, by: int) -> tuple[str, str]:
    if by == 0:
        return "{0.low}", "{0.high}"
    if op is Op.SHL and by >= 32:
        return "{0.low} * 0", f"{{0.low}} << {by - 32}"
    if op is Op.SHL:
        return f"{{0.low}} << {by}", f"{{0.high}} << {by} | {{0.low}} >> {32 - by} & {2**by - 1}"
    if by >= 32:
        return f"{{0.high}} >> {by - 32}", "{0.high} >> 31"
    return f"{{0.low}} >> {by} & {2 ** (32 - by) - 1} | {{0.high}} << {32 - by}", f"{{0.high}} >> {by}"


def _constant(bits: int) -> str:
    """Of the low 32. A helper's arithmetic on a negative Python number would not wrap around."""
    number = (bits + 2**31) % 2**32 - 2**31
    return str(number) if number >= 0 else f"tl.full([], {number}, tl.int32)"
