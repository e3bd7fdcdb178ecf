"""How a kernel's axes are walked on a target: which are joined, and which run along a tile."""

from dataclasses import dataclass, field

from kernelopt.draft.poly import ONE, Poly, is_static, poly, product
from kernelopt.draft.step import Context
from kernelopt.draft.terms import (
    Across,
    Axes,
    Axis,
    Kernel,
    Load,
    Loop,
    Term,
    axes_of,
    fetched_in,
    in_order,
)
from kernelopt.draft.values import Contract, Reduce, Scan, Value

# The widest reduction over the results of a matrix product that stays in its tile.
_MOST_CHANNELS = 128
_TOO_SHORT, _LONG_ENOUGH = 8, 1024


@dataclass(eq=False)
class Walk:
    """Axes that are walked as one."""

    axes: list[Axis]
    lane: str = ""
    """Its name if it runs along a tile. Otherwise it is walked one index at a time."""
    whole: bool = False
    """One tile covers it."""

    @property
    def size(self) -> Poly:
        return product(axis.size for axis in self.axes)

    def touches(self, axes: Axes) -> bool:
        return not axes.isdisjoint(self.axes)


Sides = tuple[list[Axis], list[Axis]]
Frame = tuple[Walk, ...]
"""The axes of a tile: none, one, or its rows and its columns."""


@dataclass
class Schedule:
    spread: list[Walk]
    """Shared out among the programs."""
    reduced: list[Walk]
    frame: Frame
    loops: dict[Loop, list[Walk]] = field(default_factory=dict)

    @property
    def products(self) -> list[Loop]:
        return [term for term in self.loops if isinstance(term.value, Contract)]

    @property
    def loops_over_rows(self) -> bool:
        return bool(self.reduced) and not self.reduced[-1].whole


def schedule(kernel: Kernel, context: Context) -> Schedule:
    products = _outer_products(kernel)
    sides = _sides(kernel, products) if products else None
    plan = _for_products(kernel, sides, context) if sides else _for_the_rest(kernel, context)
    for term in kernel.terms:
        if isinstance(term, Loop):
            plan.loops[term] = _inner_walks(term, term in products, context)
    lanes = [walks[-1] for term, walks in reversed(plan.loops.items()) if isinstance(term.value, Contract)]
    for number, lane in enumerate(lanes, 1):
        lane.lane = "k" if number == 1 else f"k{number}"
    return plan


def misfit(kernel: Kernel, context: Context) -> Value | None:
    """A costly value that this kernel would compute more than once, or could not tile."""
    loops, products = [term for term in kernel.terms if isinstance(term, Loop)], _outer_products(kernel)
    nested = [term for outer in products for term in in_order(outer.needs()) if isinstance(term, Loop)]
    for term in loops:
        repeated = not set(kernel.axes) <= term.axes and term not in nested
        if repeated and any(isinstance(each, Load) for each in in_order([term])):
            return term.value
    if products:
        sides = _sides(kernel, products)
        if sides is None:
            return (nested or products)[-1].value
        if _has_room_for(products, sides, kernel, context):
            return None
        # The pooling may still fit where the reduction after it does not.
        pools = [term for term in loops if products[-1] in in_order(term.needs())]
        return (pools if pools and kernel.reduced and not context.ascend else products)[-1].value
    if all(walk.whole for walk in _for_the_rest(kernel, context).reduced):
        return None
    return next((term.value for term in loops if _passes(kernel, term) > 1), None)


def _has_room_for(products: list[Loop], sides: Sides, kernel: Kernel, context: Context) -> bool:
    """Whether what follows the products can stay in their tile."""
    last = products[-1].value
    assert isinstance(last, Contract)
    others = [
        term
        for term in kernel.terms
        if isinstance(term, Loop | Across) and not isinstance(term.value, Contract)
    ]
    mixed = bool(others) or len(products) > 1
    if context.style.products == "apart":
        return not mixed and kernel.stores[-1].value in (last, last.whole)
    if (
        (context.ascend and mixed)
        or len(products) > 2
        or any(isinstance(term.value, Scan) for term in others)
    ):
        return False
    narrow = product(axis.size for axis in kernel.reduced).value <= _MOST_CHANNELS
    return not kernel.reduced or (narrow and kernel.reduced in map(frozenset, sides))


