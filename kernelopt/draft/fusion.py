"""Groups values into kernels, and decides which of them go through memory."""

from collections.abc import Callable, Iterator

from kernelopt.draft.builder import Builder, Cut, Fate
from kernelopt.draft.lower import Program
from kernelopt.draft.places import Key, Places, Split
from kernelopt.draft.poly import product
from kernelopt.draft.schedule import misfit, schedule
from kernelopt.draft.terms import Kernel, Load, Loop
from kernelopt.draft.values import Fold, Given, Hosted, Reduce, Scan, Value, operands_of, storage_of
from kernelopt.errors import NoDraft

_MOST_KERNELS = 48
_SMALL = 1 << 16


def fuse(program: Program) -> list[Kernel]:
    """Kernels in the order in which they can run."""
    return _Planner(program).kernels()


class _Planner:
    """Plans the last result first, so that a kernel can store the earlier ones that it passes through."""

    def __init__(self, program: Program) -> None:
        results = [*program.outputs, *program.updates.values()]
        self._program = program
        self._position = {value: position for position, value in enumerate(_in_order(results))}
        self._loaded_from = {storage_of(value): len(self._position) for value in results}
        """The values that go to memory. Kernels whose result is at this position or later load them."""
        self._planned: dict[Value, Kernel] = {}
        for value, position in self._position.items():
            for operand in operands_of(value) if isinstance(value, Hosted) else ():
                self._cut(storage_of(operand), position)

    def kernels(self) -> list[Kernel]:
        while root := self._next():
            try:
                kernel = self._build([root], self._fate_in(root))
            except Cut as cut:
                self._cut(self._in_place_of(cut.value, root), self._position[root])
                continue
            if not self._repeats_work(root, kernel):
                self._planned[root] = kernel
            if len(self._planned) > _MOST_KERNELS:
                raise NoDraft(f"the draft would need more than {_MOST_KERNELS} kernels")
        return self._with_siblings_joined(sorted(self._planned, key=self._position.__getitem__))

    def _with_siblings_joined(self, roots: list[Value]) -> list[Kernel]:
        """A pointwise result moves into an earlier kernel of its shape, if all that it needs is there."""
        groups: list[tuple[list[Value], Kernel]] = []
        for root in roots:
            kernel = self._planned[root]
            ready: set[Value] = set()
            for at, (members, earlier) in enumerate(groups if _is_pointwise(kernel) else ()):
                if members[0].shape == root.shape and (
                    joined := self._joined([*members, root], earlier, kernel, ready)
                ):
                    groups[at] = [*members, root], joined
                    break
                ready |= _stores(earlier)
            else:
                groups.append(([root], kernel))
        return [kernel for _, kernel in groups]

    def _joined(self, roots: list[Value], first: Kernel, second: Kernel, ready: set[Value]) -> Kernel | None:
        stores, loads = _stores(first) | _stores(second), _loads(first) | _loads(second)
        late = {each for each in loads - stores - ready - _loads(first) if not isinstance(each, Given)}
        # Large kernels with nothing in common would only need more room on chip.
        unrelated = _loads(second).isdisjoint(_loads(first) | _stores(first))
        if late or _has_loops(first) or (unrelated and product(roots[0].shape).value > _SMALL):
            return None
        try:
            kernel = self._build(
                roots, lambda value: "store" if value in stores else "load" if value in loads else "compute"
            )
        except Cut:
            return None
        once = sorted(id(store.value) for store in kernel.stores) == sorted(map(id, stores))
        walks = [len(schedule(each, self._program.context).spread) for each in (first, second, kernel)]
        return kernel if once and len(set(walks)) == 1 else None

    def _stored(self) -> set[Value]:
        return {value for kernel in self._planned.values() for value in _stores(kernel)}

    def _next(self) -> Value | None:
        waiting = [
            value
            for value in self._loaded_from.keys() - self._stored()
            if not isinstance(value, Given | Hosted)
        ]
        return max(waiting, key=self._position.__getitem__, default=None)

    def _fate_in(self, root: Value) -> Callable[[Value], Fate]:
        stored = self._stored()

        def fate(value: Value) -> Fate:
            if value not in self._loaded_from or value in stored:
                return "compute"
            return "load" if self._position[root] >= self._loaded_from[value] else "store"

        return fate

    def _build(self, roots: list[Value], fate: Callable[[Value], Fate]) -> Kernel:
        splits: dict[Key, Split] = {}
        while True:
            try:
                kernel = Builder(roots, self._program, fate, Places(splits)).kernel
            except Split as split:
                splits[split.key] = split
                continue
            if value := misfit(kernel, self._program.context):
                raise Cut(value)
            return kernel

    def _in_place_of(self, value: Value, root: Value) -> Value:
        whole = value.whole if isinstance(value, Fold) else None
        chosen = (
            whole
            if whole and self._position.get(whole, len(self._position)) < self._position[root]
            else value
        )
        if storage_of(chosen) is root:
            raise NoDraft(f"the draft finds no schedule for {root.name}")
        return storage_of(chosen)

    def _cut(self, value: Value, position: int) -> None:
        self._loaded_from[value] = min(self._loaded_from.get(value, position), position)
        # Kernels that computed it can load it now, and those planned after them may have leant on them.
        users = [self._position[root] for root, kernel in self._planned.items() if value in kernel.computed]
        last = max((each for each in users if each >= position), default=-1)
        self._planned = {
            root: kernel for root, kernel in self._planned.items() if self._position[root] > last
        }

    def _repeats_work(self, root: Value, kernel: Kernel) -> bool:
        """A costly value that a later kernel computes too is stored instead."""
        for later, other in self._planned.items():
            shared = [
                each for each in kernel.computed & other.computed if isinstance(each, Reduce | Scan | Fold)
            ]
            if shared:
                value = max(shared, key=self._position.__getitem__)
                chosen = self._in_place_of(value, later)
                self._cut(
                    chosen if chosen in kernel.computed & other.computed else value, self._position[later]
                )
                return True
        return False


def _stores(kernel: Kernel) -> set[Value]:
    return {store.value for store in kernel.stores}


def _loads(kernel: Kernel) -> set[Value]:
    return {term.value for term in kernel.terms if isinstance(term, Load)}


def _has_loops(kernel: Kernel) -> bool:
    return any(isinstance(term, Loop) for term in kernel.terms)


def _is_pointwise(kernel: Kernel) -> bool:
    return not (kernel.reduced or _has_loops(kernel))


def _in_order(roots: list[Value]) -> Iterator[Value]:
    seen: set[Value] = set()

    def visit(value: Value) -> Iterator[Value]:
        if value not in seen:
            seen.add(value)
            for operand in operands_of(value):
                yield from visit(operand)
            yield value

    for root in roots:
        yield from visit(root)
