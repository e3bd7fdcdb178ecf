"""What the lowering of one operation is given, and what it gives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kernelopt.draft.ir.graph import Assumptions
from kernelopt.draft.ir.tensor import Shape, Value
from kernelopt.draft.lower.sizes import SizeTable
from kernelopt.records.graph import TensorType


@dataclass(frozen=True)
class AtenCall:
    op: str
    args: dict[str, Any]
    """By the names in the schema, with values in place of references and polynomials in place of sizes."""
    result: TensorType
    """The first."""
    sizes: SizeTable
    uses_later_results: bool

    @property
    def assume(self) -> Assumptions:
        return self.sizes.assumptions

    @property
    def dim(self) -> int:
        """The argument of that name, counted from the front of `self`."""
        return int(self.args["dim"]) % max(len(self.args["self"].shape), 1)

    @property
    def shape(self) -> Shape:
        """As the graph has it. A shape that is built from the operands' own follows other sizes better."""
        return tuple(map(self.sizes.of, self.result.dims))


Results = list[Value | None]
"""None stands for a result that the draft cannot give."""
Lowering = Callable[[AtenCall], Results]
