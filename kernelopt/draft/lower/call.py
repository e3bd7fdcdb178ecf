"""What the lowering of one operation is given, and what it gives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kernelopt.draft.ir.graph import Assumptions
from kernelopt.draft.ir.tensor import Shape, Value
from kernelopt.draft.lower.sizes import SizeTable
from kernelopt.records.graph import Node, TensorType


@dataclass(frozen=True)
class AtenCall:
    node: Node
    args: dict[str, Any]
    """By the names in the schema, with values in place of references and polynomials in place of sizes."""
    sizes: SizeTable

    @property
    def op(self) -> str:
        return self.node.op

    @property
    def assume(self) -> Assumptions:
        return self.sizes.assumptions

    @property
    def result(self) -> TensorType:
        return next(result for result in self.node.results if result)

    @property
    def shape(self) -> Shape:
        """As the graph has it. A shape that is built from the operands' own follows other sizes better."""
        return tuple(map(self.sizes.of, self.result.dims))


Results = list[Value | None]
"""None stands for a result that the draft cannot give."""
Lowering = Callable[[AtenCall], Results]
