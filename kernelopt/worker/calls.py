"""What an ATen operation costs."""

from typing import Any

import torch
from torch.utils.flop_counter import flop_registry

from kernelopt.records.operator import Call
from kernelopt.worker.trees import dtype_name, tensors

ALLOCATIONS = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_FREE = ALLOCATIONS | {
    "_unsafe_view",
    "lift_fresh",
    "set_",
    "resize_",
    "_local_scalar_dense",
    "record_stream",
}


def op_name(func: Any) -> str:
    return str(func.overloadpacket.__name__)


def is_free(func: Any) -> bool:
    return bool(func.is_view) or op_name(func) in _FREE or torch.Tag.inplace_view in func.tags


def touched_bytes(tensor: torch.Tensor) -> int:
    """Broadcast dimensions cost nothing."""
    count = tensor.element_size()
    for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
        count *= size if stride else min(size, 1)
    return count


def cost_of(func: Any, args: Any, kwargs: Any, result: Any) -> Call | None:
    read, written = tensors((args, kwargs)), tensors(result)
    if is_free(func) or not written:
        return None
    if op_name(func) in ("copy_", "fill_", "zero_") or op_name(func).endswith("_like"):
        read = read[1:]
    counter = flop_registry.get(func.overloadpacket)
    flops = counter(*args, **kwargs, out_val=result) if counter else 0
    moved = sum(map(touched_bytes, {id(tensor): tensor for tensor in read}.values()))
    return Call(
        op_name(func), dtype_name(written[0].dtype), moved + sum(map(touched_bytes, written)), int(flops)
    )
