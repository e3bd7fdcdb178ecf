"""Attention as one dot that takes a softmax on the way, so that the scores never reach memory."""

import math
from dataclasses import replace

from kernelopt.draft.ir.build import broadcast, pointwise, reduce
from kernelopt.draft.ir.composite import Attention, AttentionBackward, Matmul, Softmax, matmul_of, sum_exp
from kernelopt.draft.ir.dtypes import WIDE
from kernelopt.draft.ir.graph import TensorGraph
from kernelopt.draft.ir.ops import Arg, Body, Op
from kernelopt.draft.ir.order import postorder
from kernelopt.draft.ir.poly import ONE, Poly, poly, slot, slots
from kernelopt.draft.ir.tensor import (
    Dot,
    Extern,
    Iota,
    LogTotal,
    Pointwise,
    Reduce,
    Reindex,
    Value,
    operands_of,
    same_elements,
)
from kernelopt.draft.ir.views import expanded, hints, is_looked_up, reshape, stored, transposed
from kernelopt.draft.passes.matmul import dot, with_bias
from kernelopt.draft.passes.rewrite import rewrite
from kernelopt.draft.passes.templates import template_call
from kernelopt.draft.policy import PassContext

_ROWS_OF_A_TILE = 128
_PIECES_PER_PROGRAM, _MOST_PIECES = 4, 32
# Of a piece.
_FEWEST_KEYS, _KEYS_PER_ROW = 256, 4


def expand_attention(graph: TensorGraph, context: PassContext) -> list[str]:
    """Writes torch's attention as scores, and a dot with a softmax or two steps."""
    return [
        *rewrite(graph, context, Attention, _with_its_log_total, _online_softmax, _softmax_then_matmul),
        *rewrite(graph, context, AttentionBackward, _scores_again),
    ]


def match_attention(graph: TensorGraph, context: PassContext) -> list[str]:
    """Finds attention that is written out by hand: a matmul of a softmax of a matmul."""
    return rewrite(graph, context, Matmul, _attention_by_hand) if context.style.matmuls == "fused" else []


def _with_its_log_total(attention: Attention, context: PassContext) -> tuple[Value, Value] | None:
    if not attention.for_training:
        return None
    attended = _softmax_dot(*_scores_and_values(attention), context)
    log_total = replace(_log_total(attended), dtype="float32")
    # One kernel gives both only if it ends in something that needs both.
    attended.epilogue = pointwise("attended", _unless_empty, attended, log_total)
    return reshape(attended.epilogue, attention.shape), reshape(log_total, attention.shape[:-1])


def _unless_empty(x: Arg, log_total: Arg) -> Body:
    return Op.WHERE(Op.EQ(log_total, -math.inf), 0.0, x)


def _scores_again(backward: AttentionBackward, context: PassContext) -> tuple[Value, ...]:
    scale = "None" if backward.scale is None else backward.scale
    arguments = (
        *(piece for each in backward.operands for piece in (each, ", ")),
        f"{backward.is_causal}, ",
        scale,
    )
    call = template_call("attention_backward", backward, arguments, context)
    return tuple(
        Extern("gradient", each.dtype, each.shape, (call, f"[{at}]"))
        for at, each in enumerate(backward.operands[:3])
    )


def _online_softmax(attention: Attention, context: PassContext) -> Value | None:
    whole, attention = attention, _heads_as_rows(attention)
    extents = attention.query.shape[-2], *attention.value.shape[-2:]
    if context.style.matmuls != "fused" or ONE in extents:
        return None
    return reshape(_attended(*_scores_and_values(attention), context, masked_gives_zero=True), whole.shape)


