"""Sums that are taken before a matmul or a convolution, and not after. That saves most products."""

from collections import Counter
from dataclasses import replace

from kernelopt.draft.ir.build import cast, count_of, pointwise, reduce, reduced_shape
from kernelopt.draft.ir.composite import Conv, Matmul, matmul_of
from kernelopt.draft.ir.dtypes import WIDE
from kernelopt.draft.ir.graph import TensorGraph
from kernelopt.draft.ir.ops import Arg, Op, OpCall
from kernelopt.draft.ir.poly import ONE, slot, slots
from kernelopt.draft.ir.tensor import (
    Bound,
    Constant,
    Dims,
    Pointwise,
    Reduce,
    Reindex,
    Value,
    copied_by,
    counts_in,
    operands_of,
)
from kernelopt.draft.ir.views import reshape, stored
from kernelopt.draft.passes.rewrite import rewrite
from kernelopt.draft.policy import PassContext

# A shorter sum saves less than the further kernel costs.
_SHORTEST_SUM = 16


def move_sums(graph: TensorGraph, context: PassContext) -> list[str]:
    """Takes a sum or a mean through scales and biases to the operand of a product that nothing else needs."""
    uses = Counter([*graph.results, *(operand for value in graph.values() for operand in operands_of(value))])

    def summed(x: Value, dims: Dims) -> Value | None:
        if uses[x] > 1 or not x.is_float:
            return None
        if source := copied_by(x):
            return summed(source, dims) if source.shape == x.shape else None
        if isinstance(x, Pointwise):
            at = _linear_operand(x, dims)
            inner = None if at is None else summed(operands_of(x)[0] if at == 0 else operands_of(x)[-1], dims)
            return None if at is None or inner is None else _around(x, at, inner, dims)
        if isinstance(x, Matmul):
            return _of_matmul(x, dims)
        return _of_convolution(x, dims) if isinstance(x, Conv) else None

    def before_the_product(total: Reduce, context: PassContext) -> Value | None:
        count = count_of(total.operand, total.dims)
        worth_it = total.kind == "sum" and count.hint >= _SHORTEST_SUM and not counts_in(*total.operand.shape)
        return summed(total.operand, total.dims) if worth_it else None

    return rewrite(graph, context, Reduce, before_the_product) if context.style.algebra else []


def _linear_operand(x: Pointwise, dims: Dims) -> int | None:
    """Its place, if `x` scales or shifts it by something that is the same along the sum."""
    if not (isinstance(x.body, OpCall) and x.body.arguments == (Arg(0), Arg(1))):
        return None
    places = {Op.MUL: (0, 1), Op.ADD: (0, 1), Op.SUB: (0, 1), Op.DIV: (0,)}.get(x.body.op, ())
    for at in places:
        own, other = x.operands[at], x.operands[1 - at]
        if isinstance(own, Value) and own.shape == x.shape and _is_level(other, len(x.shape), dims):
            return at
    return None


def _is_level(operand: Value | Constant, rank: int, dims: Dims) -> bool:
    shape = (ONE,) * rank + (operand.shape if isinstance(operand, Value) else ())
    return all(shape[dim - rank] == ONE for dim in dims)


def _around(x: Pointwise, at: int, inner: Value, dims: Dims) -> Value:
    assert isinstance(x.body, OpCall)
    op, other = x.body.op, x.operands[1 - at]
    if op in (Op.ADD, Op.SUB):
        other = pointwise(
            "each", lambda x, n: (x + Op.ZERO("float32")) * n, other, count_of(x, dims), dtype=WIDE
        )
    return pointwise(x.stem, op, *((other, inner) if at else (inner, other)), dtype=WIDE, named=False)


def _of_matmul(matmul: Matmul, dims: Dims) -> Value | None:
    rank, left, right = len(matmul.shape), matmul.left, matmul.right
    if rank - 2 in dims:
        left = stored(reduce("rows_total", "sum", left, (len(left.shape) - 2,)))
    if rank - 1 in dims:
        right = stored(reduce("columns_total", "sum", right, (len(right.shape) - 1,)))
    product = matmul_of("product", WIDE, left, right)
    if matmul.has_vector or product.shape == matmul.shape:
        return None
    if not product.has_vector:
        # The matrix unit would have to round the sums to half precision.
        if matmul.right.is_half:
            return None
        product = matmul_of("product", "float32", cast(left, "float32"), right)
    return _with_bias(reduce("total", "sum", product, dims), matmul, dims)


def _of_convolution(conv: Conv, dims: Dims) -> Value | None:
    """Along a summed dimension, each tap gets the sum of the inputs that it reaches."""
    rank, spatial = len(conv.shape) - 2, [dim for dim in dims if dim >= 2]
    taps = [conv.weight.shape[dim].constant for dim in spatial]
    if conv.is_half or not taps or None in taps:
        return None
    names = "stride", "padding", "dilation", "output_padding"
    settings = [list(given * (rank // len(given))) for given in (getattr(conv, name) for name in names)]
    x = conv.input
    for dim, count in zip(spatial, map(int, filter(None, taps)), strict=True):
        stride, pad, dilation, _ = (setting[dim - 2] for setting in settings)
        # A transposed convolution meets its filter from the back.
        tap, place = count - 1 - slot(dim) if conv.transposed else slot(dim), slot(dim + 1)
        reached = place * stride + tap * dilation - pad
        along, limit = (x, conv) if conv.transposed else (conv, x)
        shape = (*x.shape[:dim], conv.weight.shape[dim], along.shape[dim], *x.shape[dim + 1 :])
        every = slots(len(shape))
        indices = (*every[:dim], place if conv.transposed else reached, *every[dim + 2 :])
        bounds = (Bound(reached, limit.shape[dim], True),) if pad else ()
        total = reduce(
            "tap_total", "sum", Reindex(x.name, x.dtype, shape, x, indices, bounds, 0.0), (dim + 1,)
        )
        x = stored(cast(reshape(total, shape[: dim + 1] + shape[dim + 2 :]), conv.dtype))
        for setting, value in zip(settings, (1, (count - 1) * conv.transposed, 1, 0), strict=True):
            setting[dim - 2] = value
    short = replace(conv, shape=reduced_shape(conv, tuple(spatial)), input=x, bias=None, label="")
    short.stride, short.padding, short.dilation, short.output_padding = map(tuple, settings)
    return _with_bias(reduce("total", "sum", short, dims), conv, dims)


def _with_bias(total: Value, product: Matmul | Conv, dims: Dims) -> Value:
    if not (bias := product.bias):
        return total
    bias = reshape(bias, (ONE,) * (len(product.shape) - len(bias.shape)) + bias.shape)
    times = count_of(product, tuple(dim for dim in dims if bias.shape[dim] == ONE))
    added = reduce("bias_total", "sum", bias, dims)
    return pointwise("total", lambda x, bias, n: x + bias * n, total, added, times, dtype=WIDE)