def is_joinable(outer: Axis, inner: Axis, polys: list[Poly]) -> bool:
    return all(each.coefficient(outer) == each.coefficient(inner) * inner.size for each in polys)


def _joined(axes: list[Axis], kernel: Kernel, apart: Axes) -> list[Walk]:
    """Two axes are one wherever every index treats them as one."""
    polys = [each for term in kernel.terms for each in term.polys()]
    walks: list[Walk] = []
    for axis in axes:
        last = walks[-1].axes[-1] if walks else None
        if last and apart.isdisjoint((last, axis)) and is_joinable(last, axis, polys):
            walks[-1].axes.append(axis)
        else:
            walks.append(Walk([axis]))
    return walks


def _for_the_rest(kernel: Kernel, context: Context) -> Schedule:
    scalar = kernel.scalar_axes()
    spread = _joined([axis for axis in kernel.axes if axis not in kernel.reduced], kernel, scalar)
    reduced = _joined([axis for axis in kernel.axes if axis in kernel.reduced], kernel, scalar)
    ranked = _by_contiguity([walk for walk in (*spread, *reduced) if not walk.touches(scalar)], kernel)
    if context.ascend:
        ranked = _without_scattered_lanes(ranked, reduced, kernel)
    if not reduced:
        return Schedule(spread, [], _framed(ranked[:2][::-1]))
    across = next(walk for walk in ranked if walk in reduced)
    if not context.ascend and across.size.value < _TOO_SHORT:
        across = max((walk for walk in ranked if walk in reduced), key=lambda walk: walk.size.value)
    lanes = sorted([across, *[walk for walk in ranked if walk in spread][:1]], key=ranked.index)
    always, never = context.row_limits
    most = (never if context.style.whole_rows else always) if across is lanes[0] else _MOST_CHANNELS
    across.whole = len(reduced) == 1 and across.size.value <= most >> context.style.halvings
    across.whole &= is_static(across.size) or not context.style.growing_rows
    return Schedule(spread, [*(walk for walk in reduced if walk is not across), across], _framed(lanes[::-1]))


def _by_contiguity(walks: list[Walk], kernel: Kernel) -> list[Walk]:
    """First those along which the result or a streamed input is contiguous, and then the inner ones."""
    streamed = [term for term in reversed(kernel.accesses) if set(kernel.axes) <= term.axes]
    contiguous = [walk for term in streamed for walk in walks if term.index.coefficient(walk.axes[-1]) == ONE]
    return list(
        dict.fromkeys([*contiguous, *sorted(walks, key=lambda walk: -kernel.axes.index(walk.axes[-1]))])
    )


def _without_scattered_lanes(ranked: list[Walk], reduced: list[Walk], kernel: Kernel) -> list[Walk]:
    """Ascend moves rectangles: a guard may cut one lane only, and a fetched index picks a whole row."""
    fetched = axes_of(*(poly(leaf) for term in kernel.terms for leaf in fetched_in(*term.polys())))
    # Rows that run backwards would be read one element at a time.
    backwards = frozenset(
        axis for term in kernel.accesses for axis in kernel.axes if term.index.coefficient(axis).value < 0
    )
    kept = [walk for walk in ranked if walk in reduced or not walk.touches(fetched | backwards)] or ranked[:1]
    for guard in (guard for term in kernel.terms for guard in term.guards):
        crossed = sorted(
            (walk for walk in kept if walk.touches(axes_of(guard.index))), key=lambda walk: walk in reduced
        )
        keeps = crossed[-1:] if set(crossed) & set(reduced) else crossed[:1]
        kept = [walk for walk in kept if walk not in crossed or walk in keeps or walk in reduced]
    return kept


def _framed(walks: list[Walk]) -> Frame:
    for walk, name in zip(walks, ("rows", "cols")[2 - len(walks) :], strict=True):
        walk.lane = name
    return tuple(walks)