def _heads_as_rows(attention: Attention) -> Attention:
    """At decode there is one row for each head, and the heads that share their keys fill a tile."""
    query, key, mask = attention.query, attention.key, attention.mask
    if len(query.shape) < 3 or len(key.shape) < 3 or query.shape[-2] != ONE or attention.is_causal:
        return attention
    groups = key.shape[-3]
    if groups.hint == query.shape[-3].hint or groups.hint != attention.value.shape[-3].hint:
        return attention
    attention.assumptions.equal(attention.value.shape[-3], groups)
    members = attention.assumptions.dimension(query.shape[-3] // groups, "heads_in_group")

    def as_rows(x: Value) -> Value:
        return reshape(x, (*x.shape[:-3], groups, members, x.shape[-1]))

    by_head = mask and len(mask.shape) > 2 and mask.shape[-3] != ONE
    return replace(attention, query=as_rows(query), mask=as_rows(mask) if mask and by_head else mask)


def _attended(
    scores: Value, values: Value, context: PassContext, masked_gives_zero: bool, sink: Value | None = None
) -> Value:
    """A `sink` is one more score for each row, with no value."""
    whole = _softmax_dot(scores, values, context)
    if (pieces := _pieces(whole, context)) > 1:
        return _joined_pieces(scores, values, pieces, context, masked_gives_zero, sink)
    whole.empty_rows_give_zero = masked_gives_zero or bool(sink)
    if not sink:
        return whole
    operands = whole, _log_total(whole), sink
    whole.epilogue = pointwise("attended", _beside_a_sink, *operands)
    return whole.epilogue


def _beside_a_sink(x: Arg, log_total: Arg, sink: Arg) -> Body:
    share, lost = (Op.EXP(each - Op.MAX(log_total, sink)) for each in (log_total, sink))
    return x * (share / (share + lost))


def _softmax_dot(scores: Value, values: Value, context: PassContext) -> Dot:
    result = dot("attended", scores, values, context)
    result.softmax, result.splits = True, is_looked_up(values)
    return result


def _log_total(attended: Dot) -> LogTotal:
    return LogTotal("log_total", WIDE, (*attended.shape[:-1], ONE), attended)


def _pieces(whole: Dot, context: PassContext) -> int:
    """Into how many the keys are cut, where the rows alone would leave cores idle."""
    (*batch, rows, _), keys = hints(whole.shape), whole.loop["k"].hint
    programs, policy = math.prod(batch) * math.ceil(rows / _ROWS_OF_A_TILE), context.policy
    wanted = policy.target.cores * policy.reductions_per_core
    if context.style.few_rows and rows < _ROWS_OF_A_TILE:
        # Decoding a few requests, where the largest case has enough of them.
        programs = min(programs, wanted // 2)
    if programs > wanted // 2:
        return 1
    # Each piece writes a tile of results, which has to stay small beside its keys.
    most = min(_PIECES_PER_PROGRAM * wanted // programs, keys // max(_KEYS_PER_ROW * rows, _FEWEST_KEYS))
    return min(1 << max(most.bit_length() - 1, 0), _MOST_PIECES)


def _joined_pieces(
    scores: Value,
    values: Value,
    pieces: int,
    context: PassContext,
    masked_gives_zero: bool,
    sink: Value | None,
) -> Value:
    batch = broadcast(scores.shape[:-2], values.shape[:-2])
    each = _softmax_dot(expanded(scores, (poly(pieces), *batch, *scores.shape[-2:])), values, context)
    each.pieces = pieces
    each.operands += (Iota("piece", "int64", each.operands[0].shape, slot(0)),)
    log_totals = _log_total(each)
    # A piece may have no key that its row sees.
    parts = pointwise("part", lambda x, total: Op.WHERE(Op.EQ(total, -math.inf), 0.0, x), each, log_totals)
    peak = reduce("peak", "max", log_totals, (0,), may_skip_nan=True)
    shift = pointwise("shift", lambda peak: Op.WHERE(Op.EQ(peak, -math.inf), 0.0, peak), peak)
    if sink:
        shift = pointwise("shift", Op.MAX, peak, sink)
    shares = pointwise("shares", lambda total, shift: Op.EXP(total - shift), log_totals, shift)
    weighted = reduce("weighted", "sum", pointwise("weighted", Op.MUL, stored(parts), shares), (0,))
    total = reduce("total", "sum", shares, (0,))
    if sink:
        total = pointwise(
            "total", lambda total, sink, shift: total + Op.EXP(sink - shift), total, sink, shift
        )
    elif masked_gives_zero:
        total = pointwise("total", lambda total: Op.WHERE(Op.EQ(total, 0.0), 1.0, total), total)
    return reshape(pointwise("attended", Op.DIV, weighted, total), each.shape[1:])


def _softmax_then_matmul(attention: Attention, context: PassContext) -> Value:
    scores, values = _scores_and_values(attention)
    shift, total = sum_exp(scores, (len(scores.shape) - 1,), finite=True)
    weights = pointwise("weights", _weight, scores, shift, total, dtype=values.dtype)
    return reshape(matmul_of("attended", values.dtype, weights, values), attention.shape)


def _weight(score: Arg, shift: Arg, total: Arg) -> Body:
    return Op.EXP(score - shift) / Op.WHERE(Op.EQ(total, 0.0), 1.0, total)


def _scores_and_values(attention: Attention) -> tuple[Value, Value]:
    query, key, value, mask = attention.query, attention.key, attention.value, attention.mask
    if len(query.shape) > 2 and key.shape[-3].hint not in (1, query.shape[-3].hint):
        groups = key.shape[-3]
        attention.assumptions.equal(value.shape[-3], groups)
        members = attention.assumptions.dimension(query.shape[-3] // groups, "heads_in_group")
        query = _by_group(query, groups, members)
        key, value = _by_group(key, groups), _by_group(value, groups)
        if mask and len(mask.shape) > 2:
            mask = _by_group(mask, ONE) if mask.shape[-3] == ONE else _by_group(mask, groups, members)
    scale = attention.scale
    default = pointwise("scale", lambda n: 1.0 / Op.SQRT(n + Op.ZERO("float32")), query.shape[-1], dtype=WIDE)
    matches = matmul_of("matches", WIDE, query, transposed(key))
    scores = pointwise("scores", Op.MUL, matches, default if scale is None else scale)
    if attention.is_causal:
        rank = len(scores.shape)
        ahead = Iota("ahead", "int64", scores.shape, slot(rank - 1) - slot(rank - 2))
        scores = pointwise("scores", _unless_ahead, ahead, scores, dtype=WIDE)
    elif mask and mask.is_float:
        scores = pointwise("scores", Op.ADD, scores, mask)
    elif mask:
        scores = pointwise("scores", lambda score, keep: Op.WHERE(keep, score, -math.inf), scores, mask)
    return scores, value


def _unless_ahead(ahead: Arg, score: Arg) -> Body:
    return Op.WHERE(Op.CAST(ahead, "float32") > 0.0, -math.inf, score)


def _by_group(x: Value, groups: Poly, members: Poly = ONE) -> Value:
    return reshape(x, (*x.shape[:-3], groups, members, *x.shape[-2:]))


def _attention_by_hand(matmul: Matmul, context: PassContext) -> Value | None:
    weights = _behind_copies(matmul.left)
    drops_the_last = isinstance(weights, Reindex) and _is_all_but_the_last(weights)
    softmax = _behind_copies(operands_of(weights)[0]) if drops_the_last else weights
    if not isinstance(softmax, Softmax) or matmul.has_vector or matmul.shape[-2] == ONE:
        return None
    along_keys = softmax.dims == (len(softmax.shape) - 1,) and weights.shape[-1] == matmul.left.shape[-1]
    if not (along_keys and any(map(_becomes_a_dot, postorder([softmax.operand], operands_of)))):
        return None
    scores, sink = _without_its_peak(softmax.operand), None
    if drops_the_last:
        joined = _behind_copies(scores)
        if not (isinstance(joined, Reindex) and isinstance(joined.fill, Reindex)):
            return None
        scores, sink = joined.operand, joined.fill.operand
        if (
            not hints(scores.shape) == hints(weights.shape) == hints(matmul.left.shape)
            or sink.shape[-1] != ONE
        ):
            return None
    else:
        scores = reshape(scores, matmul.left.shape)
    return with_bias(_attended(scores, matmul.right, context, masked_gives_zero=False, sink=sink), matmul)


def _behind_copies(x: Value) -> Value:
    while inner := same_elements(x):
        x = inner
    return x


def _is_all_but_the_last(part: Reindex) -> bool:
    *rows, length = hints(part.operand.shape)
    return part.indices == slots(len(part.shape)) and hints(part.shape) == (*rows, length - 1)


def _without_its_peak(scores: Value) -> Value:
    """A softmax subtracts that anyway."""
    match _behind_copies(scores):
        case Pointwise(body=body, operands=(Value() as x, Value() as subtracted)) if body == Arg(0) - Arg(1):
            peak = _behind_copies(subtracted)
            if isinstance(peak, Reduce) and peak.kind == "max" and not peak.gives_index and peak.operand is x:
                of_each_row = peak.dims == (len(x.shape) - 1,) and subtracted.shape == peak.shape
                return x if of_each_row and x.shape == scores.shape else scores
    return scores


def _becomes_a_dot(value: Value) -> bool:
    return isinstance(value, Dot) or (isinstance(value, Matmul) and not value.has_vector)
