"""The draft's own ways to multiply matrices."""

from kernelopt.draft.ir.build import broadcast, pointwise, reduce
from kernelopt.draft.ir.composite import Conv, Matmul
from kernelopt.draft.ir.graph import TensorGraph
from kernelopt.draft.ir.ops import Op
from kernelopt.draft.ir.poly import ZERO, rounded_up, slot
from kernelopt.draft.ir.tensor import Dot, Reindex, Value, copied_by
from kernelopt.draft.ir.views import inset, packed, placed, reshape, transposed
from kernelopt.draft.passes.rewrite import rewrite
from kernelopt.draft.policy import PassContext

# All that Triton knows of an integer argument is whether this divides it.
_KNOWN_MULTIPLE = 16
# Of M, K and N.
_WORTH_A_COPY = 512


def implement_matmuls(graph: TensorGraph, context: PassContext) -> list[str]:
    """Turns each matmul into a dot, with packed operands where that pays, or into a sum."""
    return rewrite(graph, context, Matmul, _sum_of_products, _dot_of_packed_operands, _dot_in_place)


def _sum_of_products(matmul: Matmul, context: PassContext) -> Value | None:
    """With a vector on either side, the matrix unit has nothing to add."""
    if not matmul.has_vector:
        return None
    name, operands = product_name(matmul), dot("", matmul.left, matmul.right, context).operands
    total = reduce(name, "sum", pointwise(name, Op.MUL, *operands, named=False), (len(matmul.shape),))
    return with_bias(reshape(total, matmul.shape), matmul)


def _dot_of_packed_operands(matmul: Matmul, context: PassContext) -> Value | None:
    large = min(extent.hint for extent in matmul.extents) >= _WORTH_A_COPY
    if not (context.style.packed or (context.policy.packs_operands and large)):
        return None
    left = _along_rows(matmul.left, context)
    right = transposed(_along_rows(transposed(matmul.right), context))
    return with_bias(dot(product_name(matmul), left, right, context), matmul)


def _dot_in_place(matmul: Matmul, context: PassContext) -> Value:
    return with_bias(dot(product_name(matmul), matmul.left, matmul.right, context), matmul)


def dot(name: str, left: Value, right: Value, context: PassContext) -> Dot:
    shape = (*broadcast(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1])
    rank, with_k = len(shape), (*shape, left.shape[-1])
    operands = tuple(
        placed(side, with_k, [*range(rank - len(side.shape), rank - 2), *last])
        for side, last in ((left, (rank - 2, rank)), (right, (rank, rank - 1)))
    )
    return Dot(name, right.dtype, shape, operands, {"k": with_k[-1]}, tf32=context.precision == "tf32")


def product_name(matmul: Matmul) -> str:
    return "product" if matmul.bias else matmul.stem


def with_bias(result: Value, operation: Matmul | Conv) -> Value:
    if operation.bias is None:
        return result
    total = pointwise(operation.stem, Op.ADD, result, operation.bias, dtype=operation.dtype, named=False)
    if isinstance(result, Dot):
        result.epilogue = total
    return total


def _along_rows(x: Value, context: PassContext) -> Value:
    """Copied if its rows do not lie aligned in memory. Only TF32 cannot be transposed on the way in."""
    last = len(x.shape) - 1
    if (size := rounded_up(x.shape[last], _KNOWN_MULTIPLE, "padded_k")) != x.shape[last]:
        return packed(inset(x, last, ZERO, size, 0.0))
    tf32 = x.dtype == "float32" and context.precision == "tf32"
    return packed(x) if tf32 and not _is_contiguous_along(x, last) else x


def _is_contiguous_along(x: Value, dim: int) -> bool:
    if isinstance(x, Reindex):
        places = [at for at, index in enumerate(x.indices) if index == slot(dim)]
        return len(places) == 1 and _is_contiguous_along(x.operand, places[0])
    source = copied_by(x)
    return _is_contiguous_along(source, dim) if source else dim == len(x.shape) - 1
