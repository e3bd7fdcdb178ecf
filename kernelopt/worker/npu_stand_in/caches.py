"""Writes to a KV cache, fused with what comes before them."""

from typing import Any

import torch

from .norms import npu_rms_norm
from .options import Tensor, meaningless, refuse
from .quantisation import npu_quantize
from .rotary import npu_interleave_rope

# The real operator takes no other sizes.
_LATENT_AND_KEY = [512, 64]


def npu_kv_rmsnorm_rope_cache(
    kv: Tensor,
    gamma: Tensor,
    cos: Tensor,
    sin: Tensor,
    index: Tensor,
    k_cache: Tensor,
    ckv_cache: Tensor,
    *,
    epsilon: float = 1e-5,
    cache_mode: str = "Norm",
    is_output_kv: bool = False,
    **others: Any,
) -> tuple[Tensor, ...]:
    refuse(cache_mode=cache_mode not in ("Norm", "PA", "PA_BNSD"), **others)
    latent, key = kv.split(_LATENT_AND_KEY, -1)
    latent, key = npu_rms_norm(latent, gamma, epsilon)[0], npu_interleave_rope(key, cos, sin)
    for cache, new in ((k_cache, key), (ckv_cache, latent)):
        if cache_mode == "Norm":
            cache[torch.arange(kv.shape[0], device=kv.device).unsqueeze(1), 0, index] = new.squeeze(1)
        else:
            cache.view(-1, cache.shape[-1])[index] = new.flatten(0, 2)
    if cache_mode == "Norm" or not is_output_kv:
        key, latent = (meaningless(each.shape, kv.dtype, kv.device) for each in (key, latent))
    return k_cache, ckv_cache, key, latent


def npu_quant_scatter_(
    input: Tensor,
    indices: Tensor,
    updates: Tensor,
    quant_scales: Tensor,
    quant_zero_points: Tensor | None = None,
    axis: int = -2,
    quant_axis: int = -1,
    reduce: str = "update",
    **others: Any,
) -> Tensor:
    """Row `b` of the updates goes to row `b` of the cache, from `indices[b]` on along the axis."""
    last = quant_axis in (-1, input.dim() - 1)
    refuse(indices=indices.dim() != 1, quant_axis=not last, reduce=reduce != "update", **others)
    whole = npu_quantize(updates, quant_scales, quant_zero_points, torch.int8, -1)
    rows, steps = (torch.arange(updates.shape[dim], device=input.device) for dim in (0, axis))
    input.movedim(axis, 1)[rows.unsqueeze(1), indices.unsqueeze(1) + steps] = whole.movedim(axis, 1)
    return input


def npu_quant_scatter(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return npu_quant_scatter_(input.clone(), *args, **kwargs)
