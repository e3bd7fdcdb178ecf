"""Long reductions in two stages: many programs each take a piece, and a second kernel joins the pieces."""

import math
from dataclasses import dataclass

from kernelopt.draft.ir.build import count_of, pointwise, reduce, reduced_shape, square
from kernelopt.draft.ir.composite import Moments, Softmax, SumExp, sum_exp
from kernelopt.draft.ir.dtypes import WIDE
from kernelopt.draft.ir.graph import TensorGraph
from kernelopt.draft.ir.ops import Op
from kernelopt.draft.ir.poly import ONE, ZERO, Poly, as_size, cdiv, poly, product, slot, slots
from kernelopt.draft.ir.tensor import (
    Bound,
    Dims,
    Iota,
    Pointwise,
    Reduce,
    Reindex,
    Reshape,
    Strided,
    Value,
    WindowReduce,
    has_few_rows,
    operands_of,
    same_elements,
)
from kernelopt.draft.ir.views import hints, is_looked_up, placed, reshape
from kernelopt.draft.passes.rewrite import rewrite
from kernelopt.draft.policy import PassContext

_SHORTEST_PIECE = 256
# How many results of a reduction down the columns one program takes.
_COLUMNS = 64
_PIECES_PER_PROGRAM = 4
_FEW_ROWS = 16
_NEUTRAL = {"sum": 0.0, "max": -math.inf, "min": math.inf}


def split_reductions(graph: TensorGraph, context: PassContext) -> list[str]:
    """Writes softmax and moments as plain reductions, in two stages where rows are long or few."""
    return [
        *rewrite(graph, context, Reduce, _row_by_row, _two_stages),
        *rewrite(graph, context, Softmax, _exponentials_over_their_sum),
        *rewrite(graph, context, SumExp, _rescaled_sums_of_pieces, _peak_then_sum),
        *rewrite(graph, context, Moments, _joined_moments_of_pieces, _mean_then_squares),
    ]


def _row_by_row(whole: Reduce, context: PassContext) -> Value | None:
    """A sum of a few rows that are looked up or joined. No one tile could hold them as they lie."""
    x, (dim, *more) = whole.operand, whole.dims
    few = not more and x.shape[dim].hint <= _FEW_ROWS and product(x.shape[dim + 1 :]).hint >= _COLUMNS
    if (
        context.policy.moves_any_tile
        or has_few_rows(whole)
        or not (few and whole.kind == "sum" and x.is_float and _is_pieced(x, dim))
    ):
        return None
    rank = len(x.shape)
    rows = placed(x, (*whole.shape, x.shape[dim]), [rank if at == dim else at for at in range(rank)])
    return WindowReduce(whole.stem, WIDE, whole.shape, (rows,), {"row": x.shape[dim]}, "sum", False)


def _is_pieced(x: Value, dim: int) -> bool:
    if isinstance(x, Pointwise):
        return any(_is_pieced(operand, dim) for operand in operands_of(x) if operand.shape == x.shape)
    if isinstance(x, Reshape):
        # Rows that are looked up first, and put in groups afterwards.
        return hints(x.shape[-1:]) == hints(x.operand.shape[-1:]) and is_looked_up(x.operand)
    if not isinstance(x, Reindex):
        return False
    looked_up = [
        index for index in x.indices if isinstance(index, Value) and len(index.shape) >= len(x.shape) - dim
    ]
    joined = any(bound.index.coefficient(slot(dim).variables[0]) != ZERO for bound in x.bounds)
    return joined or any(index.shape[dim - len(x.shape)] != ONE for index in looked_up)


def _two_stages(whole: Reduce, context: PassContext) -> Value | None:
    fill = _NEUTRAL[whole.kind] if whole.operand.is_float else 0
    if whole.kind != "sum" and not whole.operand.is_float:
        return None
    if whole.gives_index or not (pieces := _pieces(whole.operand, whole.dims, context, fill)):
        return None
    partial = reduce(f"partial_{whole.stem}", whole.kind, pieces.values, pieces.inner)
    return reshape(reduce(whole.stem, whole.kind, partial, pieces.outer), whole.shape)


def _exponentials_over_their_sum(softmax: Softmax, context: PassContext) -> Value:
    x = softmax.operand
    peak, total = sum_exp(x, softmax.dims, finite=False)
    return pointwise("softmax", lambda exps, total: exps * (1.0 / total), _exps(x, peak), total)


def _peak_then_sum(sums: SumExp, context: PassContext) -> tuple[Value, Value]:
    peak = reduce("peak", "max", sums.operand, sums.dims, may_skip_nan=True)
    shift = _finite(peak) if sums.finite else peak
    return shift, reduce("total", "sum", _exps(sums.operand, shift), sums.dims)


def _rescaled_sums_of_pieces(sums: SumExp, context: PassContext) -> tuple[Value, Value] | None:
    if not (pieces := _pieces(sums.operand, sums.dims, context, -math.inf, two_sweeps=True)):
        return None
    peaks = reduce("partial_peak", "max", pieces.values, pieces.inner, may_skip_nan=True)
    totals = reduce("partial_total", "sum", _exps(pieces.values, _finite(peaks)), pieces.inner)
    peak = reduce("peak", "max", peaks, pieces.outer, may_skip_nan=True)
    shift = _finite(peak) if sums.finite else peak
    scaled = pointwise("scaled", lambda s, old, new: s * Op.EXP(old - new), totals, peaks, shift, named=False)
    return reshape(shift, sums.shape), reshape(reduce("total", "sum", scaled, pieces.outer), sums.shape)


