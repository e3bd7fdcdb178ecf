"""What the lowering of one operation is given."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from kernelopt.draft.sizes import Sizes
from kernelopt.draft.values import Shape, Value
from kernelopt.records.graph import Node, TensorType
from kernelopt.records.operator import Precision
from kernelopt.records.target import Target

Arguments = dict[str, Any]
Results = list[Value | None]
# Rows up to the first length are always held whole, and past the second never. Between, the gate decides.
_WHOLE_ROWS = {"ascend": (4096, 16384), "gpu": (8192, 32768)}


@dataclass(frozen=True)
class Style:
    """One way to draft a whole operator."""

    products: Literal["fused", "apart", "library"] = "fused"
    """How matmul, convolution and attention are done."""
    packed: bool = False
    """Copy operands into the layout that a GPU's matrix unit likes, even where that may not pay."""
    whole_rows: bool = True
    """Hold a reduced row in one tile, instead of looping over it."""
    growing_rows: bool = False
    """Loop over every row whose length can change from call to call."""
    halvings: int = 0
    """How often the default tiles have been halved to make them fit."""


@dataclass(frozen=True)
class Context:
    target: Target
    precision: Precision
    style: Style
    sizes: Sizes
    softmaxes: dict[Value, Value] = field(default_factory=dict)
    """The input of each softmax over the last dimension."""

    @property
    def ascend(self) -> bool:
        return self.target.vendor == "ascend"

    @property
    def library(self) -> bool:
        return self.style.products == "library"

    @property
    def row_limits(self) -> tuple[int, int]:
        return _WHOLE_ROWS["ascend" if self.ascend else "gpu"]


@dataclass(frozen=True)
class Step:
    node: Node
    args: Arguments
    """With values in place of references, and polynomials in place of sizes."""
    context: Context

    @property
    def result(self) -> TensorType:
        return next(kind for kind in self.node.results if kind)

    @property
    def shape(self) -> Shape:
        """As the graph has it. A shape that is built from the operands' own follows other sizes better."""
        return tuple(map(self.context.sizes.of, self.result.dims))


Lowering = Callable[[Step], Results]
