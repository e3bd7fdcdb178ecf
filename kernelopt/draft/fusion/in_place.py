"""Finds the writes that may go into an old tensor, because nothing needs its elements afterwards."""

from kernelopt.draft.ir.graph import TensorGraph
from kernelopt.draft.ir.kernel import Axis, FusedKernel, LoadTerm, StoreTerm, Term, axes_of
from kernelopt.draft.ir.order import postorder
from kernelopt.draft.ir.poly import Poly
from kernelopt.draft.ir.tensor import Extern, Placeholder, Scatter, Value, operands_of, storage_of


def mark_in_place(graph: TensorGraph, kernels: list[FusedKernel]) -> None:
    """Other scatters start from a copy of their base, and other updates are copied in at the end."""
    # The host runs a call to torch whenever its result is first needed, and that result may be a view.
    on_host = [
        operand for value in graph.values() if isinstance(value, Extern) for operand in operands_of(value)
    ]
    needed = set(map(storage_of, [*graph.results, *on_host]))
    arguments = {each.path: each for each in graph.inputs if not each.path.startswith("self.")}
    updated = {storage_of(new): arguments[path] for path, new in graph.updates.items() if path in arguments}
    for kernel in reversed(kernels):
        for scatter in (value for value in kernel.stored if isinstance(value, Scatter)):
            base = storage_of(scatter.base)
            scatter.in_place = (
                base not in needed and _is_ours(base, graph) and reads_only_its_places(scatter, kernel)
            )
            if scatter.in_place:
                kernel.overwritten[scatter] = base
            needed.add(base)
        for value, argument in updated.items():
            if value in kernel.stored and argument not in needed and _may_replace(value, argument, kernel):
                kernel.overwritten[value] = graph.reused[value] = argument
        needed |= kernel.loaded


def _may_replace(value: Value, argument: Placeholder, kernel: FusedKernel) -> bool:
    if isinstance(value, Scatter) or value.dtype != argument.dtype or argument in kernel.overwritten.values():
        return False
    places = {
        store.index for store in kernel.stores if store.value is value and store.axes == set(kernel.axes)
    }
    loads = [term for term in kernel.terms if isinstance(term, LoadTerm) and term.value is argument]
    return bool(places) and not kernel.loops and all(load.index in places for load in loads)


def _is_ours(base: Value, graph: TensorGraph) -> bool:
    """An argument is ours to change only if the operator changes it."""
    return base.path in graph.updates if isinstance(base, Placeholder) else not isinstance(base, Extern)


def reads_only_its_places(scatter: Scatter, kernel: FusedKernel) -> bool:
    """Whether each element of the base that the kernel reads is read by the one program that writes it."""
    base = storage_of(scatter.base)
    loads = [term for term in kernel.terms if isinstance(term, LoadTerm) and term.value is base]
    if not loads:
        return True
    stores = [store for store in kernel.stores if store.value is scatter]
    places = {store.index for store in stores}
    if scatter.adds or kernel.loops or any(load.index not in places for load in loads):
        return False
    return _told_apart(stores) >= set(kernel.axes)


def _told_apart(stores: list[StoreTerm]) -> set[Axis]:
    """The axes along which no place is written twice.

    An index may repeat where it would write the same value again, as in `x[ids] /= 2`. Where it would write
    another, torch leaves the result open, so the indices have to be distinct.
    """

    def values_behind(term: Term) -> list[Term]:
        return [operand for operand in term.operands if isinstance(operand, Term)]

    written = [term for term in postorder(list[Term](stores), values_behind) if isinstance(term, LoadTerm)]
    varying = {axis for term in (*stores, *written) for axis in _direct_axes(term.index)}
    return varying & axes_of(stores[0].index)


def _direct_axes(index: Poly) -> list[Axis]:
    return [leaf for leaf in index.leaves if isinstance(leaf, Axis)]
