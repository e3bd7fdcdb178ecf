"""Matmul, linear layers and attention."""

from kernelopt.draft.poly import ONE, ZERO, Poly, product, rounded_up, slot
from kernelopt.draft.reductions import exponentials
from kernelopt.draft.stages import staged
from kernelopt.draft.step import Context, Lowering, Results, Step
from kernelopt.draft.values import (
    WIDE,
    Contract,
    Hosted,
    Position,
    Python,
    Reindex,
    Reshape,
    Value,
    broadcast,
    is_copy,
    on_host,
    operands_of,
    packed,
    placed,
    pointwise,
    reshape,
)
from kernelopt.draft.views import inset, permuted
from kernelopt.errors import NoDraft

# All that Triton knows of an integer argument is whether this divides it.
_KNOWN_MULTIPLE = 16
_WORTH_A_COPY = 512


def _transposed(x: Value) -> Value:
    rank = len(x.shape)
    flipped = permuted(x, [*range(rank - 2), rank - 1, rank - 2])
    flipped.method = (".mT",)
    return flipped


def _contract(left: Value, right: Value, context: Context, name: str = "product") -> Contract:
    shape = (*broadcast(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1])
    rank, whole = len(shape), (*shape, left.shape[-1])
    operands = tuple(
        placed(side, whole, [*range(rank - len(side.shape), rank - 2), *last])
        for side, last in ((left, (rank - 2, rank)), (right, (rank, rank - 1)))
    )
    return Contract(name, right.dtype, shape, operands, {"k": whole[-1]}, context.precision == "tf32")


def _product(left: Value, right: Value, context: Context, name: str = "product") -> Value:
    """Of two batches of matrices."""
    found = _contract(left, right, context, name)
    if context.library:
        call = ("torch.matmul(", *on_host(left), ", ", *on_host(right), ").contiguous()")
        return Hosted(name, found.dtype, found.shape, call)
    rows = left.shape[-2] if len(right.shape) > 2 else product(left.shape[:-1])
    if ONE in (rows, *right.shape[-2:]):
        # With a vector on either side, the matrix unit has nothing to add.
        products = pointwise(name, "{0} * {1}", *found.operands, named=False)
        return reshape(staged(name, "sum", products, (len(found.shape),), context), found.shape)
    if (scores := _scores_behind(left, context)) is not None and found.shape[-2] != ONE:
        found = _contract(scores, right, context, "attended")
        found.softmax = True
    elif context.style.packed or (
        not context.ascend and min(rows.value, right.shape[-2].value, right.shape[-1].value) >= _WORTH_A_COPY
    ):
        left, right = _along_rows(left, context), _transposed(_along_rows(_transposed(right), context))
        found = _contract(left, right, context, name)
    return found


def _along_rows(x: Value, context: Context) -> Value:
    """Copied if its rows do not lie aligned in memory. Only TF32 cannot be transposed on the way in."""
    if (size := rounded_up(x.shape[-1], _KNOWN_MULTIPLE, "padded_k")) != x.shape[-1]:
        return packed(inset(x, len(x.shape) - 1, ZERO, size, 0.0))
    tf32 = x.dtype == "float32" and context.precision == "tf32"
    return packed(x) if tf32 and not _is_contiguous_along(x, len(x.shape) - 1) else x


def _is_contiguous_along(x: Value, axis: int) -> bool:
    if isinstance(x, Reindex):
        places = [at for at, index in enumerate(x.indices) if index == slot(axis)]
        return len(places) == 1 and _is_contiguous_along(x.operand, places[0])
    return _is_contiguous_along(operands_of(x)[0], axis) if is_copy(x) else axis == len(x.shape) - 1


def _scores_behind(weights: Value, context: Context) -> Value | None:
    """If `weights` is a softmax of a matrix product, what went into the softmax."""
    inner = weights
    while is_copy(inner) or isinstance(inner, Reshape):
        inner = operands_of(inner)[0]
    scores = context.softmaxes.get(inner)
    if scores is None or scores.shape[-1] != weights.shape[-1] or context.style.products != "fused":
        return None
    waiting = [scores]
    for value in waiting:
        if isinstance(value, Contract):
            return reshape(scores, weights.shape)
        waiting += [each for each in operands_of(value) if each not in waiting]
    return None


def matmul(left: Value, right: Value, context: Context) -> Value:
    if not left.is_float:
        raise NoDraft("the draft does not cover matmul on integers")
    rows = reshape(left, (ONE, *left.shape)) if len(left.shape) == 1 else left
    columns = reshape(right, (*right.shape, ONE)) if len(right.shape) == 1 else right
    context.sizes.required[columns.shape[-2]] = rows.shape[-1]
    result = _product(rows, columns, context)
    ends = result.shape[-2:-1] * (rows is left) + result.shape[-1:] * (columns is right)
    return reshape(result, result.shape[:-2] + ends)


