"""Groups values into kernels. A kernel is a set of axes, and terms that vary along some of them."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from kernelopt.draft.lower import Program
from kernelopt.draft.values import (
    Constant,
    Given,
    Pointwise,
    Reduce,
    Remap,
    Value,
    View,
    gaps_of,
    operands_of,
)
from kernelopt.records.graph import Dim


@dataclass(eq=False)
class Axis:
    dims: list[Dim]
    """Neighbouring dimensions that are walked as one."""
    reduced: bool = False


Placement = tuple[Axis | None, ...]
"""The axis of each dimension of a value; None where its size is 1."""


@dataclass(eq=False)
class Term:
    """A value inside one kernel. With no operands and `loaded`, it comes from memory."""

    value: Value
    placement: Placement
    operands: list["Term | Constant"] = field(default_factory=list)
    loaded: bool = False


@dataclass
class Kernel:
    axes: list[Axis]
    terms: list[Term]
    """Each after its operands."""
    stores: list[tuple[Value, Placement, Term]]
    fused: list[str]
    ties: list[tuple[Dim, Dim]] = field(default_factory=list)
    """Sizes that the kernel takes to be equal, though their expressions differ."""

    @property
    def accesses(self) -> list[tuple[Value, Placement]]:
        loads = [(term.value, term.placement) for term in self.terms if term.loaded]
        return loads + [(value, placement) for value, placement, _ in self.stores]


class _Cut(Exception):
    """A reduction does not fit the kernel, so it has to go through memory."""


def fuse(program: Program) -> list[Kernel]:
    """Kernels in the order in which they can run."""
    results = [*program.outputs, *program.updates.values()]
    order = list(_in_order(results))
    stored = {stored_base(value) for value in [*results, *(each for each in order if isinstance(each, View))]}
    # These get a kernel of their own, which runs before any that reads them.
    apart = {
        stored_base(operand) for value in order for operand in operands_of(value) if isinstance(operand, View)
    }
    while True:
        try:
            return _kernels(order, stored, apart, program)
        except _Cut as cut:
            stored.add(cut.args[0])
            apart.add(cut.args[0])


def stored_base(value: Value) -> Value:
    while isinstance(value, View):
        value = value.base
    return value


def _in_order(roots: list[Value]) -> Iterator[Value]:
    seen: set[Value] = set()

    def visit(value: Value) -> Iterator[Value]:
        if value not in seen:
            seen.add(value)
            for operand in [value.base] if isinstance(value, View) else operands_of(value):
                yield from visit(operand)
            yield value

    for root in roots:
        yield from visit(root)


def _kernels(order: list[Value], stored: set[Value], apart: set[Value], program: Program) -> list[Kernel]:
    """Last result first, so that a kernel can store the earlier results that it passes through."""
    kernels: list[Kernel] = []
    done: set[Value] = set()
    for root in reversed(order):
        if root in stored and root not in done and not isinstance(root, Given):
            # What an already planned kernel, which runs later, stores is not there to be loaded.
            kernel = _Builder(root, stored - done, apart, program).kernel
            done.update(value for value, _, _ in kernel.stores)
            kernel.ties = [
                (dim, axis.dims[0])
                for value, placement in kernel.accesses
                for dim, axis in zip(value.shape, placement, strict=True)
                if axis and dim != axis.dims[0]
            ]
            _merge_axes(kernel)
            kernels.append(kernel)
    return kernels[::-1]


class _Builder:
    def __init__(self, root: Value, stored: set[Value], apart: set[Value], program: Program) -> None:
        self._stored, self._apart, self._origins = stored, apart, program.origins
        self._terms: dict[tuple[Value, Placement], Term] = {}
        placement = tuple(Axis([dim]) if dim.size != 1 else None for dim in root.shape)
        self.kernel = Kernel([axis for axis in placement if axis], [], [], [])
        term = self._compute(root, placement)
        self.kernel.stores.append((root, placement, term))

    def _term(self, value: Value, placement: Placement) -> Term:
        key = (value, placement)
        if key not in self._terms:
            if isinstance(value, Given | View) or value in self._apart:
                self._terms[key] = self._add(Term(value, placement, loaded=True))
            elif value in self._stored:
                self._terms[key] = self._stored_term(value, placement)
            else:
                self._terms[key] = self._compute(value, placement)
        return self._terms[key]

    def _stored_term(self, value: Value, placement: Placement) -> Term:
        """Another result: stored from here if each of its elements comes by exactly once, else loaded."""
        own = set(filter(None, placement))
        spread = {axis for axis in self.kernel.axes if not axis.reduced}
        fresh = not any(each is value for each, _ in self.kernel.accesses)
        if fresh and own in (spread, set(self.kernel.axes)):
            term = self._compute(value, placement)
            self.kernel.stores.append((value, placement, term))
            return term
        if any(each is value for each, _, _ in self.kernel.stores):
            return self._compute(value, placement)
        return self._add(Term(value, placement, loaded=True))

    def _compute(self, value: Value, placement: Placement) -> Term:
        if isinstance(value, Remap):
            places = zip(value.places, value.operand.shape, strict=True)
            inner = tuple(None if at is None or dim.size == 1 else placement[at] for at, dim in places)
            term = self._term(value.operand, inner)
        elif isinstance(value, Reduce):
            term = self._add(
                Term(value, placement, [self._term(value.operand, self._enter(value, placement))])
            )
        else:
            assert isinstance(value, Pointwise)
            operands = [self._operand(each, placement) for each in value.operands]
            same = value.template == "{0}" and isinstance(operands[0], Term)
            term = (
                operands[0]
                if same and isinstance(operands[0], Term)
                else self._add(Term(value, placement, operands))
            )
        if value in self._origins:
            self.kernel.fused.append(self._origins[value])
        return term

    def _operand(self, operand: Value | Constant, placement: Placement) -> Term | Constant:
        if not isinstance(operand, Value):
            return operand
        axes = placement[len(placement) - len(operand.shape) :]
        return self._term(
            operand,
            tuple(None if dim.size == 1 else axis for dim, axis in zip(operand.shape, axes, strict=True)),
        )

    def _enter(self, value: Reduce, placement: Placement) -> Placement:
        """The placement of a reduction's operand. All reductions of a kernel share their axes."""
        axes = self.kernel.axes
        dims = [value.operand.shape[axis] for axis in value.axes]
        over = [axis for axis in axes if axis not in placement]
        first = not any(axis.reduced for axis in axes)
        if first and not over:
            over = [Axis([dim]) for dim in dims]
        matches = [axis.dims for axis in over] == [[dim] for dim in dims]
        if not matches or (not first and set(over) != {axis for axis in axes if axis.reduced}):
            raise _Cut(value)
        inner = list(placement)
        for position, axis in zip(value.axes, over, strict=True):
            inner[position], axis.reduced = axis, True
        if first:
            self.kernel.axes = [axis for axis in inner if axis]
        return tuple(inner)

    def _add(self, term: Term) -> Term:
        self.kernel.terms.append(term)
        return term


def _merge_axes(kernel: Kernel) -> None:
    """Walk two axes as one wherever every tensor lays them out as one."""
    for outer, inner in list(zip(kernel.axes, kernel.axes[1:], strict=False)):
        if outer.reduced == inner.reduced and all(
            _adjacent(outer, inner, *each, kernel) for each in kernel.accesses
        ):
            inner.dims = outer.dims + inner.dims
            kernel.axes.remove(outer)


def _adjacent(outer: Axis, inner: Axis, value: Value, placement: Placement, kernel: Kernel) -> bool:
    present = [axis for axis in placement if axis in kernel.axes]
    if outer not in present or inner not in present:
        return outer not in present and inner not in present
    if present.index(inner) != present.index(outer) + 1:
        return False
    return not any(placement.index(outer) <= gap < placement.index(inner) for gap in gaps_of(value))
