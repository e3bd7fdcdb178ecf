"""Norms. Each computes in float32, and rounds once."""

from typing import Any

import torch

from .options import Tensor, meaningless, plus, refuse, times
from .quantisation import by_row, to_integers


def _rms_normed(x: Tensor, gain: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    rstd = torch.rsqrt(x.square().mean(list(range(-gain.dim(), 0)), keepdim=True) + epsilon)
    return x * rstd * gain, rstd


def npu_rms_norm(input: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, ...]:
    normed, rstd = _rms_normed(input.float(), gamma, epsilon)
    return normed.to(input.dtype), rstd


def npu_gemma_rms_norm(input: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, ...]:
    return npu_rms_norm(input, gamma.float() + 1, epsilon)


def npu_add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, ...]:
    total = x1 + x2
    return *npu_rms_norm(total, gamma, epsilon), total


def npu_add_layer_norm(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    beta: Tensor,
    epsilon: float = 1e-5,
    additional_output: bool = False,
) -> tuple[Tensor, ...]:
    total = x1 + x2
    mean = total.float().mean(list(range(-gamma.dim(), 0)), keepdim=True)
    normed, rstd = _rms_normed(total.float() - mean, gamma, epsilon)
    kept = total if additional_output else meaningless(total.shape, total.dtype, total.device)
    return (normed + beta).to(total.dtype), mean, rstd, kept


def npu_group_norm_swish(
    input: Tensor, num_groups: int, weight: Tensor, bias: Tensor, eps: float = 1e-5, swish_scale: float = 1.0
) -> tuple[Tensor, ...]:
    variance, mean = torch.var_mean(input.float().reshape(input.shape[0], num_groups, -1), -1, correction=0)
    normed = torch.group_norm(input.float(), num_groups, weight.float(), bias.float(), eps)
    results = normed * torch.sigmoid(swish_scale * normed), mean, torch.rsqrt(variance + eps)
    return tuple(result.to(input.dtype) for result in results)


def npu_add_rms_norm_quant(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    scales1: Tensor,
    zero_points1: Tensor | None = None,
    beta: Tensor | None = None,
    scales2: Tensor | None = None,
    zero_points2: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-6,
    div_mode: bool = True,
    dst_type: Any = None,
) -> tuple[Tensor, ...]:
    refuse(axis=axis != -1, dst_type=dst_type not in (None, torch.int8))
    total = x1 + x2
    normed = plus(_rms_normed(total.float(), gamma, epsilon)[0], beta)

    def quantised(scales: Tensor | None, zero_points: Tensor | None) -> Tensor:
        if scales is None:
            return meaningless(total.shape, torch.int8, total.device)
        return to_integers(plus(normed / scales if div_mode else normed * scales, zero_points))

    return quantised(scales1, zero_points1), quantised(scales2, zero_points2), total


def npu_add_rms_norm_dynamic_quant(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    *,
    smooth_scale1: Tensor | None = None,
    smooth_scale2: Tensor | None = None,
    beta: Tensor | None = None,
    epsilon: float = 1e-6,
    output_mask: list[bool] | None = None,
    y_dtype: Any = None,
) -> tuple[Tensor, ...]:
    refuse(y_dtype=y_dtype not in (None, torch.int8))
    total = x1 + x2
    normed = plus(_rms_normed(total.float(), gamma, epsilon)[0], beta)
    wanted = output_mask or (True, smooth_scale1 is not None and smooth_scale2 is not None)
    (first, first_scale), (second, second_scale) = (
        by_row(times(normed, smooth))
        if is_wanted
        else (meaningless(0, torch.int8, total.device), meaningless(0, torch.float32, total.device))
        for smooth, is_wanted in zip((smooth_scale1, smooth_scale2), wanted, strict=True)
    )
    return first, second, total, first_scale, second_scale
