"""Reads from an attention's mask which keys it hides, so that the loop can leave them out."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from kernelopt.draft.ir.dtypes import BYTES
from kernelopt.draft.ir.kernel import DotTerm, IndirectIndex, IotaTerm, PointwiseTerm, Term, axes_of
from kernelopt.draft.ir.ops import Arg, Body, Op, OpCall
from kernelopt.draft.ir.poly import ZERO, Poly, poly, row_major
from kernelopt.draft.ir.tensor import Constant

# Where `a op b` holds, `sign * (a - b) - gap` is not negative.
_SIGN_AND_GAP = {Op.GE: (1, 0), Op.GT: (1, 1), Op.LE: (-1, 0), Op.LT: (-1, 1)}


@dataclass(frozen=True)
class KeyRange:
    """A row sees no key before any of the `firsts`, and none from any of the `stops` on."""

    firsts: list[Poly]
    stops: list[Poly]


@dataclass(frozen=True)
class _Part:
    """Of the expression of a term."""

    held: Term | Constant | OpCall | str
    operands: list[Term | Constant]

    def opened(self) -> tuple[Op | None, list["_Part"]]:
        held, operands = self.held, self.operands
        if isinstance(held, PointwiseTerm):
            return _part(held.value.body, held.operands).opened()
        if isinstance(held, OpCall):
            return held.op, [_part(argument, operands) for argument in held.arguments]
        return None, []


def _part(body: Body, operands: list[Term | Constant]) -> _Part:
    return _Part(operands[body.position] if isinstance(body, Arg) else body, operands)


def key_range(attention: DotTerm) -> KeyRange:
    key = row_major((axis.size for axis in attention.inner), map(poly, attention.inner))
    found = KeyRange([], [])
    for margin in _margins_of_scores(_Part(attention.operands[0], []), attention):
        if axes_of(margin - key).isdisjoint(attention.inner):
            found.firsts.append(key - margin)
        elif axes_of(margin + key).isdisjoint(attention.inner):
            found.stops.append(margin + key + 1)
    return found


def _margins_of_scores(scores: _Part, attention: DotTerm) -> Iterator[Poly]:
    """Where one of these is negative, the score is -inf."""
    op, arguments = scores.opened()
    if op is Op.WHERE:
        condition, *branches = arguments
        for holds, (kept, other) in ((True, branches), (False, branches[::-1])):
            if _number(other) == -math.inf:
                yield from _margins(condition, holds, attention)
                yield from _margins_of_scores(kept, attention)


def _margins(condition: _Part, holds: bool, attention: DotTerm) -> Iterator[Poly]:
    """None of these is negative where the condition is as `holds` says."""
    op, arguments = condition.opened()
    if op is (Op.AND if holds else Op.OR):
        for argument in arguments:
            yield from _margins(argument, holds, attention)
    elif op in (Op.EQ, Op.NE) and _number(arguments[1]) == 0 and _is_a_test(arguments[0]):
        yield from _margins(arguments[0], holds == (op is Op.NE), attention)
    elif op in _SIGN_AND_GAP:
        left, right = (_as_poly(argument, attention) for argument in arguments)
        if left and right:
            sign, gap = _SIGN_AND_GAP[op]
            margin = (left - right) * sign - gap
            yield margin if holds else -1 - margin


def _is_a_test(part: _Part) -> bool:
    return isinstance(part.held, Term) and part.held.value.dtype == "bool"


def _number(part: _Part) -> float | None:
    op, arguments = part.opened()
    if op is Op.FULL:
        return _number(arguments[0])
    return part.held if isinstance(part.held, int | float) else None


def _as_poly(part: _Part, attention: DotTerm) -> Poly | None:
    """Of a whole number. What does not follow the key may come from a tensor."""
    held, (op, arguments) = part.held, part.opened()
    if isinstance(held, IotaTerm | Poly):
        return held if isinstance(held, Poly) else held.index
    if (number := _number(part)) is not None:
        return poly(int(number)) if float(number).is_integer() else None
    # A narrower integer may wrap around, and a float may round.
    if isinstance(held, Term) and BYTES[held.value.dtype] < BYTES["int32"]:
        return None
    if op is Op.CAST and arguments[1].held in ("int64", "float32"):
        return _as_poly(arguments[0], attention)
    if op in (Op.ADD, Op.SUB, Op.NEG):
        left, right = [ZERO, *(_as_poly(argument, attention) for argument in arguments)][-2:]
        if left and right:
            return left + right if op is Op.ADD else left - right
    if isinstance(held, Term) and not held.value.is_float and held.axes.isdisjoint(attention.inner):
        return poly(IndirectIndex("", 0, held))
    return None
