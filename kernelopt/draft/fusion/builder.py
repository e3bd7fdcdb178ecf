"""Builds one kernel backwards from its result, fusing all that fits."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import cast

from kernelopt.draft.config import SHORTEST_DOT_SIDE
from kernelopt.draft.fusion.cuts import Cut, CutReason
from kernelopt.draft.fusion.indices import IndexSpace, Indices
from kernelopt.draft.fusion.reduced_axes import ReducedAxes, is_long_scan
from kernelopt.draft.ir import kernel as terms
from kernelopt.draft.ir import tensor
from kernelopt.draft.ir.kernel import (
    Axis,
    AxisKey,
    FusedKernel,
    IndirectIndex,
    LoadTerm,
    Term,
    axes_of,
    indirect_in,
)
from kernelopt.draft.ir.ops import Arg, Body, Op
from kernelopt.draft.ir.poly import ONE, ZERO, Poly, Slot, Variable, poly, row_major
from kernelopt.draft.ir.tensor import (
    Bound,
    Constant,
    InnerLoop,
    PartialSums,
    Reduce,
    Reindex,
    Reshape,
    Scan,
    Scatter,
    Shape,
    Value,
    has_few_rows,
    is_short,
)
from kernelopt.draft.policy import PassContext

_COMBINERS = {"sum": Op.ADD, "max": Op.MAX, "min": Op.MIN}


@dataclass(frozen=True)
class _Use:
    at: Indices
    bounds: tuple[Bound, ...] = ()
    """Where one of these fails the value is not used, and its loads must not happen."""
    loops: tuple[InnerLoop, ...] = ()
    by_dot: bool = False
    """It feeds the matrix unit, so it has to come straight from memory."""


class KernelBuilder:
    def __init__(
        self,
        roots: list[Value],
        loaded: set[Value],
        stored: set[Value],
        space: IndexSpace,
        context: PassContext,
        written_out: AxisKey | None = None,
    ) -> None:
        """It computes all but the `loaded` values, and stores the `stored` ones too.

        The first root gives the axes. Raises Cut, or the AxisSplit of `space`, if it has to be tried again.
        """
        self._loaded, self._stored, self._space = loaded, stored, space
        self._terms: dict[object, Term] = {}
        self._indirect: dict[Term, Poly] = {}
        shape = _runs_over(roots[0])
        at = tuple(space.new((roots[0], dim), size) for dim, size in enumerate(shape))
        axes = space.axes_in(at)
        self._short = next((axis for axis in axes if written_out and axis.key == written_out), None)
        self._decides_bounds = False
        kept = [axis for axis in axes if axis is not self._short]
        self.kernel = FusedKernel(kept, ties=space.ties, conditions=space.conditions)
        self._reduced = ReducedAxes(self.kernel, space, context, axes)
        for root in roots:
            if root in self.kernel.stored or isinstance(root, PartialSums):
                continue
            own, short = (at, self._short) if _runs_over(root) == shape else self._on_axes(root)
            for place in self._written_out(short):
                use = _Use(_indices_at(own, place), _bounds_at(space.bounds, place))
                if isinstance(root, Scatter):
                    self._scatter(root, use)
                else:
                    self._terms[root, use] = term = self._compute(root, use)
                    self._store(root, use, term)
        for root in (root for root in roots if isinstance(root, PartialSums)):
            self._partial_sums(root, at if _runs_over(root) == shape else self._on_axes(root)[0])
        self._reduced.finish()

    def _partial_sums(self, value: PartialSums, at: Indices) -> None:
        """Its columns count as reduced, so that a tile holds whole rows."""
        kernel, term, columns = self.kernel, self._term(value.operand, _Use(at)), axes_of(at[-1])
        has_all = axes_of(*at) == set(kernel.axes) and not (self._short or self._space.bounds)
        if not has_all or len(columns) > 1 or kernel.reduced not in (columns, frozenset()):
            raise Cut(tensor.storage_of(value.operand), CutReason.OTHER_AXES)
        kernel.reduced = columns
        kernel.computed.add(value)
        kernel.stores.append(terms.PartialSumsTerm(value, columns, [term], index=at[-1]))

    def _on_axes(self, root: Value) -> tuple[Indices, Axis | None]:
        """A further root's indices, and the axis that is written out for it alone."""
        shape, kernel = list(_runs_over(root)), self.kernel
        if not (self._short or self._space.bounds):
            for axes in (kernel.axes, [axis for axis in kernel.axes if axis not in kernel.reduced]):
                if (at := self._space.joined(axes, shape)) is not None:
                    return tuple(at), None
            for dim in (dim for dim, size in enumerate(shape) if is_short(size)):
                if at := self._space.joined(kernel.axes, shape[:dim] + shape[dim + 1 :]):
                    short = Axis("", 0, shape[dim], None)
                    return (*at[:dim], poly(short), *at[dim:]), short
        raise Cut(root, CutReason.OTHER_AXES)

    def _written_out(self, axis: Axis | None) -> list[dict[Variable, Poly]]:
        if not axis:
            return [{}]
        self._space.require(axis.size, poly(axis.size.hint))
        self._decides_bounds = True
        return [{axis: poly(place)} for place in range(axis.size.hint)]

    def _term(self, value: Value, use: _Use) -> Term:
        at = tuple(ZERO if size == ONE else index for size, index in zip(value.shape, use.at, strict=True))
        axes = axes_of(*at)
        bounds = tuple(bound for bound in dict.fromkeys(use.bounds) if axes_of(bound.index) <= axes)
        # A bound that also follows other axes cannot mask this value, so its own sizes have to.
        lost = [bound for bound in use.bounds if bound not in bounds and axes_of(bound.index) & axes]
        loose, low = axes_of(*(bound.index for bound in lost)), any(bound.low for bound in lost)
        for index, size in zip(at, value.shape, strict=True):
            # The passes keep the indices of their inner loops in range.
            outer = all(axis.key for axis in axes_of(index))
            if outer and axes_of(index) & loose and not self._space.is_below(index, size):
                bounds = tuple(dict.fromkeys((*bounds, Bound(index, size, low))))
        use = replace(use, at=at, bounds=bounds)
        if (value, use) not in self._terms:
            self._terms[value, use] = self._new_term(value, use)
        return self._terms[value, use]

    def _new_term(self, value: Value, use: _Use) -> Term:
        held = tensor.storage_of(value)
        if (
            isinstance(held, tensor.Placeholder | tensor.Extern | Scatter | PartialSums)
            or held in self._loaded
        ):
            return self._load(held, row_major(value.shape, use.at), use.bounds)
        if held not in self._stored or held is not value or value in self.kernel.stored:
            return self._compute(value, use)
        # Another result: stored from here if each of its elements comes by exactly once.
        if use.loops or use.bounds or not self._space.covers(use.at, value.shape):
            raise Cut(value, CutReason.SECOND_RESULT)
        term, every = self._compute(value, use), set(self.kernel.axes)
        of_rows = isinstance(term, terms.LogTotalTerm)
        if not of_rows and axes_of(*use.at) not in (every, every - self.kernel.reduced):
            raise Cut(value, CutReason.SECOND_RESULT)
        self._store(value, use, term)
        return term

    def _load(self, value: Value, offset: Poly, bounds: tuple[Bound, ...], other: Constant = 0) -> Term:
        moving = {*axes_of(offset), *indirect_in(offset)}
        bounds = tuple(
            bound for bound in bounds if {*axes_of(bound.index), *indirect_in(bound.index)} <= moving
        )
        load = LoadTerm(value, axes_of(offset), [], bounds, index=offset, other=other)
        return self._terms.setdefault((value, offset, bounds, other), load)

    def _store(self, value: Value, use: _Use, term: Term) -> None:
        offset = row_major(value.shape, use.at)
        self.kernel.stores.append(terms.StoreTerm(value, axes_of(offset), [term], use.bounds, index=offset))

    def _scatter(self, value: Scatter, use: _Use) -> None:
        self.kernel.computed.add(value)
        term = self._term(value.source, use)
        at, in_range = self._places(value.indices, value.shape, value.source.shape, use)
        self._store(value, _Use(at, (*use.bounds, *in_range)), term)
        if value.origin:
            self.kernel.origins.append(value.origin)

    def _compute(self, value: Value, use: _Use) -> Term:
        source = tensor.copied_by(value)
        moves_only = isinstance(value, Reindex | Reshape) or (source and source.dtype == value.dtype)
        if use.by_dot and not moves_only:
            raise Cut(value, CutReason.DOT_OPERAND)
        self.kernel.computed.add(value)
        term: Term
        match value:
            case Reindex():
                term = self._reindex(value, use)
            case Reshape(operand=operand):
                if (at := self._space.through(value, use.at)) is None:
                    raise Cut(operand, CutReason.RESHAPE)
                term = self._term(operand, replace(use, at=at))
            case tensor.Iota():
                index = value.index.substituted(_slots(use.at))
                term = terms.IotaTerm(value, axes_of(index), index=index)
            case Reduce() | Scan():
                term = self._reduction(value, use)
            case InnerLoop():
                term = self._loop(value, use)
            case tensor.LogTotal():
                if not (dots := [term for term in self._terms.values() if term.value is value.dot]):
                    raise Cut(value, CutReason.ASKED_FOR)
                term = terms.LogTotalTerm(value, axes_of(*use.at), [dots[-1]])
            case _ if source:
                term = self._broadcast(source, value.shape, use)
            case _:
                assert isinstance(value, tensor.Pointwise)
                operands = [self._operand(operand, value.shape, use) for operand in value.operands]
                term = terms.PointwiseTerm(value, _axes_in(operands), operands)
        if value.origin:
            self.kernel.origins.append(value.origin)
        return term

    def _operand(self, operand: Value | Constant, shape: Shape, use: _Use) -> Term | Constant:
        return self._broadcast(operand, shape, use) if isinstance(operand, Value) else operand

    def _broadcast(self, value: Value, shape: Shape, use: _Use) -> Term:
        skipped = len(shape) - len(value.shape)
        pairs = zip(value.shape, shape[skipped:], strict=True)
        self.kernel.ties |= {size: wanted for size, wanted in pairs if size not in (ONE, wanted)}
        return self._term(value, replace(use, at=use.at[skipped:]))

    def _places(
        self, indices: tuple[Poly | Value, ...], within: Shape, shape: Shape, use: _Use
    ) -> tuple[Indices, list[Bound]]:
        """Where an element of a value of `shape` lies `within` another, and bounds for indirect indices."""
        at, in_range = [], []
        for index, size in zip(indices, within, strict=True):
            if isinstance(index, Value):
                loaded = self._broadcast(index, shape, replace(use, by_dot=False))
                at.append(self._indirect.setdefault(loaded, poly(IndirectIndex("", 0, loaded))))
                # torch would raise an error. Here a bad index must at least not reach memory.
                in_range.append(Bound(at[-1], size, True))
            else:
                at.append(self._space.in_halves(index.substituted(_slots(use.at))))
        return tuple(at), in_range

    def _reindex(self, value: Reindex, use: _Use) -> Term:
        bounds = _bounds_at(value.bounds, _slots(use.at))
        if self._decides_bounds:
            if isinstance(value.fill, Value) and False in map(self._space.holds, bounds):
                return self._broadcast(value.fill, value.shape, use)
            bounds = tuple(bound for bound in bounds if not self._space.holds(bound))
        at, in_range = self._places(value.indices, value.operand.shape, value.shape, use)
        inner_use = replace(use, at=at, bounds=(*use.bounds, *bounds, *in_range))
        inside = self._term(value.operand, inner_use)
        if isinstance(inside, LoadTerm) and value.label:
            inside.label = value.label
        if not bounds:
            return inside
        fill = self._operand(value.fill, value.shape, use)
        masked = set(bounds) <= set(inside.bounds)
        if masked and isinstance(inside, LoadTerm) and inside.other == 0 and not isinstance(fill, Term):
            return self._load(inside.value, inside.index, inside.bounds, fill)
        if use.by_dot:
            raise Cut(value, CutReason.DOT_OPERAND)
        axes = _axes_in([inside, fill]) | axes_of(*(bound.index for bound in bounds))
        return terms.SelectTerm(value, axes, [inside, fill], bounds)

    def _reduction(self, value: Reduce | Scan, use: _Use) -> Term:
        """The reductions of a kernel share their axes, and a long scan has a kernel to itself."""
        kernel, at = self.kernel, list(use.at)
        if use.loops or indirect_in(*at):
            raise Cut(value, CutReason.REDUCTION_IN_LOOP)
        if any(map(is_long_scan, kernel.computed - {value})):
            raise Cut(value, CutReason.BESIDE_SCAN)
        if isinstance(value, Reduce) and has_few_rows(value):
            (dim,) = value.dims
            rows = Axis("", 0, value.operand.shape[dim], None)
            at[dim] = poly(rows)
            return self._combined(value, _Use(tuple(at), use.bounds), rows)
        place, over = self._reduced.add(value, use.at, use.bounds)
        inner, short = _Use(place, use.bounds), self._short
        if isinstance(value, Scan):
            return terms.ScanTerm(value, axes_of(*place), [self._term(value.operand, inner)])
        if short and short in axes_of(*place):
            operand = self._combined(value, inner, short)
        else:
            operand = self._term(value.operand, inner)
        # One that does not follow every other axis is still worked out for each tile.
        return terms.ReduceTerm(value, frozenset(kernel.axes) - over, [operand], over=over)

    def _combined(self, value: Reduce, use: _Use, short: Axis) -> Term:
        """The operand, reduced over an axis that is written out."""
        parts: list[Term | Constant] = [
            self._term(value.operand, replace(use, at=_indices_at(use.at, place)))
            for place in self._written_out(short)
        ]
        body = functools.reduce(_COMBINERS[value.kind], map(Arg, range(1, len(parts))), cast(Body, Arg(0)))
        combined = tensor.Pointwise(value.stem, value.dtype, value.shape, body, (value.operand,) * len(parts))
        return terms.PointwiseTerm(combined, _axes_in(parts), parts)

    def _loop(self, value: InnerLoop, use: _Use) -> Term:
        if any(isinstance(outer, tensor.WindowReduce) and outer.overlapping for outer in use.loops):
            raise Cut(value, CutReason.OVERLAP)
        sizes = {name: size.substituted(_slots(use.at)) for name, size in value.loop.items()}
        inner, indices = self._inner_axes(value, sizes)
        at, dot = (*use.at, *indices), value if isinstance(value, tensor.Dot) else None
        computed = (dot.softmax, dot.unpacks, True) if dot else (True,)
        inside = [_Use(at, use.bounds, (*use.loops, value), by_dot=not each) for each in computed]
        if dot and dot.splits:
            # The second operand says how the axis is split.
            self._term(value.operands[1], inside[1])
        operands: list[Term | Constant] = list(map(self._term, value.operands, inside))
        axes = (_axes_in(operands) | axes_of(*sizes.values())) - set(inner)
        kind = terms.DotTerm if isinstance(value, tensor.Dot) else terms.LoopTerm
        return kind(value, axes, operands, inner=inner)

    def _inner_axes(self, value: InnerLoop, sizes: dict[str, Poly]) -> tuple[list[Axis], Indices]:
        """The last may run along a tile."""
        if not (isinstance(value, tensor.Dot) and value.splits):
            named = {name: Axis(name, 0, size, None) for name, size in sizes.items() if size != ONE}
            return list(named.values()), tuple(poly(named.get(name, 0)) for name in sizes)
        indices = tuple(self._space.new((value, name), size, exact=True) for name, size in sizes.items())
        axes = self._space.axes_in(indices)
        long = [axis for axis in axes if axis.size.hint >= SHORTEST_DOT_SIDE] or axes
        return sorted(axes, key=lambda axis: axis is long[-1]), indices


def _slots(at: Indices) -> dict[Variable, Poly]:
    return {Slot("", 0, position): index for position, index in enumerate(at)}


def _bounds_at(bounds: Iterable[Bound], place: dict[Variable, Poly]) -> tuple[Bound, ...]:
    return tuple(replace(bound, index=bound.index.substituted(place)) for bound in bounds)


def _indices_at(at: Indices, place: dict[Variable, Poly]) -> Indices:
    return tuple(index.substituted(place) for index in at)


def _runs_over(root: Value) -> Shape:
    if isinstance(root, PartialSums):
        return root.operand.shape
    return root.source.shape if isinstance(root, Scatter) else root.shape


def _axes_in(operands: list[Term | Constant]) -> frozenset[Axis]:
    return frozenset().union(*(operand.axes for operand in operands if isinstance(operand, Term)))