def _matmul(step: Step) -> Results:
    left, right = (each for each in step.args.values() if isinstance(each, Value))
    return [matmul(left, right, step.context)]


def _with_bias(result: Value, bias: Value | None, dtype: str, template: str = "{0} + {1}") -> Results:
    if bias is None:
        return [result]
    total = pointwise("linear", template, result, bias, dtype=dtype, named=False)
    if isinstance(result, Contract):
        result.whole = total
    return [total]


def _linear(step: Step) -> Results:
    weight = step.args["weight"]
    result = matmul(
        step.args["input"], _transposed(weight) if len(weight.shape) > 1 else weight, step.context
    )
    return _with_bias(result, step.args["bias"], step.result.dtype)


def _add_product(step: Step) -> Results:
    bias, left, right = (each for each in step.args.values() if isinstance(each, Value))
    result = matmul(left, right, step.context)
    alpha, beta = step.args["alpha"], step.args["beta"]
    if alpha != 1:
        result = pointwise("scaled", "{0} * {1}", result, alpha, named=False)
    if beta != 1:
        bias = pointwise("scaled", "{0} * {1}", bias, beta, named=False)
    return _with_bias(result, None if beta == 0 else bias, step.result.dtype)


def _attention(step: Step) -> Results:
    args, context = step.args, step.context
    query, key, value, mask = (args[name] for name in ("query", "key", "value", "attn_mask"))
    shape = (*query.shape[:-1], value.shape[-1])
    if context.library:
        call: Python = (*on_host(query), ", ", *on_host(key), ", ", *on_host(value))
        call += (", attn_mask=", *on_host(mask)) if mask else ()
        call += (", scale=", args["scale"]) if args["scale"] is not None else ()
        flags = "".join(f", {name}=True" for name in ("is_causal", "enable_gqa") if args.get(name))
        call = ("torch.nn.functional.scaled_dot_product_attention(", *call, f"{flags}).contiguous()")
        return [Hosted("attended", query.dtype, shape, call)]
    grouped = len(query.shape) > 2 and key.shape[-3].value not in (1, query.shape[-3].value)
    if grouped:
        context.sizes.required[value.shape[-3]] = key.shape[-3]
        heads = (key.shape[-3], context.sizes.checked(query.shape[-3] // key.shape[-3], "heads_in_group"))
        query, key, value = (
            _by_group(query, heads),
            *(_by_group(each, (heads[0], ONE)) for each in (key, value)),
        )
        if mask and len(mask.shape) > 2:
            mask = _by_group(mask, heads if mask.shape[-3] != ONE else (ONE, ONE))
    scale = (
        args["scale"]
        if args["scale"] is not None
        else pointwise("scale", "1.0 / tl.sqrt({0} + tl.zeros([], tl.float32))", query.shape[-1], dtype=WIDE)
    )
    scores: Value = pointwise(
        "scores", "{0} * {1}", _product(query, _transposed(key), context, "matches"), scale
    )
    if args["is_causal"]:
        rank = len(scores.shape)
        ahead = Position("ahead", "int64", scores.shape, slot(rank - 1) - slot(rank - 2))
        scores = pointwise(
            "scores", "tl.where({0}.to(tl.float32) > 0.0, float('-inf'), {1})", ahead, scores, dtype=WIDE
        )
    elif mask is not None:
        template = "{0} + {1}" if mask.is_float else "tl.where({1}, {0}, float('-inf'))"
        scores = pointwise("scores", template, scores, mask)
    return [reshape(_attended(scores, value, args["is_causal"], context), shape)]


def _attended(scores: Value, value: Value, causal: bool, context: Context) -> Value:
    if context.style.products == "fused" and ONE not in (*scores.shape[-2:], value.shape[-1]):
        found = _contract(scores, value, context, "attended")
        found.softmax, found.causal, found.empty_rows_give_zero = True, causal, True
        return found
    shift, total = exponentials(scores, (len(scores.shape) - 1,), context, finite=True)
    template = "tl.exp({0} - {1}) / tl.where({2} == 0.0, 1.0, {2})"
    return _product(
        pointwise("weights", template, scores, shift, total, dtype=value.dtype), value, context, "attended"
    )


def _by_group(x: Value, heads: tuple[Poly, Poly]) -> Value:
    return reshape(x, (*x.shape[:-3], *heads, *x.shape[-2:]))


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("matmul", "mm", "bmm", "mv", "dot"), _matmul),
    **dict.fromkeys(("addmm", "baddbmm", "addmv"), _add_product),
    "linear": _linear,
    "scaled_dot_product_attention": _attention,
}