def _exps(x: Value, shift: Value) -> Value:
    return pointwise("exps", lambda x, shift: Op.EXP(x - shift), x, shift)


def _finite(peak: Value) -> Value:
    return pointwise("shift", lambda peak: Op.WHERE(Op.EQ(Op.ABS(peak), math.inf), 0.0, peak), peak)


def _mean_then_squares(moments: Moments, context: PassContext) -> tuple[Value, Value]:
    x, dims = moments.operand, moments.dims
    mean = pointwise("mean", Op.DIV, reduce("total", "sum", x, dims), count_of(x, dims))
    return mean, reduce("squares", "sum", square(pointwise("centred", Op.SUB, x, mean)), dims)


def _joined_moments_of_pieces(moments: Moments, context: PassContext) -> tuple[Value, Value] | None:
    """Squares are always taken about a mean, so that nothing cancels."""
    x, dims = moments.operand, moments.dims
    if not (pieces := _pieces(x, dims, context, 0.0, two_sweeps=True)):
        return None
    sums = reduce("partial_sum", "sum", pieces.values, pieces.inner)
    means = pointwise("partial_mean", Op.DIV, sums, pieces.count)
    centred = pieces.zero_padded(pointwise("centred", Op.SUB, pieces.values, means))
    within = reduce("partial_squares", "sum", square(centred), pieces.inner)
    mean = pointwise("mean", Op.DIV, reduce("total", "sum", sums, pieces.outer), count_of(x, dims))
    between = square(pointwise("apart", Op.SUB, means, mean))
    spread = pointwise("spread", lambda a, b, n: a + b * n, within, between, pieces.count, named=False)
    squares = reduce("squares", "sum", spread, pieces.outer)
    return reshape(mean, moments.shape), reshape(squares, moments.shape)


@dataclass(frozen=True)
class _Pieces:
    values: Value
    inner: Dims
    """The dimensions within a piece."""
    outer: Dims
    count: Value | Poly
    """Of the elements in each piece."""
    bounds: tuple[Bound, ...] = ()

    def zero_padded(self, x: Value) -> Value:
        """0 where the last piece reaches past the end."""
        padded = Reindex(x.name, x.dtype, x.shape, x, slots(len(x.shape)), self.bounds, 0.0)
        return padded if self.bounds else x


def _pieces(
    x: Value, dims: Dims, context: PassContext, fill: float, two_sweeps: bool = False
) -> _Pieces | None:
    """None where one stage is better."""
    dims = tuple(dim for dim in dims if x.shape[dim] != ONE)
    if not (dims and (length := _piece_length(x, dims, context, two_sweeps))):
        return None
    if two_sweeps and len(dims) > 2 and context.policy.moves_any_tile and _has_channels_last(x):
        # A row of the image, across many channels, stays on chip between its sweeps.
        return _Pieces(x, dims[-1:], dims[:-1], x.shape[dims[-1]])
    for first in range(1, len(dims)):
        if _SHORTEST_PIECE <= (count := count_of(x, dims[first:])).hint <= length:
            return _Pieces(x, dims[first:], dims[:first], count)
    return _chunks(x, dims, length, fill)


def _has_channels_last(x: Value) -> bool:
    """Whether it is an argument whose second dimension is the innermost in memory."""
    while inner := same_elements(x):
        x = inner
    return (
        isinstance(x, Reindex)
        and isinstance(x.operand, Strided)
        and x.operand.order[0] == 1 < len(x.shape) - 1
    )


def _piece_length(x: Value, dims: Dims, context: PassContext, two_sweeps: bool) -> int | None:
    policy, row, results = context.policy, count_of(x, dims).hint, product(reduced_shape(x, dims)).hint
    if all(size == ONE for size in x.shape[dims[-1] + 1 :]):
        if two_sweeps and row > policy.long_row:
            # A piece stays on chip between the sweeps.
            return policy.short_row
        programs, too_long, shortest = results, policy.long_row, policy.short_row // 2
    else:
        programs, too_long, shortest = max(results // _COLUMNS, 1), policy.short_row, _SHORTEST_PIECE
    wanted = policy.target.cores * policy.reductions_per_core
    if programs > wanted // 2 or row <= too_long:
        return None
    return max(1 << (row * programs // (wanted * _PIECES_PER_PROGRAM)).bit_length(), shortest)


def _chunks(x: Value, dims: Dims, length: int, fill: float) -> _Pieces | None:
    """Cuts the last of the dimensions, joined with its neighbours until it is long enough."""
    last = first = dims[-1]
    while first - 1 in dims and product(x.shape[first : last + 1]).hint <= length:
        first -= 1
    size, outer = product(x.shape[first : last + 1]), tuple(dim for dim in dims if dim < first)
    if size.hint <= length:
        return _Pieces(x, tuple(range(first, last + 1)), outer, size) if outer else None
    flat = reshape(x, (*x.shape[:first], size, *x.shape[last + 1 :]))
    shape = (*x.shape[:first], as_size(cdiv(size, length), "pieces"), poly(length), *x.shape[last + 1 :])
    index, every = slot(first) * length + slot(first + 1), slots(len(shape))
    bounds = (Bound(index, size, False),)
    values = Reindex(x.name, x.dtype, shape, flat, (*every[:first], index, *every[first + 2 :]), bounds, fill)
    along_pieces = tuple(extent if dim == first else ONE for dim, extent in enumerate(shape))
    left = Iota("left", "int64", along_pieces, size - slot(first) * length)
    count = pointwise("count", lambda n: Op.FMIN(Op.CAST(n, "float32"), float(length)), left, dtype=WIDE)
    return _Pieces(values, (first + 1,), (*outer, first), count, bounds)
