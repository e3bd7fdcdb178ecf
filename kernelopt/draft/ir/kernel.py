"""The kernel IR: a kernel's axes, and terms that each vary along some of them."""

from dataclasses import dataclass, field
from functools import cached_property

from kernelopt.draft.ir.order import postorder
from kernelopt.draft.ir.poly import Formula, Poly, Variable
from kernelopt.draft.ir.tensor import (
    Bound,
    Constant,
    Dot,
    InnerLoop,
    Pointwise,
    Reduce,
    Scan,
    Scatter,
    Value,
)

AxisKey = tuple[object, ...]


@dataclass(frozen=True, eq=False)
class Axis(Variable):
    size: Poly
    key: AxisKey | None
    """The same in every try at a kernel. None if the axis cannot be split."""


Axes = frozenset[Axis]


@dataclass(eq=False)
class Term:
    """A value at one place inside a kernel."""

    value: Value
    axes: Axes
    operands: list["Term | Constant"] = field(default_factory=list)
    bounds: tuple[Bound, ...] = ()

    def indices(self) -> list[Poly]:
        return [bound.index for bound in self.bounds]

    def needs(self) -> list["Term"]:
        loaded = [index.term for index in indirect_in(*self.indices())]
        return [operand for operand in self.operands if isinstance(operand, Term)] + loaded


@dataclass(frozen=True, eq=False)
class IndirectIndex(Variable):
    """An index that comes from a tensor."""

    term: Term


class PointwiseTerm(Term):
    value: Pointwise


class SelectTerm(Term):
    """The first operand where the bounds hold, and the second elsewhere."""


@dataclass(eq=False)
class ReduceTerm(Term):
    value: Reduce
    over: Axes = field(kw_only=True)
    """The kernel's reduced axes, or one of the two sides of a tile that holds a small matrix."""


class LogTotalTerm(Term):
    """Of the dot that is its operand."""


class ScanTerm(Term):
    value: Scan


@dataclass(eq=False, kw_only=True)
class IndexedTerm(Term):
    index: Poly

    def indices(self) -> list[Poly]:
        return [self.index, *super().indices()]


class IotaTerm(IndexedTerm):
    pass


@dataclass(eq=False, kw_only=True)
class LoadTerm(IndexedTerm):
    other: Constant = 0
    """What it gives where a bound fails, or past the end of a tile."""
    label: str = ""


class StoreTerm(IndexedTerm):
    @property
    def adds(self) -> bool:
        return isinstance(self.value, Scatter) and self.value.adds


class PartialSumsTerm(StoreTerm):
    """A program adds its tiles up, and stores one row at its end."""


@dataclass(eq=False)
class LoopTerm(Term):
    value: InnerLoop
    inner: list[Axis] = field(kw_only=True)


class DotTerm(LoopTerm):
    value: Dot


@dataclass(eq=False)
class FusedKernel:
    axes: list[Axis]
    reduced: Axes = frozenset()
    stores: list[StoreTerm] = field(default_factory=list)
    origins: list[str] = field(default_factory=list)
    """The ATen operations that it finishes."""
    computed: set[Value] = field(default_factory=set)
    ties: dict[Poly, Poly] = field(default_factory=dict)
    """Sizes that it takes to be equal, though their expressions differ."""
    conditions: dict[Poly, Poly] = field(default_factory=dict)
    """Those of the ties that only this kernel needs, and that another call may break."""
    overwritten: dict[Value, Value] = field(default_factory=dict)
    """Each value that it stores in the memory of another, with that other."""

    @cached_property
    def terms(self) -> list[Term]:
        """Of a finished kernel, each after those that it needs."""
        return postorder(self.stores, Term.needs)

    @property
    def accesses(self) -> list[IndexedTerm]:
        return [term for term in self.terms if isinstance(term, LoadTerm | StoreTerm)]

    @property
    def partial_sums(self) -> list[StoreTerm]:
        return [store for store in self.stores if isinstance(store, PartialSumsTerm)]

    @property
    def loops(self) -> list[LoopTerm]:
        return [term for term in self.terms if isinstance(term, LoopTerm)]

    @property
    def all_axes(self) -> list[Axis]:
        """With those of its inner loops."""
        return [*self.axes, *(axis for term in self.loops for axis in term.inner)]

    @property
    def outer_dots(self) -> list[DotTerm]:
        """Not the scores inside an attention."""
        dots = [term for term in self.terms if isinstance(term, DotTerm)]
        nested = {term for dot in dots for term in needed_by(dot)}
        return [dot for dot in dots if dot not in nested]

    @property
    def loaded(self) -> set[Value]:
        return {term.value for term in self.terms if isinstance(term, LoadTerm)}

    @property
    def stored(self) -> set[Value]:
        return {store.value for store in self.stores}

    @property
    def reduces_both_ways(self) -> bool:
        return any(isinstance(term, ReduceTerm) and term.over != self.reduced for term in self.terms)

    @cached_property
    def scalar_axes(self) -> Axes:
        """Those that have to go one index at a time, because a formula depends on them."""
        polys = [index for term in self.terms for index in term.indices()]
        polys += [axis.size for term in self.loops for axis in term.inner]
        formulas = [part for index in polys for part in index.variables if isinstance(part, Formula)]
        return axes_of(*(argument for formula in formulas for argument in formula.arguments))

    @cached_property
    def levels(self) -> dict[Term, int]:
        """How many reductions lie behind each term. Those of one level share a sweep over the row."""
        levels: dict[Term, int] = {}
        for term in self.terms:
            behind = max((levels[needed] for needed in term.needs()), default=0)
            levels[term] = behind + 1 if isinstance(term, ReduceTerm) else behind
        return levels


def needed_by(term: Term) -> list[Term]:
    """Directly or not."""
    return postorder(term.needs(), Term.needs)


def indirect_in(*indices: Poly) -> list[IndirectIndex]:
    return [leaf for index in indices for leaf in index.leaves if isinstance(leaf, IndirectIndex)]


def axes_of(*indices: Poly) -> Axes:
    direct = frozenset(leaf for index in indices for leaf in index.leaves if isinstance(leaf, Axis))
    return direct.union(*(leaf.term.axes for leaf in indirect_in(*indices)))


def are_adjacent(outer: Axis, inner: Axis, indices: list[Poly]) -> bool:
    """Whether each index treats the two as one longer axis."""
    return all(index.coefficient(outer) == index.coefficient(inner) * inner.size for index in indices)
