"""Activations, gated or plain, and the filter of a sampler."""

from typing import Any

import torch
from torch.nn import functional

from .options import Tensor, meaningless, plus, refuse, times
from .quantisation import by_row, groups_of, to_integers


def npu_silu(input: Tensor) -> Tensor:
    return functional.silu(input)


def npu_gelu(input: Tensor, *, approximate: str = "none") -> Tensor:
    return functional.gelu(input, approximate=approximate)


def npu_fast_gelu(input: Tensor) -> Tensor:
    return (input.float() * torch.sigmoid(1.702 * input.float())).to(input.dtype)


def npu_swiglu(input: Tensor, dim: int = -1) -> Tensor:
    gate, up = input.float().chunk(2, dim)
    return (functional.silu(gate) * up).to(input.dtype)


def npu_gelu_mul(input: Tensor, *, approximate: str = "none") -> Tensor:
    gate, up = input.float().chunk(2, -1)
    return (functional.gelu(gate, approximate=approximate) * up).to(input.dtype)


def npu_clipped_swiglu(
    x: Tensor,
    *,
    dim: int = -1,
    alpha: float = 1.702,
    limit: float = 7.0,
    bias: float = 1.0,
    interleaved: bool = True,
    **others: Any,
) -> Tensor:
    refuse(dim=interleaved and dim not in (-1, x.dim() - 1), **others)
    gate, up = (x[..., ::2], x[..., 1::2]) if interleaved else x.chunk(2, dim)
    gate, up = gate.float().clamp(max=limit), up.float().clamp(-limit, limit)
    return (gate * torch.sigmoid(alpha * gate) * (up + bias)).to(x.dtype)


def npu_swiglu_quant(
    x: Tensor,
    *,
    smooth_scales: Tensor | None = None,
    offsets: Tensor | None = None,
    group_index: Tensor | None = None,
    activate_left: bool = False,
    quant_mode: int = 0,
    group_list_type: int = 0,
    dst_type: Any = None,
) -> tuple[Tensor, ...]:
    """Its scale is the factor that was applied, where the other operators give the inverse."""
    refuse(dst_type=dst_type not in (None, torch.int8))

    def of_each_row(table: Tensor | None) -> Tensor | None:
        if table is None or group_index is None:
            return table
        ends = group_index.cumsum(0) if group_list_type else group_index
        return table.reshape(table.shape[0], -1)[groups_of(x, ends)]

    left, right = x.float().chunk(2, -1)
    gate, up = (left, right) if activate_left else (right, left)
    hidden = times(functional.silu(gate) * up, of_each_row(smooth_scales))
    if not quant_mode:
        whole = to_integers(plus(hidden, of_each_row(offsets)))
        return whole, meaningless(x.shape[:-1], torch.float32, x.device)
    whole, scale = by_row(hidden)
    return whole, 1 / scale


def npu_dequant_swiglu_quant(
    x: Tensor,
    *,
    weight_scale: Tensor | None = None,
    activation_scale: Tensor | None = None,
    bias: Tensor | None = None,
    quant_scale: Tensor | None = None,
    group_index: Tensor | None = None,
    activate_left: bool = False,
    quant_mode: int = 0,
    **others: Any,
) -> tuple[Tensor, ...]:
    """Rows past the last group are computed as that group's. The real operator leaves them unwritten."""
    refuse(quant_mode=quant_mode != 1, **others)
    if group_index is not None:
        groups = groups_of(x, group_index.cumsum(0))
        weight_scale, quant_scale = (
            None if each is None else each[groups] for each in (weight_scale, quant_scale)
        )
    early = bias is not None and not bias.is_floating_point()
    wide = times(plus(x, bias if early else None).float(), weight_scale)
    wide = times(wide, None if activation_scale is None else activation_scale.reshape(-1, 1))
    left, right = plus(wide, None if early else bias).chunk(2, -1)
    gate, up = (left, right) if activate_left else (right, left)
    return by_row(times(functional.silu(gate) * up, quant_scale))


def npu_top_k_top_p(logits: Tensor, p: Tensor | None = None, k: Tensor | None = None) -> Tensor:
    rising, order = logits.float().sort(dim=-1, stable=True)
    size = logits.shape[-1]
    if k is not None:
        least = rising.gather(-1, (size - k.long()).unsqueeze(-1))
        rising = rising.masked_fill(rising < least, -torch.inf)
    if p is not None:
        unlikely = rising.softmax(-1).cumsum(-1) <= 1 - p.float().unsqueeze(-1)
        rising = rising.masked_fill(
            unlikely & (torch.arange(size, device=logits.device) < size - 1), -torch.inf
        )
    return logits.scatter(-1, order, rising.to(logits.dtype))
