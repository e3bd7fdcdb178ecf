"""A whole `forward` in the tensor IR, with what it takes for granted."""

from dataclasses import dataclass, field

from kernelopt.draft.ir.order import postorder
from kernelopt.draft.ir.poly import ONE, Poly, SizeVar, as_size
from kernelopt.draft.ir.tensor import Placeholder, Value, needed_before
from kernelopt.records.graph import Scalar


class Assumptions:
    """Equalities of sizes, which `forward` checks in the order of the operations that need them."""

    def __init__(self) -> None:
        self._entries: list[tuple[Poly, Poly] | Assumptions] = []

    def equal(self, actual: Poly, wanted: Poly) -> None:
        self._entries.append((actual, wanted))

    def dimension(self, size: Poly, name: str = "") -> Poly:
        """`size` as that of a dimension. A size of 1 broadcasts, so the draft holds only where it stays 1."""
        if size.hint != 1 or size == ONE:
            return as_size(size, name)
        self.equal(as_size(size, name), ONE)
        return ONE

    def reserve(self) -> "Assumptions":
        """A place in the order, for what a pass will assume about the present operation."""
        self._entries.append(later := Assumptions())
        return later

    def equalities(self) -> dict[Poly, Poly]:
        equalities: dict[Poly, Poly] = {}
        for entry in self._entries:
            equalities |= entry.equalities() if isinstance(entry, Assumptions) else {entry[0]: entry[1]}
        return equalities


@dataclass
class TensorGraph:
    inputs: list[Placeholder]
    outputs: list[Value]
    updates: dict[str, Value] = field(default_factory=dict)
    """Inputs that are changed in place, by path."""
    assumptions: Assumptions = field(default_factory=Assumptions)
    settings: list[SizeVar] = field(default_factory=list)
    """Sizes that come from a module and not from a tensor."""
    pinned: list[Scalar] = field(default_factory=list)
    """Python values that are built in."""
    reused: dict[Value, Placeholder] = field(default_factory=dict)
    """Whole updates that a kernel writes straight into their argument."""

    @property
    def results(self) -> list[Value]:
        return [*self.outputs, *self.updates.values()]

    def values(self) -> list[Value]:
        """Those that the results need, each after its operands."""
        return postorder(self.results, needed_before)
