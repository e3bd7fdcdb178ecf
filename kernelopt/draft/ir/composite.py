"""Values that have several implementations. Passes replace them all, so that fusion sees none."""

from dataclasses import dataclass

from kernelopt.draft.ir.build import broadcast, reduced_shape
from kernelopt.draft.ir.dtypes import WIDE
from kernelopt.draft.ir.graph import Assumptions
from kernelopt.draft.ir.poly import ONE, Poly, product
from kernelopt.draft.ir.tensor import Constant, Dims, Value


class Composite(Value):
    pass


@dataclass(eq=False)
class Matmul(Composite):
    """Of two batches of matrices."""

    left: Value
    right: Value
    bias: Value | None = None

    @property
    def extents(self) -> tuple[Poly, Poly, Poly]:
        """M, K and N. With one matrix on the right, the batch counts as rows."""
        rows = self.left.shape[-2] if len(self.right.shape) > 2 else product(self.left.shape[:-1])
        return rows, self.right.shape[-2], self.right.shape[-1]

    @property
    def has_vector(self) -> bool:
        return ONE in self.extents


@dataclass(eq=False)
class Attention(Composite):
    query: Value
    key: Value
    value: Value
    mask: Value | None
    scale: Constant | None
    is_causal: bool
    enable_gqa: bool
    assumptions: Assumptions
    for_training: bool = False
    """Its second result is the logarithm of each row's divisor, which the backward needs."""


@dataclass(eq=False)
class AttentionBackward(Composite):
    """Its results are the gradients of the first three operands."""

    operands: tuple[Value, ...]
    scale: Constant | None
    is_causal: bool


@dataclass(eq=False)
class Conv(Composite):
    """As in torch, each setting has one number for all spatial dimensions, or one for each."""

    input: Value
    weight: Value
    bias: Value | None
    groups: Poly
    transposed: bool
    assumptions: Assumptions
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    output_padding: tuple[int, ...]


@dataclass(eq=False)
class GroupedMatmul(Composite):
    """Each group of rows has a matrix of its own. The last group takes all the rows that are left."""

    left: Value
    right: Value
    ends: Value


@dataclass(eq=False)
class Sort(Composite):
    """Two results: the first values of each row in order, as many as its shape says, and their places."""

    operand: Value
    falling: bool
    with_places: bool


@dataclass(eq=False)
class AlongDims(Composite):
    operand: Value
    dims: Dims


class Softmax(AlongDims):
    pass


class Moments(AlongDims):
    """Two results: the mean, and the sum of the squares about it."""


@dataclass(eq=False)
class SumExp(AlongDims):
    """Two results: a shift that keeps exp() in range, and the sum of exp(x - shift)."""

    finite: bool
    """An infinite shift becomes 0."""


@dataclass(eq=False)
class ResultOf(Composite):
    source: Value
    position: int


def both_results(source: Value, first: str, second: str) -> tuple[Value, Value]:
    dtype, shape = source.dtype, source.shape
    return ResultOf(first, dtype, shape, source, 0), ResultOf(second, dtype, shape, source, 1)


def sum_exp(x: Value, dims: Dims, finite: bool) -> tuple[Value, Value]:
    return both_results(SumExp("sum_exp", WIDE, reduced_shape(x, dims), x, dims, finite), "shift", "total")


def matmul_of(name: str, dtype: str, left: Value, right: Value, bias: Value | None = None) -> Matmul:
    shape = (*broadcast(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1])
    return Matmul(name, dtype, shape, left, right, bias)