def _outer_products(kernel: Kernel) -> list[Loop]:
    """Not the scores inside an attention."""
    found = [term for term in kernel.terms if isinstance(term, Loop) and isinstance(term.value, Contract)]
    nested = {term for outer in found for term in in_order(outer.needs())}
    return [term for term in found if term not in nested]


def _sides(kernel: Kernel, products: list[Loop]) -> Sides | None:
    """The axes along which only the first operands vary, and those along which only the second do."""
    free = set(kernel.axes) - kernel.scalar_axes()
    first, second = set(free), set(free)
    for term in products:
        left, right = (each.axes for each in term.needs()[:2])
        first, second = first & (left - right), second & (right - left)
        for inner in in_order(term.needs()):
            if isinstance(inner, Loop):
                ours, theirs = (each.axes for each in (inner.needs() * 2)[:2])
                keys = set(term.inner)
                if not (
                    isinstance(inner.value, Contract) and not inner.value.softmax and keys <= theirs - ours
                ):
                    return None
                first &= ours - theirs
    if not (first and second and all(term.inner for term in products)):
        return None
    return [axis for axis in kernel.axes if axis in first], [axis for axis in kernel.axes if axis in second]


def _for_products(kernel: Kernel, sides: Sides, context: Context) -> Schedule:
    first = _outer_products(kernel)[0]
    assert isinstance(first.value, Contract)
    lanes = []
    for side in sides:
        walks = _joined(side, kernel, frozenset())
        lane = walks.pop()
        # A GPU divides index vectors cheaply, so there a short axis is filled up with those before it.
        while (
            walks
            and not context.ascend
            and not first.value.softmax
            and (lane.size.value < _LONG_ENOUGH or len(walks) > 1 or lane.touches(kernel.reduced))
        ):
            lane.axes[:0] = walks.pop().axes
        lane.whole = lane.touches(kernel.reduced)
        lanes.append(lane)
    taken = frozenset(axis for lane in lanes for axis in lane.axes)
    rest = _joined([axis for axis in kernel.axes if axis not in taken], kernel, kernel.scalar_axes())
    walks = sorted([*lanes, *rest], key=lambda walk: kernel.axes.index(walk.axes[-1]))
    if len(first.value.loop) > 1:
        if not context.ascend:
            # A convolution's channels and phases change fastest, so tiles that read one input run together.
            walks.sort(key=lambda walk: walk.touches(kernel.scalar_axes().union(sides[0])))
    elif not first.value.softmax:
        lanes.sort(key=walks.index)
        if not context.ascend and lanes[0].size.value < lanes[1].size.value:
            # With the shorter side changing fastest, the larger operand is read from memory once.
            walks.sort(key=lambda walk: walk is lanes[0])
    return Schedule(
        [walk for walk in walks if not walk.whole], [walk for walk in walks if walk.whole], _framed(lanes)
    )


def _inner_walks(term: Loop, outer: bool, context: Context) -> list[Walk]:
    if not isinstance(term.value, Contract):
        return [Walk([axis]) for axis in term.inner]
    walks = [Walk([axis]) for axis in term.inner] if context.ascend else [Walk(list(term.inner))]
    walks[-1].whole = not outer and walks[-1].size.value <= _MOST_CHANNELS * 2
    return walks


def _passes(kernel: Kernel, wanted: Term) -> int:
    """How many passes over a row need this term."""
    level = levels(kernel)

    def uses(term: Term) -> bool:
        return term is wanted or any(uses(each) for each in term.needs() if not is_reduction(each))

    users = [term for term in level if (is_reduction(term) or term in kernel.stores) and uses(term)]
    return len({level[term] if is_reduction(term) else -1 for term in users})


def is_reduction(term: Term) -> bool:
    return isinstance(term, Across) and isinstance(term.value, Reduce)


def levels(kernel: Kernel) -> dict[Term, int]:
    """Reductions of one level do not need each other, and share a pass."""
    level: dict[Term, int] = {}
    for term in kernel.terms:
        level[term] = max((level[each] for each in term.needs()), default=0) + is_reduction(term)
    return level
