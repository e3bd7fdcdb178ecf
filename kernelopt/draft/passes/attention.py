"""Attention as one dot that takes a softmax on the way, so that the scores never reach memory."""

import math

from kernelopt.draft.ir.build import pointwise
from kernelopt.draft.ir.composite import Attention, Matmul, Softmax, matmul_of, sum_exp
from kernelopt.draft.ir.dtypes import WIDE
from kernelopt.draft.ir.graph import TensorGraph
from kernelopt.draft.ir.ops import Arg, Body, Op
from kernelopt.draft.ir.order import postorder
from kernelopt.draft.ir.poly import ONE, Poly, slot
from kernelopt.draft.ir.tensor import Dot, Iota, Reindex, Value, operands_of, same_elements
from kernelopt.draft.ir.views import reshape, transposed
from kernelopt.draft.passes.matmul import dot, with_bias
from kernelopt.draft.passes.rewrite import rewrite
from kernelopt.draft.policy import PassContext


def expand_attention(graph: TensorGraph, context: PassContext) -> list[str]:
    """Writes torch's attention as scores, and a dot with a softmax or two steps."""
    return rewrite(graph, context, Attention, _online_softmax, _softmax_then_matmul)


def match_attention(graph: TensorGraph, context: PassContext) -> list[str]:
    """Finds attention that is written out by hand: a matmul of a softmax of a matmul."""
    return rewrite(graph, context, Matmul, _attention_by_hand) if context.style.matmuls == "fused" else []


def _online_softmax(attention: Attention, context: PassContext) -> Value | None:
    extents = attention.query.shape[-2], *attention.value.shape[-2:]
    if context.style.matmuls != "fused" or ONE in extents:
        return None
    result = dot("attended", *_scores_and_values(attention), context)
    result.softmax, result.causal, result.empty_rows_give_zero = True, attention.is_causal, True
    result.splits = _is_paged(attention.value)
    return reshape(result, attention.shape)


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
    weights = matmul.left
    while inner := same_elements(weights):
        weights = inner
    if not isinstance(weights, Softmax) or matmul.has_vector or matmul.shape[-2] == ONE:
        return None
    along_keys = weights.dims == (len(weights.shape) - 1,) and weights.shape[-1] == matmul.left.shape[-1]
    if not (along_keys and any(map(_becomes_a_dot, postorder([weights.operand], operands_of)))):
        return None
    result = dot("attended", reshape(weights.operand, matmul.left.shape), matmul.right, context)
    result.softmax, result.splits = True, _is_paged(matmul.right)
    return with_bias(result, matmul)


def _becomes_a_dot(value: Value) -> bool:
    return isinstance(value, Dot) or (isinstance(value, Matmul) and not value.has_vector)


def _is_paged(values: Value) -> bool:
    """Whether they are a view of rows that are looked up."""
    while inner := (values.operand if isinstance(values, Reindex) else same_elements(values)):
        if isinstance(values, Reindex) and any(isinstance(index, Value) for index in values.indices):
            return True
        values = inner
    return False
