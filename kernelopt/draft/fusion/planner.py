"""Groups values into kernels, and decides which of them go through memory."""

from collections.abc import Callable
from dataclasses import dataclass

from kernelopt.draft.fusion.builder import Handling, KernelBuilder
from kernelopt.draft.fusion.cuts import Cut, CutReason
from kernelopt.draft.fusion.indices import AxisSplit, IndexSpace
from kernelopt.draft.fusion.legality import cut_needed
from kernelopt.draft.ir.graph import TensorGraph
from kernelopt.draft.ir.kernel import AxisKey, FusedKernel
from kernelopt.draft.ir.poly import product
from kernelopt.draft.ir.tensor import (
    Extern,
    InnerLoop,
    Placeholder,
    Reduce,
    Scan,
    Value,
    operands_of,
    storage_of,
)
from kernelopt.draft.policy import PassContext
from kernelopt.draft.schedule.loops import choose_loops
from kernelopt.errors import NoDraft

_MOST_KERNELS = 48
# Up to this many elements, saving a launch is worth joining kernels that have nothing in common.
_SMALL = 1 << 16


@dataclass(frozen=True)
class Fusion:
    kernels: list[FusedKernel]
    """In an order in which they can run."""
    reasons: dict[Value, CutReason]
    """For each value that a kernel stores."""


def fuse(graph: TensorGraph, context: PassContext) -> Fusion:
    return _Fuser(graph, context).fuse()


class _Fuser:
    """Plans the last result first, so that a kernel can store the earlier ones that it passes through."""

    def __init__(self, graph: TensorGraph, context: PassContext) -> None:
        self._context = context
        self._position = {value: position for position, value in enumerate(graph.values())}
        self._loaded_from = {storage_of(value): len(self._position) for value in graph.results}
        """The values that go to memory. Kernels whose result is at this position or later load them."""
        self._reasons = dict.fromkeys(self._loaded_from, CutReason.RESULT)
        self._planned: dict[Value, FusedKernel] = {}
        for value in self._position:
            for operand in operands_of(value) if isinstance(value, Extern) else ():
                self._cut(storage_of(operand), value, CutReason.LIBRARY_OPERAND)

    def fuse(self) -> Fusion:
        while root := self._next_root():
            try:
                kernel = self._build([root], self._handling_in(root))
            except Cut as cut:
                self._cut(self._in_place_of(cut.value, root), root, cut.reason)
                continue
            if not self._cut_shared_work(kernel):
                self._planned[root] = kernel
            if len(self._planned) > _MOST_KERNELS:
                raise NoDraft(f"the draft would need more than {_MOST_KERNELS} kernels")
        kernels = self._with_siblings_joined(sorted(self._planned, key=self._position.__getitem__))
        return Fusion(kernels, {value: self._reasons[value] for value in self._stored()})

    def _stored(self) -> set[Value]:
        return {value for kernel in self._planned.values() for value in kernel.stored}

    def _next_root(self) -> Value | None:
        waiting = self._loaded_from.keys() - self._stored()
        computed = (value for value in waiting if not isinstance(value, Placeholder | Extern))
        return max(computed, key=self._position.__getitem__, default=None)

    def _handling_in(self, root: Value) -> Callable[[Value], Handling]:
        stored = self._stored()

        def handling(value: Value) -> Handling:
            if value not in self._loaded_from or value in stored:
                return Handling.COMPUTE
            late = self._position[root] >= self._loaded_from[value]
            return Handling.LOAD if late else Handling.COMPUTE_AND_STORE

        return handling

    def _build(self, roots: list[Value], handling: Callable[[Value], Handling]) -> FusedKernel:
        splits: dict[AxisKey, AxisSplit] = {}
        while True:
            try:
                kernel = KernelBuilder(roots, handling, IndexSpace(splits)).kernel
            except AxisSplit as split:
                splits[split.key] = split
                continue
            if cut := cut_needed(kernel, self._context):
                raise cut
            return kernel

    def _in_place_of(self, value: Value, root: Value) -> Value:
        """A loop is stored after its epilogue, unless that is the root itself."""
        epilogue = value.epilogue if isinstance(value, InnerLoop) else None
        if epilogue and self._position.get(epilogue, len(self._position)) < self._position[root]:
            value = epilogue
        if storage_of(value) is root:
            raise NoDraft(f"the draft finds no schedule for {root.name}")
        return storage_of(value)

    def _cut(self, value: Value, user: Value, reason: CutReason) -> None:
        position = self._position[user]
        self._loaded_from[value] = min(self._loaded_from.get(value, position), position)
        self._reasons[value] = reason
        # Kernels that computed it can load it now, and those planned after them may have leant on them.
        users = [self._position[root] for root, kernel in self._planned.items() if value in kernel.computed]
        last = max((at for at in users if at >= position), default=-1)
        for root in [root for root in self._planned if self._position[root] <= last]:
            del self._planned[root]

    def _cut_shared_work(self, kernel: FusedKernel) -> bool:
        """A costly value that a later kernel computes too is stored instead."""
        for later, other in self._planned.items():
            shared = kernel.computed & other.computed
            if costly := [value for value in shared if isinstance(value, Reduce | Scan | InnerLoop)]:
                value = max(costly, key=self._position.__getitem__)
                finished = self._in_place_of(value, later)
                self._cut(finished if finished in shared else value, later, CutReason.SHARED)
                return True
        return False

    def _with_siblings_joined(self, roots: list[Value]) -> list[FusedKernel]:
        """A pointwise result moves into an earlier kernel of its shape, if all that it needs is there."""
        groups: list[tuple[list[Value], FusedKernel]] = []
        for root in roots:
            kernel = self._planned[root]
            ready: set[Value] = set()
            for at, (members, earlier) in enumerate(() if kernel.reduced or kernel.loops else groups):
                if joined := self._joined([*members, root], earlier, kernel, ready):
                    groups[at] = [*members, root], joined
                    break
                ready |= earlier.stored
            else:
                groups.append(([root], kernel))
        return [kernel for _, kernel in groups]

    def _joined(
        self, roots: list[Value], first: FusedKernel, second: FusedKernel, ready: set[Value]
    ) -> FusedKernel | None:
        if roots[0].shape != roots[-1].shape or first.loops:
            return None
        stored, loaded = first.stored | second.stored, first.loaded | second.loaded
        late = any(not isinstance(value, Placeholder) for value in loaded - stored - ready - first.loaded)
        # Large kernels with nothing in common would only need more room on chip.
        unrelated = second.loaded.isdisjoint(first.loaded | first.stored)
        if late or (unrelated and product(roots[0].shape).hint > _SMALL):
            return None
        handlings = dict.fromkeys(loaded, Handling.LOAD) | dict.fromkeys(stored, Handling.COMPUTE_AND_STORE)
        try:
            kernel = self._build(roots, lambda value: handlings.get(value, Handling.COMPUTE))
        except Cut:
            return None
        each_once = kernel.stored == stored and len(kernel.stores) == len(stored)
        grid_ranks = {len(choose_loops(part, self._context).grid) for part in (first, second, kernel)}
        return kernel if each_once and len(grid_ranks) == 1 else None
