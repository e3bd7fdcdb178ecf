"""What an ATen operation costs."""

from typing import Any

import torch
from torch.utils.flop_counter import flop_registry

from kernelopt.records.operator import Call
from kernelopt.worker.library_work import fused_work, work_of
from kernelopt.worker.trees import dtype_name, meta_like, tensors

ALLOCATIONS = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
MOVES = {"_to_copy", "copy_", "clone", "fill_", "zero_", "cat", "stack", "repeat", "constant_pad_nd"}
MOVES |= {"npu_format_cast", "_npu_format_cast", "get_npu_format"}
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
LOOKUPS = {"embedding", "index_select", "index", "gather"}
_WRITES_IN_PLACE = {"index_put_", "index_copy_", "index_add_", "scatter_", "scatter_add_", "scatter_reduce_"}
_ATTENTION_BLOCK = 1024

Access = tuple[torch.Tensor, int]
"""A tensor, and how many of its bytes an operation touches."""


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


def accesses_of(func: Any, args: Any, kwargs: Any, result: Any) -> tuple[list[Access], list[Access]]:
    """What it reads, and what it writes."""
    name, read, written = op_name(func), tensors((args, kwargs)), tensors(result)
    if is_free(func) or not written:
        return [], []
    if name in ("copy_", "fill_", "zero_") or name.endswith("_like"):
        read = read[1:]
    reads = [(tensor, touched_bytes(tensor)) for tensor in {id(tensor): tensor for tensor in read}.values()]
    writes = [(tensor, touched_bytes(tensor)) for tensor in written]
    if name in LOOKUPS:
        reads[0] = read[0], min(reads[0][1], writes[0][1])
    elif name in _WRITES_IN_PLACE:
        given = _by_name(func, args, kwargs)
        count = _places(name, given) * written[0].element_size()
        combines = "add" in name or given.get("accumulate") or "reduce" in given
        reads[0], writes = (read[0], count if combines else 0), [(written[0], count)]
    return reads, writes


def _places(name: str, given: dict[str, Any]) -> int:
    """How many elements an indexed write goes to."""
    if name != "index_put_":
        return int(given.get("source", given["index"]).numel())
    indices = [index if index is None else index.to("meta") for index in given["indices"]]
    if any(index.dtype in (torch.bool, torch.uint8) for index in tensors(indices)):
        return int(given["self"].numel())
    return int(torch.ops.aten.index(meta_like(given["self"]), indices).numel())


def _by_name(func: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    names = (argument.name for argument in func._schema.arguments)
    return {**dict(zip(names, args, strict=False)), **kwargs}


def cost_of(func: Any, args: Any, kwargs: Any, result: Any) -> Call | None:
    name, (reads, writes) = op_name(func), accesses_of(func, args, kwargs, result)
    if not writes:
        return None
    read, written = [tensor for tensor, _ in reads], [tensor for tensor, _ in writes]
    moved, stored = sum(count for _, count in reads), sum(count for _, count in writes)
    counter = flop_registry.get(func.overloadpacket)
    flops = counter(*args, **kwargs, out_val=result) if counter else 0
    if name in ("_int_mm", "_grouped_mm", "grouped_mm") and not flops:
        flops = 2 * args[0].shape[-1] * result.numel()
    given, sparse = _by_name(func, args, kwargs), name in LOOKUPS or name in _WRITES_IN_PLACE
    elements = stored // written[0].element_size() if sparse else max(map(torch.numel, read + written))
    return Call(
        op=name,
        dtype=dtype_name(written[0].dtype),
        bytes=moved + stored,
        matrix_flops=int(flops),
        written=stored,
        elements=elements,
        work=work_of(name, given, read, written, int(flops)),
    )


def as_one(name: str, parts: list[Call], args: Any, kwargs: Any, result: Any) -> list[Call]:
    """The parts of a function in `FUSED_BY_THE_VENDOR`, or of one of torch_npu's operators."""
    if not parts:
        return []
    first = tensors(result)[0]
    stored = sum(map(touched_bytes, tensors(result)))
    causal = name == "scaled_dot_product_attention" and (kwargs.get("is_causal") or args[5:6] == (True,))
    share = 2 if causal else 1
    moved = stored + sum(map(touched_bytes, tensors((args, kwargs))))
    product = max(parts, key=lambda part: part.matrix_flops)
    # The parts of a matmul may spell out operands that the real one never makes.
    elements = first.numel() if "matmul" in name else max(part.elements for part in parts)
    if "attention" in name:
        # Its parts also spell out the keys that several heads share.
        elements = sum(part.elements for part in parts if part.op.endswith("softmax")) or elements
    if causal:
        # Only whole blocks of scores are skipped.
        elements = int(elements * min(0.5 + _ATTENTION_BLOCK / 2 / max(args[1].shape[-2], 1), 1))
    flops = sum(part.matrix_flops for part in parts) // share
    return [
        Call(
            op=name,
            dtype=product.dtype if "matmul" in name else dtype_name(first.dtype),
            bytes=min(moved, sum(part.bytes for part in parts)),
            matrix_flops=flops,
            written=stored,
            elements=elements,
            work=fused_work(name, tensors((args, kwargs)), first, flops),
        )
    ]
