"""What eager runs for each operation of a graph, and what kind of operation that makes it."""

import enum
from typing import Any

import torch
from torch.fx import Node, map_arg
from torch.utils._pytree import tree_map

from kernelopt.records.operator import Call
from kernelopt.runtime.aten import (
    arguments,
    is_random,
    is_view,
    memory,
    needs_gradient,
    op_of,
    operands,
    reads_values,
    tensors_of,
    value,
    viewed,
    written,
)
from kernelopt.worker.backward import Recorded
from kernelopt.worker.calling import joined
from kernelopt.worker.reference.recording import CallRecorder
from kernelopt.worker.trees import by_path, dtype_name, tensors


class Kind(enum.Enum):
    POINTWISE = enum.auto()
    LIGHT = enum.auto()
    """A reduction, a norm, a window, a lookup or a copy."""
    PRODUCT = enum.auto()
    """A matmul, a convolution or attention."""


_PRODUCTS = """linear matmul mm bmm addmm baddbmm einsum _grouped_mm scaled_dot_product_attention convolution
conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d"""
_POINTWISE = """to relu6 hardtanh hardswish hardsigmoid leaky_relu elu selu celu prelu gelu silu mish
softplus log_sigmoid square rsub where masked_fill clip true_divide floor_divide __and__ __or__ clone"""
_LIGHT = """sum mean amax amin max min var std var_mean argmax argmin logsumexp linalg_vector_norm norm cumsum
softmax log_softmax layer_norm rms_norm group_norm batch_norm instance_norm cat concat stack flip pad
constant_pad_nd repeat tril triu embedding index_select gather index topk sort glu
max_pool1d max_pool2d max_pool3d avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d
adaptive_avg_pool3d upsample_nearest2d upsample_bilinear2d"""
_KINDS = {
    op: kind
    for kind, ops in ((Kind.PRODUCT, _PRODUCTS), (Kind.POINTWISE, _POINTWISE), (Kind.LIGHT, _LIGHT))
    for op in ops.split()
}
GRAPH_BREAK = "the host waits for its values, which is a graph break"
RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
_COUNTING = ("nonzero", "argwhere", "masked_select", "unique", "bincount")
_DTYPES = {"float32", "float16", "bfloat16", "bool", "int8", "uint8", "int16", "int32", "int64"}
# With more, each length of the list would be a region of its own, as in a DenseNet.
_MOST_JOINED = 4


def kind_of(node: Node) -> Kind | str:
    """Or else why it is in no region."""
    op, held = op_of(node), [each for part in (node, *operands(node)) for each in tensors_of(part)]
    if reads_values(node) or _has_a_shape_by_values(node):
        return GRAPH_BREAK
    if op in ("to", "type_as") and node.target is not torch.ops.aten.to.dtype:
        return "it copies a tensor, as to another device"
    if not op:
        return "it is not one of torch's operations"
    if op in RECURRENT:
        return "the library runs a whole recurrent layer in one call"
    if is_random(node):
        return "it draws random numbers"
    if written(node) and op != "batch_norm":
        return "it changes a tensor in place"
    if not operands(node) or op.endswith("_like") or op.startswith("new_"):
        return "it only makes a tensor"
    if unknown := {dtype_name(each.dtype) for each in held} - _DTYPES:
        return f"kernels do not take {min(unknown)}"
    if not all(each.numel() for each in held):
        return "a tensor is empty"
    if len(operands(node)) > _MOST_JOINED and op in ("cat", "concat", "stack"):
        return f"it joins more than {_MOST_JOINED} tensors"
    if op == "batch_norm" and not arguments(node)["training"]:
        return Kind.POINTWISE
    is_pointwise = torch.Tag.pointwise in node.target.tags  # type: ignore[union-attr]
    return _KINDS.get(op) or (Kind.POINTWISE if is_pointwise else "the draft does not cover it")


def _has_a_shape_by_values(node: Node) -> bool:
    if op_of(node) == "index":
        return any(value(each).dtype in (torch.bool, torch.uint8) for each in operands(node)[1:])
    return op_of(node).strip("_").startswith(_COUNTING) or node.target is torch.ops.aten.where.default


class Costs:
    """Layers repeat, so each operation is worked out once for its shapes and strides."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[Call, ...]] = {}

    def of(self, node: Node) -> tuple[Call, ...]:
        if not isinstance(node.target, torch._ops.OpOverload) or reads_values(node):
            return ()
        if is_view(node) and memory([node]) <= memory([viewed(node)]):
            return ()
        args, kwargs = map_arg((node.args, node.kwargs), _example if needs_gradient(node) else value)
        if (key := f"{node.target}{tree_map(_layout, (args, kwargs))}") not in self._known:
            self._known[key] = _replayed(node.target, args, kwargs)
        return self._known[key]


def _example(node: Node) -> Any:
    return value(node).detach().requires_grad_() if needs_gradient(node) else value(node)


def _layout(argument: Any) -> Any:
    if not torch.is_tensor(argument):
        return argument
    return f"{argument.dtype}{argument.shape}{argument.stride()}{argument.requires_grad}"


def _on_meta(argument: Any) -> Any:
    if torch.is_tensor(argument):
        blank = torch.empty_strided(argument.shape, argument.stride(), dtype=argument.dtype, device="meta")
        return blank.requires_grad_(argument.requires_grad)
    return torch.device("meta") if isinstance(argument, torch.device) else argument


def _replayed(op: Any, args: Any, kwargs: Any) -> tuple[Call, ...]:
    recorder = CallRecorder()
    try:
        with torch.inference_mode(False):
            args, kwargs = tree_map(_on_meta, (args, kwargs))
            with recorder.recording():
                given = joined(args, kwargs)
                wanted = [
                    path
                    for path, each in by_path({"input": given}).items()
                    if getattr(each, "requires_grad", False)
                ]
                forward = Recorded(torch.nn.Module(), given, wanted, op.overloadpacket)
                forward.gradients(forward.cotangents(lambda like: like.new_empty(like.shape)))
    except (RuntimeError, TypeError, ValueError, IndexError):
        # It does not run on meta tensors, so all that is known is what it reads.
        read = tensors((args, kwargs))
        dtype = dtype_name(read[0].dtype) if read else "float32"
        return (Call(op.overloadpacket.__name__, dtype, sum(each.nbytes for each in read), 0),)
    return tuple(recorder.calls)
