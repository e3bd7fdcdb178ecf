"""One kernel: its axes, and terms that each vary along some of them."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from kernelopt.draft.poly import Formula, Poly, Variable
from kernelopt.draft.values import Constant, Guard, Value


@dataclass(frozen=True, eq=False)
class Axis(Variable):
    size: Poly
    key: tuple[object, ...] | None
    """The same in every try at a kernel. None if the axis cannot be split."""


Axes = frozenset[Axis]


@dataclass(eq=False)
class Term:
    """A value at one place inside a kernel."""

    value: Value
    axes: Axes
    operands: list["Term | Constant"] = field(default_factory=list)
    guards: tuple[Guard, ...] = ()

    def polys(self) -> list[Poly]:
        return [guard.index for guard in self.guards]

    def needs(self) -> list["Term"]:
        fetched = [leaf.term for leaf in fetched_in(*self.polys())]
        return [each for each in self.operands if isinstance(each, Term)] + fetched


@dataclass(frozen=True, eq=False)
class Fetched(Variable):
    """An index that comes from a tensor."""

    term: Term


@dataclass(eq=False, kw_only=True)
class Indexed(Term):
    index: Poly

    def polys(self) -> list[Poly]:
        return [self.index, *super().polys()]


@dataclass(eq=False, kw_only=True)
class Load(Indexed):
    other: Constant = 0
    """What it gives where a guard fails, or past the end of a tile."""
    label: str = ""


class Store(Indexed):
    pass


class Select(Term):
    """The first operand where the guards hold, and the second elsewhere."""


class Across(Term):
    """A reduction or a scan, across the kernel's reduced axes."""


@dataclass(eq=False, kw_only=True)
class Loop(Term):
    """A window or a contraction."""

    inner: list[Axis]


@dataclass
class Kernel:
    axes: list[Axis]
    reduced: Axes
    stores: list[Store]
    fused: list[str]
    computed: set[Value]
    ties: dict[Poly, Poly]
    """Sizes that it takes to be equal, though their expressions differ."""

    @property
    def terms(self) -> list[Term]:
        """Each after those that it needs."""
        return list(in_order(list(self.stores)))

    @property
    def accesses(self) -> list[Indexed]:
        return [term for term in self.terms if isinstance(term, Load | Store)]

    def scalar_axes(self) -> Axes:
        """Those that have to be walked one index at a time, because a formula depends on them."""
        terms = self.terms
        sizes = [axis.size for term in terms if isinstance(term, Loop) for axis in term.inner]
        found = [each for term in terms for each in term.polys()] + sizes
        formulas = [each for one in found for each in one.variables if isinstance(each, Formula)]
        return axes_of(*(argument for each in formulas for argument in each.arguments))


def fetched_in(*polys: Poly) -> list[Fetched]:
    return [leaf for each in polys for leaf in each.leaves() if isinstance(leaf, Fetched)]


def in_order(roots: list[Term]) -> Iterator[Term]:
    seen: set[Term] = set()

    def visit(term: Term) -> Iterator[Term]:
        if term not in seen:
            seen.add(term)
            for needed in term.needs():
                yield from visit(needed)
            yield term

    for root in roots:
        yield from visit(root)


def axes_of(*polys: Poly) -> Axes:
    leaves = [leaf for each in polys for leaf in each.leaves()]
    fetched = [leaf.term.axes for leaf in leaves if isinstance(leaf, Fetched)]
    return frozenset(leaf for leaf in leaves if isinstance(leaf, Axis)).union(*fetched)
