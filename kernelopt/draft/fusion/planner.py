"""Groups values into kernels, and decides which of them go through memory."""

from contextlib import suppress
from dataclasses import dataclass

from kernelopt.draft.fusion.builder import KernelBuilder
from kernelopt.draft.fusion.cuts import Cut, CutReason, check_legal
from kernelopt.draft.fusion.in_place import mark_in_place, reads_only_its_places
from kernelopt.draft.fusion.indices import AxisSplit, IndexSpace
from kernelopt.draft.fusion.written_out import axis_to_write_out
from kernelopt.draft.ir import tensor
from kernelopt.draft.ir.graph import TensorGraph
from kernelopt.draft.ir.kernel import AxisKey, FusedKernel
from kernelopt.draft.ir.poly import product
from kernelopt.draft.ir.tensor import Extern, InnerLoop, Placeholder, Scatter, Value, operands_of, storage_of
from kernelopt.draft.policy import PassContext
from kernelopt.draft.schedule.loops import choose_loops
from kernelopt.errors import NoDraft, TooLarge

_MOST_KERNELS = 48
# Up to this many elements, saving a launch is worth joining kernels that have nothing in common.
_SMALL = 1 << 16
_COSTLY = (tensor.Reduce, tensor.Scan, InnerLoop)

Splits = dict[AxisKey, AxisSplit]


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
        self._graph, self._context = graph, context
        self._position = {value: position for position, value in enumerate(graph.values())}
        self._loaded_from = {storage_of(value): len(self._position) for value in graph.results}
        """The values that go to memory. Kernels whose result is at this position or later load them."""
        self._reasons = dict.fromkeys(self._loaded_from, CutReason.RESULT)
        self._planned: dict[Value, FusedKernel] = {}
        for value in self._position:
            for operand in operands_of(value) if isinstance(value, Extern) else ():
                self._cut(storage_of(operand), value, CutReason.LIBRARY_OPERAND)
            if isinstance(value, tensor.Stored | tensor.PartialSums):
                self._cut(value, value, CutReason.ASKED_FOR)
            if isinstance(value, Scatter):
                self._cut(storage_of(value.base), value, CutReason.SCATTER_BASE)
                self._cut(value, value, CutReason.SCATTER)

    def fuse(self) -> Fusion:
        while waiting := self._waiting():
            root = max(waiting, key=self._position.__getitem__)
            loaded = {value for value in waiting if self._position[root] >= self._loaded_from[value]}
            try:
                kernel = self._build([root], loaded, waiting - loaded)
            except Cut as cut:
                if isinstance(root, tensor.PartialSums) and cut.value in (*loaded, *self._graph.inputs):
                    raise NoDraft(f"the draft finds no schedule for {root.name}") from None
                self._cut(self._in_place_of(cut.value, root), root, cut.reason)
                continue
            if not (self._join_its_scatter(root, kernel, waiting) or self._cut_shared_work(kernel)):
                self._planned[root] = kernel
            if len(self._planned) > _MOST_KERNELS:
                raise TooLarge(f"the draft would need more than {_MOST_KERNELS} kernels")
        kernels = self._with_siblings_joined(sorted(self._planned, key=self._position.__getitem__))
        mark_in_place(self._graph, kernels)
        return Fusion(kernels, {value: self._reasons[value] for value in self._stored()})

    def _stored(self) -> set[Value]:
        return {value for kernel in self._planned.values() for value in kernel.stored}

    def _waiting(self) -> set[Value]:
        """Those that go to memory, and that no kernel stores yet."""
        waiting = self._loaded_from.keys() - self._stored()
        return {value for value in waiting if not isinstance(value, Placeholder | Extern)}

    def _build(self, roots: list[Value], loaded: set[Value], stored: set[Value]) -> FusedKernel:
        splits: Splits = {}
        context = self._context
        while True:
            try:
                kernel = KernelBuilder(roots, loaded, stored, IndexSpace(splits), context).kernel
                break
            except AxisSplit as split:
                splits[split.key] = split
        if short := axis_to_write_out(kernel, context.style.any_sizes):
            with suppress(Cut, AxisSplit):
                space = IndexSpace(splits, short.halving)
                written_out = KernelBuilder(roots, loaded, stored, space, context, short.key).kernel
                check_legal(written_out, context)
                return written_out
        check_legal(kernel, context)
        return kernel

    def _join_its_scatter(self, root: Value, kernel: FusedKernel, waiting: set[Value]) -> bool:
        """A result that is worked out from a state joins the kernel that then overwrites that state."""
        if isinstance(root, Scatter) or any(
            self._reasons[each] != CutReason.RESULT for each in kernel.stored
        ):
            return False
        for scatter, later in self._planned.items():
            if not (isinstance(scatter, Scatter) and storage_of(scatter.base) in kernel.loaded):
                continue
            loaded = {value for value in waiting if self._position[scatter] >= self._loaded_from[value]}
            with suppress(Cut):
                joined = self._build([root, scatter], loaded | later.loaded, kernel.stored)
                if joined.stored == kernel.stored | later.stored and reads_only_its_places(scatter, joined):
                    self._planned[scatter] = joined
                    return True
        return False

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
            if costly := [value for value in shared if isinstance(value, _COSTLY)]:
                value = max(costly, key=self._position.__getitem__)
                finished = self._in_place_of(value, later)
                self._cut(finished if finished in shared else value, later, CutReason.SHARED)
                return True
        return False

    def _with_siblings_joined(self, roots: list[Value]) -> list[FusedKernel]:
        """A result moves into an earlier kernel with its axes, if all that it needs is there."""
        groups: list[tuple[list[Value], FusedKernel]] = []
        for root in roots:
            kernel = self._planned[root]
            ready: set[Value] = set()
            for at, (members, earlier) in enumerate(() if kernel.loops else groups):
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
        if first.loops or any(isinstance(root, Scatter) for root in roots):
            return None
        stored, loaded = first.stored | second.stored, first.loaded | second.loaded
        late = any(not isinstance(value, Placeholder) for value in loaded - stored - ready - first.loaded)
        # Large kernels with nothing in common would only need more room on chip.
        unrelated = second.loaded.isdisjoint(first.loaded | first.stored)
        plain = roots[0].shape == roots[-1].shape and not second.reduced
        if late or (unrelated and not (plain and product(roots[0].shape).hint <= _SMALL)):
            return None
        rides_along = bool(first.partial_sums or second.partial_sums)
        if not (plain or rides_along or (first.reduced and second.reduced)):
            return None
        try:
            kernel = self._build(roots, loaded - stored, stored)
        except Cut:
            return None
        grid_ranks = {len(choose_loops(part, self._context).grid) for part in (first, second, kernel)}
        return kernel if kernel.stored == stored and (len(grid_ranks) == 1 or rides_along) else None
