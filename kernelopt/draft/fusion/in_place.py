"""Finds the scatters that may write into their base, because nothing needs its old elements afterwards."""

from kernelopt.draft.ir.graph import TensorGraph
from kernelopt.draft.ir.kernel import FusedKernel
from kernelopt.draft.ir.tensor import Extern, Placeholder, Scatter, Value, operands_of, storage_of


def mark_in_place(graph: TensorGraph, kernels: list[FusedKernel]) -> None:
    """The others start from a copy of their base."""
    # The host runs a call to torch whenever its result is first needed, and that result may be a view.
    on_host = [
        operand for value in graph.values() if isinstance(value, Extern) for operand in operands_of(value)
    ]
    needed = set(map(storage_of, [*graph.results, *on_host]))
    for kernel in reversed(kernels):
        needed |= kernel.loaded
        for scatter in (value for value in kernel.stored if isinstance(value, Scatter)):
            base = storage_of(scatter.base)
            scatter.in_place = base not in needed and _is_ours(base, graph)
            needed.add(base)


def _is_ours(base: Value, graph: TensorGraph) -> bool:
    """An argument is ours to change only if the operator changes it."""
    return base.path in graph.updates if isinstance(base, Placeholder) else not isinstance(base, Extern)
