"""What an ATen operation costs."""

from typing import Any

import torch
from torch.utils.flop_counter import flop_registry

from kernelopt.records.operator import Call, CallKind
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
# torch runs these as their parts, and torch-npu as one kernel (op_plugin_functions.yaml in its op-plugin).
FUSED_BY_THE_VENDOR = {"scaled_dot_product_attention", "kl_div", "l1_loss", "isclose", "isfinite", "cdist"}
_LOOKUPS = {"embedding", "index_select", "index", "gather"}
_SCATTERED = {"flip", "gather", "scatter", "scatter_add", "sort", "topk"}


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
    name, read, written = op_name(func), tensors((args, kwargs)), tensors(result)
    if is_free(func) or not written:
        return None
    if name in ("copy_", "fill_", "zero_") or name.endswith("_like"):
        read = read[1:]
    counter = flop_registry.get(func.overloadpacket)
    flops = counter(*args, **kwargs, out_val=result) if counter else 0
    moved = sum(map(touched_bytes, {id(tensor): tensor for tensor in read}.values()))
    given = dict(zip((argument.name for argument in func._schema.arguments), args, strict=False)) | kwargs
    stored = sum(map(touched_bytes, written))
    if name in _LOOKUPS:
        moved = min(moved, stored + sum(map(touched_bytes, read[1:])))
    return Call(
        op=name,
        dtype=dtype_name(written[0].dtype),
        bytes=moved + stored,
        matrix_flops=int(flops),
        written=stored,
        elements=max(tensor.numel() for tensor in (written if name in _LOOKUPS else read + written)),
        kind="stream" if flops and name != "convolution" else _kind(name, given, read, written),
    )


def as_one(name: str, parts: list[Call], args: Any, kwargs: Any, result: Any) -> list[Call]:
    """The parts of a function in `FUSED_BY_THE_VENDOR`."""
    if not parts:
        return []
    stored, causal = sum(map(touched_bytes, tensors(result))), kwargs.get("is_causal") or args[5:6] == (True,)
    share = 2 if name == "scaled_dot_product_attention" and causal else 1
    return [
        Call(
            op=name,
            dtype=dtype_name(tensors(result)[0].dtype),
            bytes=stored + sum(map(touched_bytes, tensors((args, kwargs)))),
            matrix_flops=sum(part.matrix_flops for part in parts) // share,
            written=stored,
            elements=max(part.elements for part in parts) // share,
            kind="reduction" if tensors(result)[0].numel() == 1 else "stream",
        )
    ]


def _kind(
    name: str, given: dict[str, Any], read: list[torch.Tensor], written: list[torch.Tensor]
) -> CallKind:
    if name == "convolution" or "pool" in name:
        return "window"
    if not read:
        return "stream"
    dims = given.get("dims", given.get("dim", -1))
    along_last = not {-1, read[0].dim() - 1}.isdisjoint(dims if isinstance(dims, list | tuple) else [dims])
    if name in _SCATTERED and (along_last or name != "flip"):
        return "scattered"
    if name.startswith(("cum", "logcum")) and along_last:
        return "scan"
    if name.endswith(("max", "min")) and written[-1].dtype == torch.int64 != read[0].dtype:
        return "indices"
    return "reduction" if name not in _LOOKUPS and written[0].numel() < read[0].numel() else "stream"
