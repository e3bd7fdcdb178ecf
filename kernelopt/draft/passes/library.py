"""Leaves matmul, convolution and attention to the vendor's library, by way of torch."""

from kernelopt.draft.ir.composite import Attention, Conv, Matmul
from kernelopt.draft.ir.graph import TensorGraph
from kernelopt.draft.ir.poly import ONE, product
from kernelopt.draft.ir.tensor import (
    Constant,
    Extern,
    HostCode,
    Reindex,
    Reshape,
    Value,
    copied_by,
    operands_of,
)
from kernelopt.draft.ir.views import hints, listed, packed, permuted, reshape
from kernelopt.draft.passes.matmul import product_name, with_bias
from kernelopt.draft.passes.rewrite import rewrite
from kernelopt.draft.policy import PassContext


def choose_library(graph: TensorGraph, context: PassContext) -> list[str]:
    """Calls the library for matmul, convolution and attention, if the style says so."""
    style = context.style
    if style.matmuls != "library" and not style.with_library:
        return []
    products = [value for value in graph.values() if signature(value)]
    chosen = {
        each for each in products if style.matmuls == "library" or signature(each) in style.with_library
    }
    return [
        *rewrite(graph, context, Matmul, _library_matmul, only=chosen),
        *rewrite(graph, context, Conv, _library_with_channels_last, _library_convolution, only=chosen),
        *rewrite(graph, context, Attention, _library_attention, only=chosen),
    ]


def signature(value: Value) -> str:
    """The same for products that one choice should serve. Empty for any other value."""
    if not isinstance(value, Matmul | Conv | Attention) or (
        isinstance(value, Attention) and value.for_training
    ):
        return ""
    shapes = (" x ".join(map(str, hints(operand.shape))) for operand in operands_of(value)[:2])
    return f"{type(value).__name__.lower()} of {' and '.join(shapes)}"


def _library_matmul(matmul: Matmul, context: PassContext) -> Value | None:
    if not matmul.is_float:
        # torch has none on a GPU for most shapes.
        return None
    code = ("torch.matmul(", matmul.left, ", ", matmul.right, ").contiguous()")
    return with_bias(Extern(product_name(matmul), matmul.right.dtype, matmul.shape, code), matmul)


def _library_with_channels_last(conv: Conv, context: PassContext) -> Value | None:
    """That is how cuDNN feeds tensor cores. Given another layout, it makes copies that nothing fuses with."""
    x, rank = conv.input, len(conv.shape)
    tensor_cores = x.dtype != "float32" or context.precision != "ieee"
    has_channels = x.shape[1].hint > conv.groups.hint
    if not (context.policy.packs_operands and tensor_cores and has_channels and rank > 3):
        return None
    order = [0, *range(2, rank), 1]
    x = permuted(packed(permuted(x, order)), list(map(order.index, range(rank))))
    flat = (conv.shape[0], product(conv.shape[2:]), conv.shape[1])
    result = Extern("conv", conv.dtype, flat, (*_torch_conv(conv, x), ".flatten(2).mT.contiguous()"))
    return with_bias(reshape(permuted(result, [0, 2, 1]), conv.shape), conv)


def _library_convolution(conv: Conv, context: PassContext) -> Value:
    code = (*_torch_conv(conv, conv.input), ".contiguous()")
    return with_bias(Extern("conv", conv.dtype, conv.shape, code), conv)


def _torch_conv(conv: Conv, x: Value) -> HostCode:
    function = "conv_transpose" if conv.transposed else "conv"
    code: HostCode = (f"torch.{function}{len(conv.shape) - 2}d(", x, ", ", conv.weight)
    defaults = {"stride": 1, "padding": 0, "dilation": 1} | ({"output_padding": 0} if conv.transposed else {})
    for name, default in defaults.items():
        if set(setting := getattr(conv, name)) != {default}:
            code += (f", {name}={setting}",)
    return (*code, ")") if conv.groups == ONE else (*code, ", groups=", conv.groups, ")")


def _library_attention(attention: Attention, context: PassContext) -> Value:
    code: HostCode = (attention.query, ", ", attention.key, ", ", attention.value)
    if attention.mask:
        code += (", attn_mask=", attention.mask)
    if attention.scale is not None:
        code += (", scale=", attention.scale)
    flags = "".join(f", {name}=True" for name in ("is_causal", "enable_gqa") if getattr(attention, name))
    code = ("torch.nn.functional.scaled_dot_product_attention(", *code, f"{flags}).contiguous()")
    return Extern("attended", attention.dtype, attention.shape, code)


def fold_host_views(graph: TensorGraph, context: PassContext) -> list[str]:
    """Lets torch take the views that a call on the host needs, so that no kernel copies them."""
    folded = []
    for value in graph.values():
        if isinstance(value, Extern):
            before, value.code = value.code, tuple(part for piece in value.code for part in _on_host(piece))
            if value.code != before:
                folded.append(f"{value.name}: views on the host")
    return folded


def _on_host(piece: str | Value | Constant) -> HostCode:
    if isinstance(piece, Reindex) and piece.method:
        return (*_on_host(piece.operand), *piece.method)
    if isinstance(piece, Reshape):
        return (*_on_host(piece.operand), ".reshape(", *listed(piece.shape), ")")
    if isinstance(piece, Value) and (source := copied_by(piece)) and source.dtype == piece.dtype:
        return _on_host(source)
    return (piece,)
