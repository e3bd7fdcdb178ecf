"""Matmul, linear layers, attention and convolution. Passes choose how each is done."""

from typing import Any

from kernelopt.draft.ir.build import pointwise
from kernelopt.draft.ir.composite import (
    Attention,
    AttentionBackward,
    Conv,
    GroupedMatmul,
    ResultOf,
    matmul_of,
)
from kernelopt.draft.ir.dtypes import WIDE
from kernelopt.draft.ir.ops import Op
from kernelopt.draft.ir.poly import ONE
from kernelopt.draft.ir.tensor import Value
from kernelopt.draft.ir.views import reshape, spatial_names, transposed
from kernelopt.draft.lower.call import AtenCall, Lowering, Results
from kernelopt.draft.lower.pooling import per_dimension


def _affine(call: AtenCall, left: Value, right: Value, bias: Value | None = None) -> Results:
    """`alpha * (left @ right) + bias`, where either side may be a vector."""
    dtype, alpha = call.result.dtype, call.args.get("alpha", 1)
    rows = reshape(left, (ONE, *left.shape)) if len(left.shape) == 1 else left
    columns = reshape(right, (*right.shape, ONE)) if len(right.shape) == 1 else right
    call.assume.equal(columns.shape[-2], rows.shape[-1])
    if bias and alpha == 1 and rows is left and columns is right:
        return [matmul_of("linear", dtype, left, right, bias)]
    matmul = matmul_of("product", WIDE if bias or alpha != 1 else dtype, rows, columns)
    # The dimension that a vector was given goes again.
    shape = matmul.shape
    height, width = shape[-2:-1] if rows is left else (), shape[-1:] if columns is right else ()
    result = reshape(matmul, (*shape[:-2], *height, *width))
    if alpha != 1:
        result = pointwise("scaled", Op.MUL, result, alpha, named=False)
    return [pointwise("linear", Op.ADD, result, bias, dtype=dtype, named=False) if bias else result]


def _tensors(call: AtenCall) -> list[Value]:
    return [argument for argument in call.args.values() if isinstance(argument, Value)]


def _linear(call: AtenCall) -> Results:
    x, weight, bias = (call.args[name] for name in ("input", "weight", "bias"))
    return _affine(call, x, transposed(weight) if len(weight.shape) > 1 else weight, bias)


def _addmm(call: AtenCall) -> Results:
    (bias, left, right), beta = _tensors(call), call.args["beta"]
    if beta != 1:
        bias = pointwise("scaled", Op.MUL, bias, beta, named=False)
    return _affine(call, left, right, None if beta == 0 else bias)


def _grouped(call: AtenCall) -> Results:
    left, right, ends = _tensors(call)
    call.assume.equal(right.shape[1], left.shape[1])
    call.assume.equal(ends.shape[0], right.shape[0])
    return [GroupedMatmul("product", call.result.dtype, (left.shape[0], right.shape[2]), left, right, ends)]


def _attention(call: AtenCall) -> Results:
    args = call.args
    query, key, value, mask = (args[name] for name in ("query", "key", "value", "attn_mask"))
    shape = (*query.shape[:-1], value.shape[-1])
    options = args["scale"], args["is_causal"], args.get("enable_gqa", False), call.assume.reserve()
    return [Attention("attended", query.dtype, shape, query, key, value, mask, *options)]


def _attention_for_training(call: AtenCall) -> Results:
    query, key, value = _tensors(call)
    shape, options = (*query.shape[:-1], value.shape[-1]), (call.args["scale"], call.args["is_causal"], True)
    whole = Attention(
        "attended", query.dtype, shape, query, key, value, None, *options, call.assume.reserve(), True
    )
    return [
        ResultOf("attended", query.dtype, shape, whole, 0),
        ResultOf("log_total", "float32", shape[:-1], whole, 1),
    ]


def _attention_backward(call: AtenCall) -> Results:
    given, options = tuple(_tensors(call)), (call.args["scale"], call.args["is_causal"])
    whole = AttentionBackward("gradients", given[0].dtype, given[0].shape, given, *options)
    return [ResultOf("gradient", each.dtype, each.shape, whole, at) for at, each in enumerate(given[:3])]


def _convolution(call: AtenCall) -> Results:
    args = call.args
    x, weight, rank = args["input"], args["weight"], len(args["weight"].shape) - 2
    names = "stride", "padding", "dilation", "output_padding"
    settings: dict[str, Any] = {name: tuple(args[name]) for name in names}
    each_dim = [per_dimension(setting, rank) for setting in settings.values()]
    groups, is_transposed = call.sizes.count(args["groups"]), args["transposed"]
    channels = (weight.shape[1] * groups, weight.shape[0])
    in_channels, out_channels = channels[::-1] if is_transposed else channels
    call.assume.equal(in_channels, x.shape[1])
    shape = [x.shape[0], out_channels]
    for name, size, taps, stride, pad, dilation, extra in zip(
        spatial_names(rank), x.shape[2:], weight.shape[2:], *each_dim, strict=True
    ):
        reach = (taps - 1) * dilation + 1
        if is_transposed:
            length = (size - 1) * stride - 2 * pad + reach + extra
        else:
            length = (size + 2 * pad - reach + stride) // stride
        shape.append(call.assume.dimension(length, f"out_{name}"))
    bias = args["bias"] and reshape(args["bias"], (out_channels, *(ONE,) * rank))
    dtype, later = call.result.dtype, call.assume.reserve()
    return [Conv("conv", dtype, tuple(shape), x, weight, bias, groups, is_transposed, later, **settings)]


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(
        ("matmul", "mm", "bmm", "mv", "dot", "_int_mm"), lambda call: _affine(call, *_tensors(call))
    ),
    **dict.fromkeys(("addmm", "baddbmm", "addmv"), _addmm),
    **dict.fromkeys(("_grouped_mm", "grouped_mm"), _grouped),
    "linear": _linear,
    "scaled_dot_product_attention": _attention,
    "attention": _attention_for_training,
    "attention_backward": _attention_backward,
    "convolution": _convolution,
}
