"""The draft's own ways to multiply matrices."""

import math
from dataclasses import replace

from kernelopt.draft.ir.build import broadcast, cast, pointwise, reduce
from kernelopt.draft.ir.composite import Composite, Conv, GroupedMatmul, Matmul
from kernelopt.draft.ir.dtypes import BYTES, WIDE
from kernelopt.draft.ir.graph import TensorGraph
from kernelopt.draft.ir.ops import Op, ops_in
from kernelopt.draft.ir.order import postorder
from kernelopt.draft.ir.poly import ONE, ZERO, Poly, formula, poly, product, rounded_up, slot, slots
from kernelopt.draft.ir.tensor import (
    Bound,
    Dot,
    Pointwise,
    Reduce,
    Reindex,
    Reshape,
    TemplateCall,
    Value,
    WindowReduce,
    copied_by,
    counts_in,
    is_quantised,
    operands_of,
)
from kernelopt.draft.ir.views import (
    inset,
    is_contiguous_along,
    is_looked_up,
    packed,
    placed,
    reshape,
    stored,
    transposed,
)
from kernelopt.draft.passes.rewrite import rewrite
from kernelopt.draft.passes.templates import template_call
from kernelopt.draft.policy import PassContext

# All that Triton knows of an integer argument is whether this divides it.
_KNOWN_MULTIPLE = 16
# Of M, K and N.
_WORTH_A_COPY = 512
_SMALL_TILE = 64, 32
_SHORTEST_PIECE, _FEWEST_PIECES = 1024, 4
_FEW, _LONG_ROW = 8, 64
# A longer one may not fit 32 bits.
_LONGEST_SUM_OF_BYTES = 2**17 - 1


def implement_matmuls(graph: TensorGraph, context: PassContext) -> list[str]:
    """Turns each matmul into a dot, with packed operands where that pays, or into a sum."""
    rules = (
        _dot_of_bytes,
        _sum_of_products,
        _few_products,
        _dot_that_unpacks,
        _dots_of_pieces,
        _dot_of_packed_operands,
        _dot_in_place,
    )
    changes = rewrite(graph, context, Matmul, *rules) + rewrite(
        graph, context, GroupedMatmul, _group_by_group
    )
    if len(graph.outputs) == 1:
        graph.outputs = [_without_copies(graph.outputs[0])]
    return changes


def _without_copies(result: Value) -> Value:
    """A template's tensor is new, so it can be the result itself."""
    source = result
    while inner := copied_by(source):
        source = inner
    return source if isinstance(source, TemplateCall) and source.dtype == result.dtype else result


def _group_by_group(matmul: GroupedMatmul, context: PassContext) -> Value:
    return template_call(
        "grouped_matmul", matmul, (matmul.left, ", ", matmul.right, ", ", matmul.ends), context
    )


def _dot_of_bytes(matmul: Matmul, context: PassContext) -> Value | None:
    """References widen int8 first, to an integer or a float. The matrix unit takes it as it is."""
    left, right = map(_as_bytes, (matmul.left, matmul.right))
    if not (left and right) or matmul.has_vector or matmul.extents[1].hint > _LONGEST_SUM_OF_BYTES:
        return None
    result = dot(product_name(matmul), left, right, context)
    result.dtype = "int32"
    finished = cast(result, WIDE if matmul.bias else matmul.dtype)
    return with_bias(finished, matmul)


def _as_bytes(x: Value) -> Value | None:
    """The same numbers as int8, if they have only been widened and moved since they were."""
    if x.dtype == "int8":
        return x
    if isinstance(x, Reindex | Reshape) and not getattr(x, "bounds", ()):
        narrow = _as_bytes(x.operand)
        return narrow and replace(x, dtype="int8", operand=narrow)
    widens = isinstance(x, Pointwise) and ops_in(x.body) <= {Op.CAST} and BYTES[x.dtype] > 1
    return _as_bytes(operands_of(x)[0]) if widens and len(operands_of(x)) == 1 else None


