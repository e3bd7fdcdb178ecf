"""Sorts an operation by how Ascend's library goes about it, and counts what that way costs.

The kernels that cann-bench lists for each of its cases show the way, such as the changes of layout
around a convolution. So does the host code of CANN's ops-nn and ops-math.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from kernelopt.records.library import Kind, Work, is_ragged

# A cube block has 16 channels.
_CHANNELS = 16
# The tile of the result that a cube core holds.
_ROWS_AT_ONCE, _OUTPUTS_AT_ONCE = 128, 256
# In float32, a row of this length and its result fill UB.
_LONGEST_ROW = 24576
_BY_NAME: dict[Kind, str] = {
    "lookup": "embedding index_select index",
    "indexed_write": "index_put index_copy index_add",
    "gather": "gather",
    "clamp": "clamp clamp_min clamp_max hardtanh",
    "scatter": "scatter scatter_add scatter_reduce",
    "loss": "nll_loss_forward nll_loss2d_forward",
    "batch_norm": "native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training",
}
_KINDS = {name: kind for kind, names in _BY_NAME.items() for name in names.split()}


def work_of(
    name: str, given: dict[str, Any], read: list[torch.Tensor], written: list[torch.Tensor], flops: int
) -> Work:
    name, result = name.removesuffix("_"), written[0]
    if not read or not read[0].numel() or not result.numel():
        return Work()
    first = read[0]
    if name == "convolution":
        return _convolution(given, result)
    if flops:
        operands = [given[key] for key in ("self", "mat1", "batch1", "mat2", "batch2") if key in given]
        return _product("product", operands[-2:], result, flops)
    if "pool" in name or name.startswith("upsample"):
        kind: Kind = "resize" if name.startswith("upsample") else "volume_pool" if "3d" in name else "pool"
        return Work(kind, padded_bytes=_padded_bytes(first) + _padded_bytes(result))
    if name == "native_group_norm":
        groups = given["N"] * given["group"]
        return replace(_along_rows("group_norm", first, groups), rows=given["N"] * given["C"])
    if name == "native_layer_norm":
        rows = first.numel() // math.prod(given["normalized_shape"])
        return _along_rows("norm", first, rows, read[1:])
    if name == "logsumexp":
        # It finds the maximum, guards that against infinities, subtracts it, and adds it back.
        return Work("reduction", kernels=7, copies=4)
    if name == "gather" and first.dtype != torch.int64 and given["dim"] % first.dim() < first.dim() - 1:
        return Work("column_gather")
    if name in _KINDS:
        if first.dtype == torch.int64 and (_KINDS[name] == "scatter" or name == "index_add"):
            return Work("host")
        places = given.get("index" if _KINDS[name] == "indexed_write" else "target")
        return Work(_KINDS[name], rows=0 if places is None else places.numel())
    if first.dim() and (work := _along_a_dimension(name, given, first, written)):
        return work
    return _pointwise(read, result)


def fused_work(name: str, read: list[torch.Tensor], result: torch.Tensor, flops: int) -> Work:
    """Of a function that the vendor runs as one kernel."""
    if "attention" in name:
        return Work("attention")
    first = read[0]
    if "matmul" in name:
        weights = [each for each in read[1:] if each.shape[-2:-1] == first.shape[-1:]]
        return _product("fused_product", [first, *weights[:1]], result, flops)
    if name == "kl_div":
        # It first copies both operands, whether or not they need a broadcast.
        return Work("reduction" if result.numel() == 1 else "stream", kernels=3, copies=3)
    if result.numel() == 1:
        return Work("reduction")
    return _along_rows("norm", first, math.prod(first.shape[:-1])) if name.startswith("npu_") else Work()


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
        return _along_rows("softmax", tensor, rows) if is_last else Work("column_softmax")
    if name.endswith(("max", "min")) and written[-1].dtype == torch.int64 and written[0].numel() == rows:
        if tensor.dtype == torch.int64:
            return Work("wide_index" if name.startswith("arg") or len(written) > 1 else "reduction")
        by_columns = not is_last and tensor.element_size() > 2
        return (
            Work("column_index", shares=outer) if by_columns else Work("index", rows=rows if is_last else 0)
        )
    return Work("reduction") if written[0].numel() < tensor.numel() else None


def _along_rows(kind: Kind, tensor: torch.Tensor, rows: int, weights: Sequence[torch.Tensor] = ()) -> Work:
    if tensor.numel() <= rows * _LONGEST_ROW:
        return Work(kind, rows=rows, shares=rows)
    again = tensor.nbytes + (rows - 1) * sum(each.nbytes for each in weights)
    return Work(kind, rows=rows, shares=rows, reread_bytes=again)


def _product(kind: Kind, operands: list[torch.Tensor], result: torch.Tensor, flops: int) -> Work:
    if len(operands) < 2 or any(each.dim() < 2 or not each.numel() for each in operands):
        return Work(kind)
    left, right = operands
    # Each operand is loaded once for every tile along the other's side.
    sides = (right.shape[-1], _OUTPUTS_AT_ONCE), (left.shape[-2], _ROWS_AT_ONCE)
    fed = [
        flops // 2 // side * -(-side // tile) * each.element_size()
        for each, (side, tile) in zip(operands, sides, strict=True)
    ]
    if kind == "fused_product":
        ragged = sum(count for each, count in zip(operands, fed, strict=True) if _is_ragged(each))
        return Work(kind, fed_bytes=sum(fed), ragged_bytes=ragged)
    # The plain matmul first copies an operand into the cube's layout, if the cube loads it badly.
    copied = sum(each.nbytes for each in operands if _is_ragged(each))
    return Work(
        kind, copies=1 + 2 * copied / (left.nbytes + right.nbytes + result.nbytes), fed_bytes=sum(fed)
    )


def _is_ragged(matrix: torch.Tensor) -> bool:
    return is_ragged(max(matrix.stride()[-2:]), 8 * matrix.element_size())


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
