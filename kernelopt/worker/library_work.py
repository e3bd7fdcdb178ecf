"""Sorts an operation by how Ascend's library goes about it, and counts what that way costs.

The kernels that cann-bench lists for each of its cases show the way, such as the changes of layout
around a convolution.
"""

import math
from typing import Any

import torch

from kernelopt.records.library import Kind, Work

# A cube block has 16 channels, and a transfer is fastest in whole blocks of 32 bytes.
_CHANNELS, _BLOCK_BYTES = 16, 32
_OUTPUTS_AT_ONCE = 256
_BY_NAME: dict[Kind, str] = {
    "lookup": "embedding index_select index",
    "indexed_write": "index_put index_copy index_add",
    "gather": "gather",
    "scatter": "scatter scatter_add scatter_reduce",
    "loss": "nll_loss_forward nll_loss2d_forward",
    "batch_norm": "native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training",
}
_KINDS = {name: kind for kind, names in _BY_NAME.items() for name in names.split()}


def work_of(
    name: str, given: dict[str, Any], read: list[torch.Tensor], written: list[torch.Tensor], multiplies: bool
) -> Work:
    name, result = name.removesuffix("_"), written[0]
    if not read or not read[0].numel() or not result.numel():
        return Work()
    first = read[0]
    if name == "convolution":
        return _convolution(given, result)
    if multiplies:
        rows = [
            each.stride(-2) * each.stride(-1) * each.element_size()
            for each in (*read, result)
            if each.dim() > 1
        ]
        return Work("ragged_product" if any(row % _BLOCK_BYTES for row in rows) else "product")
    if "pool" in name or name.startswith("upsample"):
        kind: Kind = "resize" if name.startswith("upsample") else "volume_pool" if "3d" in name else "pool"
        return Work(kind, padded_bytes=_padded_bytes(first) + _padded_bytes(result))
    if name == "native_group_norm":
        return Work("group_norm", rows=given["N"] * given["C"], shares=given["N"] * given["group"])
    if name == "native_layer_norm":
        return _along_rows("norm", first.numel() // math.prod(given["normalized_shape"]))
    if name == "gather" and first.dtype != torch.int64 and given["dim"] % first.dim() < first.dim() - 1:
        return Work("column_gather")
    if name in _KINDS:
        slow = _KINDS[name] in ("gather", "scatter") and first.dtype == torch.int64
        return Work(
            "host" if slow else _KINDS[name], rows=given["target"].numel() if "target" in given else 0
        )
    if first.dim() and (work := _along_a_dimension(name, given, first, written)):
        return work
    return _pointwise(read, result)


def fused_work(name: str, read: list[torch.Tensor], result: torch.Tensor) -> Work:
    """Of a function that the vendor runs as one kernel."""
    if "attention" in name:
        return Work("attention")
    if "matmul" in name:
        return Work("fused_product")
    if result.numel() == 1:
        return Work("reduction")
    first = read[0]
    return _along_rows("norm", math.prod(first.shape[:-1])) if name.startswith("npu_") else Work()


def _along_a_dimension(
    name: str, given: dict[str, Any], tensor: torch.Tensor, written: list[torch.Tensor]
) -> Work | None:
    named = given.get("dims", given.get("dim", -1 if name in ("sort", "topk") else None))
    dims = [named] if isinstance(named, int) else named or range(tensor.dim())
    if name in ("cat", "stack") or not all(isinstance(dim, int) for dim in dims):
        return None
    axes = sorted(dim % tensor.dim() for dim in dims)
    length = math.prod(tensor.shape[axis] for axis in axes)
    rows, outer = tensor.numel() // length, math.prod(tensor.shape[: axes[0]])
    is_last = math.prod(tensor.shape[axes[-1] + 1 :]) == 1
    if name in ("sort", "topk"):
        return Work("sort", rows=rows) if tensor.is_floating_point() else Work("host")
    if name in ("cummin", "cummax", "cumprod", "logcumsumexp"):
        return Work("serial", rows=length, shares=1)
    if name == "cumsum" and is_last:
        return Work("scan", shares=rows)
    if name == "flip" and is_last:
        return Work("flip")
    if name.endswith("softmax"):
        return _along_rows("softmax", rows) if is_last else Work("column_softmax")
    if name.endswith(("max", "min")) and written[-1].dtype == torch.int64 and written[0].numel() == rows:
        if tensor.dtype == torch.int64:
            return Work("host") if name.startswith("arg") or len(written) > 1 else Work("reduction")
        by_columns = not is_last and tensor.element_size() > 2
        return (
            Work("column_index", shares=outer) if by_columns else Work("index", rows=rows if is_last else 0)
        )
    return Work("reduction") if written[0].numel() < tensor.numel() else None


def _along_rows(kind: Kind, rows: int) -> Work:
    return Work(kind, rows=rows, shares=rows)


def _pointwise(read: list[torch.Tensor], result: torch.Tensor) -> Work:
    if result.dtype in (torch.int64, torch.float64) and all(each.dtype == result.dtype for each in read):
        return Work("wide")
    whole = [each for each in read if each.numel() == result.numel() > 1]
    if any(each.shape[-1] > 1 and each.stride(-1) > 1 for each in whole):
        return Work("transpose")
    repeated = any(1 < each.numel() < result.numel() for each in read)
    return Work("broadcast" if repeated or not all(each.is_contiguous() for each in whole) else "stream")


def _convolution(given: dict[str, Any], result: torch.Tensor) -> Work:
    image, weight, groups = given["input"], given["weight"], given["groups"]
    inputs, outputs = (_padded(each.shape[1] // groups) for each in (image, result))
    # Groups with few channels share a block. A transposed convolution runs every tap at every output.
    blocks = -(-groups // max(_CHANNELS // max(image.shape[1] // groups, result.shape[1] // groups), 1))
    taps = result.numel() // result.shape[1] * math.prod(weight.shape[2:]) * blocks
    kind: Kind = (
        "transposed_convolution"
        if given["transposed"]
        else "grouped_convolution"
        if groups > 1
        else "convolution"
    )
    return Work(
        kind,
        padded_bytes=_padded_bytes(image) + _padded_bytes(result) + weight.numel() * weight.element_size(),
        padded_flops=2 * taps * inputs * outputs,
        fed_bytes=taps * inputs * image.element_size() * -(-outputs // _OUTPUTS_AT_ONCE),
        volume=image.dim() == 5,
    )


def _padded(channels: int) -> int:
    return -(-channels // _CHANNELS) * _CHANNELS


def _padded_bytes(image: torch.Tensor) -> int:
    channels = image.shape[1] if image.dim() > 2 else _CHANNELS
    return image.numel() * image.element_size() * _padded(channels) // channels
