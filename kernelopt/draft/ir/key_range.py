"""Reads from an attention's mask which keys it hides, so that the loop can leave them out."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from kernelopt.draft.ir.dtypes import BYTES
from kernelopt.draft.ir.expressions import Expression
from kernelopt.draft.ir.kernel import DotTerm, IndirectIndex, IotaTerm, Term, axes_of
from kernelopt.draft.ir.ops import Op
from kernelopt.draft.ir.poly import ZERO, Poly, poly, row_major

# Where `a op b` holds, `sign * (a - b) - gap` is not negative.
_SIGN_AND_GAP = {Op.GE: (1, 0), Op.GT: (1, 1), Op.LE: (-1, 0), Op.LT: (-1, 1)}


@dataclass(frozen=True)
class KeyRange:
    """A row sees no key before any of the `firsts`, and none from any of the `stops` on."""

    firsts: list[Poly]
    stops: list[Poly]
    unmasked: Term | None
    """The scores before the mask, if it hides no other keys than those."""


def key_range(attention: DotTerm) -> KeyRange:
    key = row_major((axis.size for axis in attention.inner), map(poly, attention.inner))
    firsts, stops, is_all = [], [], True
    conditions, scores = _behind_masks(Expression(attention.operands[0]))
    for margin in (margin for each in conditions for margin in _margins(*each, attention)):
        if margin and axes_of(margin - key).isdisjoint(attention.inner):
            firsts.append(key - margin)
        elif margin and axes_of(margin + key).isdisjoint(attention.inner):
            stops.append(margin + key + 1)
        else:
            is_all = False
    return KeyRange(firsts, stops, scores.held if is_all and isinstance(scores.held, Term) else None)


def _behind_masks(scores: Expression) -> tuple[list[tuple[Expression, bool]], Expression]:
    """Each condition with what it is where the score is not -inf, and what the score is there."""
    op, arguments = scores.opened()
    if op is Op.WHERE:
        condition, *branches = arguments
        for holds, (kept, other) in ((True, branches), (False, branches[::-1])):
            if _number(other) == -math.inf:
                conditions, unmasked = _behind_masks(kept)
                return [(condition, holds), *conditions], unmasked
    return [], scores


def _margins(condition: Expression, holds: bool, attention: DotTerm) -> Iterator[Poly | None]:
    """The condition is as `holds` says where none is negative. None stands for a part of another form."""
    op, arguments = condition.opened()
    if op is (Op.AND if holds else Op.OR):
        for argument in arguments:
            yield from _margins(argument, holds, attention)
    elif op in (Op.EQ, Op.NE) and _number(arguments[1]) == 0 and _is_a_test(arguments[0]):
        yield from _margins(arguments[0], holds == (op is Op.NE), attention)
    elif op in _SIGN_AND_GAP:
        left, right = (_as_poly(argument, attention) for argument in arguments)
        sign, gap = _SIGN_AND_GAP[op]
        margin = left and right and (left - right) * sign - gap
        yield margin and (margin if holds else -1 - margin)
    else:
        yield None


def _is_a_test(part: Expression) -> bool:
    return isinstance(part.held, Term) and part.held.value.dtype == "bool"


def _number(part: Expression) -> float | None:
    op, arguments = part.opened()
    if op is Op.FULL:
        return _number(arguments[0])
    return part.held if isinstance(part.held, int | float) else None


def _as_poly(part: Expression, attention: DotTerm) -> Poly | None:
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
