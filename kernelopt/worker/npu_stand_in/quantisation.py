"""To int8 and back."""

from typing import Any

import torch

from .options import Tensor, plus, refuse, times

_INTEGERS = {torch.qint8: torch.int8, torch.quint8: torch.uint8, torch.int8: torch.int8}


def to_integers(x: Tensor, dtype: torch.dtype = torch.int8) -> Tensor:
    return x.round().clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max).to(dtype)


def by_row(x: Tensor) -> tuple[Tensor, Tensor]:
    """int8, and the scale of each row. A row of zeros stays one."""
    scale = x.abs().amax(-1, keepdim=True) / 127
    return to_integers(x / torch.where(scale == 0, 1.0, scale)), scale.squeeze(-1)


def groups_of(x: Tensor, ends: Tensor) -> Tensor:
    """The group of each row. Those past the last end count as its."""
    rows = torch.arange(x.shape[:-1].numel(), device=x.device)
    return torch.searchsorted(ends.long(), rows, right=True).clamp(max=ends.shape[0] - 1).view(x.shape[:-1])


def _smoothed(x: Tensor, scales: Tensor | None, ends: Tensor | None) -> Tensor:
    return times(x.float(), scales if scales is None or ends is None else scales[groups_of(x, ends)])


def npu_dynamic_quant(
    input: Tensor,
    *,
    smooth_scales: Tensor | None = None,
    group_index: Tensor | None = None,
    dst_type: Any = None,
    quant_mode: str = "pertoken",
    **others: Any,
) -> tuple[Tensor, ...]:
    refuse(dst_type=dst_type not in (None, torch.int8), quant_mode=quant_mode != "pertoken", **others)
    return by_row(_smoothed(input, smooth_scales, group_index))


def npu_dynamic_quant_asymmetric(
    input: Tensor,
    *,
    smooth_scales: Tensor | None = None,
    group_index: Tensor | None = None,
    dst_type: Any = None,
    quant_mode: str = "pertoken",
    **others: Any,
) -> tuple[Tensor, ...]:
    refuse(dst_type=dst_type not in (None, torch.int8), quant_mode=quant_mode != "pertoken", **others)
    x = _smoothed(input, smooth_scales, group_index)
    most = x.amax(-1, keepdim=True)
    scale = (most - x.amin(-1, keepdim=True)) / 255
    offset = 127 - most / scale
    return to_integers(x / scale + offset), scale.squeeze(-1), offset.squeeze(-1)


def npu_quantize(
    input: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    dtype: Any,
    axis: int = 1,
    div_mode: bool = True,
) -> Tensor:
    refuse(dtype=dtype not in _INTEGERS)
    if not div_mode and axis != -2:
        axis = -1

    def along_axis(each: Tensor) -> Tensor:
        return each.view(-1, *[1] * (input.dim() - 1 - axis % input.dim())) if each.dim() == 1 else each

    scaled = input.float() / along_axis(scales) if div_mode else input.float() * along_axis(scales)
    return to_integers(scaled if zero_points is None else scaled + along_axis(zero_points), _INTEGERS[dtype])


def npu_anti_quant(
    x: Tensor, scale: Tensor, *, offset: Tensor | None = None, dst_dtype: Any = None, src_dtype: Any = None
) -> Tensor:
    refuse(src_dtype=src_dtype not in (None, torch.int8) or x.dtype != torch.int8)
    return (plus(x.float(), offset) * scale).to(dst_dtype or torch.float16)
