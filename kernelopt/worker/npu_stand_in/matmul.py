"""Quantised and grouped matmuls."""

import itertools
from typing import Any

import torch

from .options import Tensor, plus, refuse, times
from .quantisation import groups_of, to_integers


def _product(left: Tensor, right: Tensor) -> Tensor:
    if left.is_floating_point():
        return left @ right
    if left.is_cuda:
        # This is exact, and a GPU has torch's integer matmul for some shapes only.
        return (left.double() @ right.double()).int()
    if left.is_cpu and right.dim() == 2:
        return int_mm(left.reshape(-1, left.shape[-1]), right).view(*left.shape[:-1], -1)
    return left.int() @ right.int()


def int_mm(self: Tensor, mat2: Tensor) -> Tensor:
    """On a CPU, torch's own reads the wrong elements for some strides, as of a transposed column."""
    if self.is_cpu:
        self, mat2 = (each.clone(memory_format=torch.contiguous_format) for each in (self, mat2))
    return torch.ops.aten._int_mm(self, mat2)  # type: ignore[no-any-return]


def _scaled(
    total: Tensor, bias: Tensor | None, scale: Tensor | None, row_scale: Tensor | None, dtype: torch.dtype
) -> Tensor:
    """An integer bias is added before the scales, and a float one after them."""
    early = bias is not None and not bias.is_floating_point()
    total = plus(total, bias if early else None)
    if dtype == torch.int32:
        return total
    result = times(times(total.float(), scale), None if row_scale is None else row_scale.unsqueeze(-1))
    result = plus(result, None if early else bias)
    return result.to(dtype) if dtype.is_floating_point else to_integers(result)


def npu_quant_matmul(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor,
    *,
    pertoken_scale: Tensor | None = None,
    bias: Tensor | None = None,
    output_dtype: Any = None,
    **others: Any,
) -> Tensor:
    refuse(
        **{"int4 operands": x1.dtype != torch.int8, "an int64 scale": scale.dtype == torch.int64}, **others
    )
    return _scaled(_product(x1, x2), bias, scale, pertoken_scale, output_dtype or torch.int8)


def npu_weight_quant_batchmatmul(
    x: Tensor,
    weight: Tensor,
    antiquant_scale: Tensor,
    antiquant_offset: Tensor | None = None,
    quant_scale: Tensor | None = None,
    quant_offset: Tensor | None = None,
    bias: Tensor | None = None,
    antiquant_group_size: int = 0,
    inner_precise: int = 0,
    **others: Any,
) -> Tensor:
    refuse(**{"int4 weights": weight.dtype != torch.int8}, quant_scale=quant_scale, **others)

    def for_each_row(each: Tensor) -> Tensor:
        if not antiquant_group_size:
            return each
        return each[torch.arange(weight.shape[0], device=weight.device) // antiquant_group_size]

    shifted = plus(weight.to(x.dtype), None if antiquant_offset is None else for_each_row(antiquant_offset))
    return plus(x @ (shifted * for_each_row(antiquant_scale)), bias).to(x.dtype)


def npu_grouped_matmul(
    x: list[Tensor],
    weight: list[Tensor],
    *,
    bias: list[Tensor] | None = None,
    scale: list[Tensor] | None = None,
    per_token_scale: list[Tensor] | None = None,
    group_list: Tensor | list[int] | None = None,
    split_item: int = 0,
    group_type: int | None = None,
    group_list_type: int = 0,
    output_dtype: Any = None,
    tuning_config: Any = None,
    **others: Any,
) -> list[Tensor]:
    """Rows past the last group are computed as that group's. The real operator leaves them unwritten."""
    refuse(
        group_type=group_type not in (None, -1, 0), group_list_type=group_list_type not in (0, 1), **others
    )
    refuse(**{"quantised weights alone": x[0].dtype != weight[0].dtype})
    refuse(**{"an int64 scale": scale and scale[0].dtype == torch.int64})
    dtype, count = output_dtype or x[0].dtype, len(weight)
    if weight[0].dim() == 3:
        refuse(split_item=split_item < 2, **{"several inputs": len(x) > 1})
        ends = _ends(
            group_list if isinstance(group_list, Tensor) else x[0].new_tensor(group_list, dtype=torch.int64),
            group_list_type,
        )
        biases, scales = (each[0][groups_of(x[0], ends)] if each else None for each in (bias, scale))
        total = grouped_mm(x[0], weight[0], ends)
        return [_scaled(total, biases, scales, per_token_scale[0] if per_token_scale else None, dtype)]
    if len(x) < count:
        cuts = _ends(torch.as_tensor(group_list, device="cpu"), group_list_type).tolist()[:-1]
        x = list(x[0].tensor_split(cuts))
        per_token_scale = per_token_scale and list(per_token_scale[0].tensor_split(cuts))
    parts = []
    for at in range(count):
        added, by_column, by_row = (each[at] if each else None for each in (bias, scale, per_token_scale))
        parts.append(_scaled(_product(x[at], weight[at]), added, by_column, by_row, dtype))
    return parts if split_item < 2 else [torch.cat(parts)]


def _ends(group_list: Tensor, as_counts: int) -> Tensor:
    return group_list.cumsum(0) if as_counts else group_list


@torch.library.custom_op("npu_stand_in::grouped_mm", mutates_args=())
def grouped_mm(x: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
    """An operation of its own, so that a graph can hold it. The last group takes all that is left."""
    if (ends < 0).any():
        raise IndexError("a group cannot end before the first row")
    groups = x.tensor_split(ends[:-1].cummax(0).values.tolist())
    return torch.cat(list(itertools.starmap(_product, zip(groups, weights, strict=True))))


@grouped_mm.register_fake
def _(x: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
    torch._check(x.shape[1] == weights.shape[1] and ends.shape[0] == weights.shape[0] > 0)
    return x.new_empty(
        (x.shape[0], weights.shape[2]), dtype=x.dtype if x.is_floating_point() else torch.int32
    )