def _dot_that_unpacks(matmul: Matmul, context: PassContext) -> Value | None:
    """Quantised weights stay small until they are on the chip."""
    if not (context.style.unpacks and context.style.matmuls == "fused" and is_quantised(matmul.right)):
        return None
    left, (depth, _) = matmul.left, matmul.right.shape[-2:]
    if not context.policy.moves_any_tile and (count := _weights_in_an_element(matmul.right)) != ONE:
        # The kernel takes one weight from each element, so it needs every so many of the left operand.
        rows = left.shape[:-1]
        apart = stored(transposed(reshape(left, (*rows, depth // count, count))))
        left = reshape(transposed(apart), (*rows, depth))
    result = dot(product_name(matmul), left, matmul.right, context)
    result.unpacks, result.splits, result.loop = True, True, {"k": matmul.right.shape[-2]}
    return with_bias(result, matmul)


def _weights_in_an_element(weights: Value) -> Poly:
    """As a reshape shows that joins them to the last dimension."""
    for part in postorder([weights], operands_of):
        if isinstance(part, Reshape) and len(part.operand.shape) > max(len(part.shape), 2):
            *_, elements, count = part.operand.shape
            if (
                count.constant in (2, 4, 8)
                and part.shape[-1].hint == (elements * count).hint == weights.shape[-2].hint
            ):
                return count
    return ONE


def _sum_of_products(matmul: Matmul, context: PassContext) -> Value | None:
    """With a vector on either side the matrix unit has nothing to add, and it takes no wide integers."""
    if matmul.is_float and not matmul.has_vector:
        return None
    name, operands = product_name(matmul), dot("", matmul.left, matmul.right, context).operands
    if not matmul.is_float:
        operands = tuple(cast(operand, "int64") for operand in operands)
    total = reduce(name, "sum", pointwise(name, Op.MUL, *operands, named=False), (len(matmul.shape),))
    return with_bias(reshape(total, matmul.shape), matmul)


def _few_products(matmul: Matmul, context: PassContext) -> Value | None:
    """A few rows that are mixed. Nearly all of the matrix unit's tile would be padding."""
    rows, depth, cols = (extent.hint for extent in matmul.extents)
    if max(rows, depth) > _FEW or cols < _LONG_ROW:
        return None
    # A reduction cannot run inside the loop, and the small operand is the cheapest place to cut.
    parts = postorder([matmul.left], operands_of)
    left = stored(matmul.left) if any(isinstance(part, Reduce | Composite) for part in parts) else matmul.left
    name, whole = product_name(matmul), dot("", left, matmul.right, context)
    products = pointwise(name, Op.MUL, *whole.operands, named=False)
    return with_bias(WindowReduce(name, WIDE, whole.shape, (products,), whole.loop, "sum", False), matmul)


def _dots_of_pieces(matmul: Matmul, context: PassContext) -> Value | None:
    """Split-K: where the results alone would leave most cores idle. A second kernel adds the pieces."""
    rows, depth, cols = matmul.extents
    batch = product(matmul.shape).hint // (rows.hint * cols.hint)
    tiles = batch * math.ceil(rows.hint / _SMALL_TILE[0]) * math.ceil(cols.hint / _SMALL_TILE[1])
    cores = context.policy.target.cube_cores or context.policy.target.cores
    pieces = min(cores // tiles, depth.hint // _SHORTEST_PIECE)
    if pieces < _FEWEST_PIECES or counts_in(depth) or is_looked_up(matmul.left):
        return None
    step = _KNOWN_MULTIPLE * pieces
    length = formula(f"(a + {step - 1}) // {step} * {_KNOWN_MULTIPLE}", depth, name="piece_length")
    left = _in_pieces(matmul.left, -1, len(matmul.shape), pieces, length)
    right = _in_pieces(matmul.right, -2, len(matmul.shape), pieces, length)
    partial = stored(cast(dot("partial", left, right, context), WIDE))
    return with_bias(reshape(reduce(product_name(matmul), "sum", partial, (0,)), matmul.shape), matmul)


def _in_pieces(x: Value, dim: int, rank: int, pieces: int, length: Poly) -> Value:
    """With the pieces of one dimension before all of `rank` dimensions."""
    shape = [poly(pieces), *(ONE,) * (rank - len(x.shape)), *x.shape]
    indices = list(slots(rank + 1)[-len(x.shape) :])
    shape[dim], indices[dim] = length, slot(0) * length + indices[dim]
    inside = Bound(indices[dim], x.shape[dim], False)
    return Reindex(x.name, x.dtype, tuple(shape), x, tuple(indices), (inside,), 0.0)


def _dot_of_packed_operands(matmul: Matmul, context: PassContext) -> Value | None:
    large = min(extent.hint for extent in matmul.extents) >= _WORTH_A_COPY
    if not (context.style.packed or (context.policy.packs_operands and large)):
        return None
    left = _along_rows(matmul.left, context)
    right = transposed(_along_rows(transposed(matmul.right), context))
    return with_bias(dot(product_name(matmul), left, right, context), matmul)


def _dot_in_place(matmul: Matmul, context: PassContext) -> Value:
    left = matmul.left
    if not context.policy.moves_any_tile and len(left.shape) == 2 and is_looked_up(left):
        left = stored(left)
    return with_bias(dot(product_name(matmul), left, matmul.right, context), matmul)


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
    return packed(x) if tf32 and not is_contiguous_along(x, last) else x
