"""Builds one kernel backwards from its result, fusing all that fits."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from kernelopt.draft.lower import Program
from kernelopt.draft.places import Placement, Places, offset_in
from kernelopt.draft.poly import ONE, ZERO, Poly, Variable, poly, slot
from kernelopt.draft.terms import (
    Across,
    Axis,
    Fetched,
    Indexed,
    Kernel,
    Load,
    Loop,
    Select,
    Store,
    Term,
    axes_of,
    fetched_in,
)
from kernelopt.draft.values import (
    Constant,
    Contract,
    Fold,
    Given,
    Guard,
    Hosted,
    Pointwise,
    Position,
    Reduce,
    Reindex,
    Reshape,
    Scan,
    Value,
    Window,
    is_copy,
    operands_of,
)

Fate = Literal["compute", "store", "load"]


class Cut(Exception):
    """A value does not fit the kernel, so it has to go through memory."""

    def __init__(self, value: Value) -> None:
        self.value = value


@dataclass(frozen=True)
class _Where:
    at: Placement
    guards: tuple[Guard, ...] = ()
    """Where one of these fails the value is not used, and its loads must not happen."""
    loops: tuple[Fold, ...] = ()
    raw: bool = False
    """It feeds the matrix unit, so it has to come straight from memory."""


class Builder:
    def __init__(
        self, roots: list[Value], program: Program, fate: Callable[[Value], Fate], places: Places
    ) -> None:
        """`roots` have one shape. Raises Cut, or the Split of `places`, if it has to be tried again."""
        root, self._origins, self._fate, self._places = roots[0], program.origins, fate, places
        self._terms: dict[object, Term] = {}
        at = tuple(places.new((root, dim), size) for dim, size in enumerate(root.shape))
        self.kernel = Kernel(places.axes_in(at), frozenset(), [], [], set(), {})
        where = _Where(at, tuple(places.guards))
        for each in roots:
            self._terms[each, where] = term = self._compute(each, where)
            self._store(each, where, term)

    def _term(self, value: Value, where: _Where) -> Term:
        at = tuple(ZERO if size == ONE else index for size, index in zip(value.shape, where.at, strict=True))
        own = axes_of(*at)
        guards = tuple(guard for guard in dict.fromkeys(where.guards) if axes_of(guard.index) <= own)
        where = dataclasses.replace(where, at=at, guards=guards)
        if (value, where) not in self._terms:
            self._terms[value, where] = self._fresh(value, where)
        return self._terms[value, where]

    def _fresh(self, value: Value, where: _Where) -> Term:
        held = value.operand if isinstance(value, Reshape) else value
        fate = "load" if isinstance(held, Given | Hosted) else self._fate(held)
        if fate == "load":
            return self._load(held, offset_in(value.shape, where.at), where.guards)
        if (
            fate == "compute"
            or held is not value
            or any(store.value is value for store in self.kernel.stores)
        ):
            return self._compute(value, where)
        # Another result: stored from here if each of its elements comes by exactly once.
        if where.loops or where.guards or not self._places.cover(where.at, value.shape):
            raise Cut(value)
        term, every = self._compute(value, where), set(self.kernel.axes)
        if axes_of(*where.at) not in (every, every - self.kernel.reduced):
            raise Cut(value)
        self._store(value, where, term)
        return term

    def _load(self, value: Value, offset: Poly, guards: tuple[Guard, ...], other: Constant = 0) -> Term:
        own = {*axes_of(offset), *fetched_in(offset)}
        guards = tuple(guard for guard in guards if {*axes_of(guard.index), *fetched_in(guard.index)} <= own)
        load = Load(value, axes_of(offset), [], guards, index=offset, other=other)
        return self._terms.setdefault((value, offset, guards, other), load)

    def _store(self, value: Value, where: _Where, term: Term) -> None:
        offset = offset_in(value.shape, where.at)
        self.kernel.stores.append(Store(value, axes_of(offset), [term], where.guards, index=offset))

    def _compute(self, value: Value, where: _Where) -> Term:
        unchanged = is_copy(value) and operands_of(value)[0].dtype == value.dtype
        if where.raw and not (unchanged or isinstance(value, Reindex | Reshape)):
            raise Cut(value)
        self.kernel.computed.add(value)
        term: Term
        if isinstance(value, Reindex):
            term = self._reindex(value, where)
        elif isinstance(value, Reshape):
            at = self._places.through(value, where.at)
            if at is None:
                raise Cut(value.operand)
            term = self._term(value.operand, dataclasses.replace(where, at=at))
        elif isinstance(value, Position):
            index = value.index.substituted(_slots(where.at))
            term = Indexed(value, axes_of(index), index=index)
        elif isinstance(value, Reduce | Scan):
            term = self._across(value, where)
        elif isinstance(value, Fold):
            term = self._loop(value, where)
        else:
            assert isinstance(value, Pointwise)
            operands = [self._operand(each, value.shape, where) for each in value.operands]
            first = operands[0] if is_copy(value) else None
            term = first if isinstance(first, Term) else Term(value, _union(operands), operands)
        if value in self._origins:
            self.kernel.fused.append(self._origins[value])
        return term

    def _operand(self, operand: Value | Constant, shape: tuple[Poly, ...], where: _Where) -> Term | Constant:
        if not isinstance(operand, Value):
            return operand
        skipped = len(shape) - len(operand.shape)
        pairs = zip(operand.shape, shape[skipped:], strict=True)
        self.kernel.ties |= {own: other for own, other in pairs if own not in (ONE, other)}
        return self._term(operand, dataclasses.replace(where, at=where.at[skipped:]))

    def _reindex(self, value: Reindex, where: _Where) -> Term:
        slots = _slots(where.at)
        guards = [dataclasses.replace(guard, index=guard.index.substituted(slots)) for guard in value.guards]
        at, bounds = [], []
        for index, size in zip(value.indices, value.operand.shape, strict=True):
            if isinstance(index, Value):
                found = self._operand(index, value.shape, dataclasses.replace(where, raw=False))
                assert isinstance(found, Term)
                at.append(poly(Fetched("", 0, found)))
                # torch would raise an error. Here a bad index must at least not reach memory.
                bounds.append(Guard(at[-1], size, True))
            else:
                at.append(index.substituted(slots))
        inside = self._term(
            value.operand, _Where(tuple(at), (*where.guards, *guards, *bounds), where.loops, where.raw)
        )
        if isinstance(inside, Load) and value.labelled:
            inside.label = value.name
        if not guards:
            return inside
        fill = self._operand(value.fill, value.shape, where)
        if (
            isinstance(inside, Load)
            and set(guards) <= set(inside.guards)
            and inside.other == 0
            and not isinstance(fill, Term)
        ):
            return self._load(inside.value, inside.index, inside.guards, fill)
        if where.raw:
            raise Cut(value)
        axes = _union([inside, fill]) | axes_of(*(guard.index for guard in guards))
        return Select(value, axes, [inside, fill], tuple(guards))

    def _across(self, value: Reduce | Scan, where: _Where) -> Term:
        """All the reductions of a kernel share their axes, and a scan has a kernel to itself."""
        kernel, at = self.kernel, list(where.at)
        dims = value.axes if isinstance(value, Reduce) else (value.axis,)
        sizes = [value.operand.shape[dim] for dim in dims]
        kept = axes_of(*(index for dim, index in enumerate(at) if dim not in dims))
        left = [axis for axis in kernel.axes if axis not in kept]
        scans = any(isinstance(each, Scan) for each in kernel.computed - {value})
        if where.loops or scans or fetched_in(*at):
            raise Cut(value)
        found: list[Poly] | None
        if isinstance(value, Scan):
            found = [at[value.axis]] if [at[value.axis].sole] == left and not kernel.reduced else None
        elif left:
            found = self._places.joined(left, sizes)
        else:
            fresh = not kernel.reduced
            found = (
                [
                    self._places.new((value, dim), size, exact=True)
                    for dim, size in zip(dims, sizes, strict=True)
                ]
                if fresh
                else None
            )
        over = axes_of(*found or ())
        guarded = axes_of(*(guard.index for guard in (*where.guards, *self._places.guards)))
        if not found or over & guarded or kernel.reduced not in (over, frozenset()):
            raise Cut(value)
        for dim, index in zip(dims, found, strict=True):
            at[dim] = index
        if not kernel.reduced:
            kernel.reduced, kernel.axes = over, self._places.axes_in(tuple(at))
        operand = self._term(value.operand, _Where(tuple(at), where.guards))
        return Across(value, kept | over if isinstance(value, Scan) else kept, [operand])

    def _loop(self, value: Fold, where: _Where) -> Term:
        if any(isinstance(each, Window) and each.overlapping for each in where.loops):
            raise Cut(value)
        sizes = {name: size.substituted(_slots(where.at)) for name, size in value.loop.items()}
        inner = {name: Axis(name, 0, size, None) for name, size in sizes.items() if size != ONE}
        at = (*where.at, *(poly(inner.get(name, 0)) for name in sizes))
        operands = []
        for position, operand in enumerate(value.operands):
            raw = isinstance(value, Contract) and not (value.softmax and position == 0)
            operands.append(self._term(operand, _Where(at, where.guards, (*where.loops, value), raw)))
        axes = (_union([*operands]) | axes_of(*sizes.values())) - set(inner.values())
        return Loop(value, axes, [*operands], inner=list(inner.values()))


def _slots(at: Placement) -> dict[Variable, Poly]:
    return {slot(position).variables[0]: index for position, index in enumerate(at)}


def _union(operands: list[Term | Constant]) -> frozenset[Axis]:
    return frozenset().union(*(each.axes for each in operands if isinstance(each, Term)))
