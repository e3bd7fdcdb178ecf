"""Routing for a mixture of experts: the choice of experts, and the way there and back."""

from typing import Any

import torch

from .options import Tensor, meaningless, plus, refuse, times
from .quantisation import by_row


def _best(scores: Tensor, count: int) -> Tensor:
    """Their places. Of equal scores the first wins, which `topk` does not promise."""
    if scores.is_meta:
        # In a graph, this says what work there is to do.
        return scores.topk(count).indices
    return scores.argsort(dim=-1, descending=True, stable=True)[..., :count]


def _inverse(order: Tensor) -> Tensor:
    places = torch.arange(order.shape[0], dtype=torch.int32, device=order.device)
    return torch.zeros_like(places).scatter(0, order.long(), places)


def _ends(ranked: Tensor, experts: int) -> Tensor:
    return torch.searchsorted(
        ranked, torch.arange(experts, dtype=ranked.dtype, device=ranked.device), right=True
    )


def npu_moe_gating_top_k_softmax(x: Tensor, finished: Tensor | None = None, k: int = 1) -> tuple[Tensor, ...]:
    scores = x.float().softmax(-1)
    experts, rows = _best(scores, k), x.shape[:-1].numel()
    weights = scores.gather(-1, experts).to(x.dtype)
    if finished is not None:
        experts = experts.masked_fill(finished.unsqueeze(-1), x.shape[-1])
    places = torch.arange(rows, device=x.device).unsqueeze(1) + rows * torch.arange(k, device=x.device)
    return weights, experts.int(), places.int().view(experts.shape)


def npu_moe_gating_top_k(
    x: Tensor,
    k: int,
    *,
    bias: Tensor | None = None,
    k_group: int = 1,
    group_count: int = 1,
    group_select_mode: int = 0,
    norm_type: int = 0,
    out_flag: bool = False,
    routed_scaling_factor: float = 1.0,
    eps: float = 1e-20,
    **others: Any,
) -> tuple[Tensor, ...]:
    refuse(norm_type=norm_type not in (0, 1), **others)
    scores = x.float().sigmoid() if norm_type else x.float().softmax(-1)
    ranked_by = plus(scores, bias)
    if group_count > 1:
        grouped = ranked_by.unflatten(-1, (group_count, -1))
        merits = grouped.topk(2).values.sum(-1) if group_select_mode else grouped.amax(-1)
        chosen = _best(merits, k_group).unsqueeze(1) == torch.arange(group_count, device=x.device).unsqueeze(
            1
        )
        ranked_by = torch.where(chosen.any(-1, keepdim=True), grouped, -torch.inf).flatten(1)
    experts = _best(ranked_by, k)
    weights = scores.gather(-1, experts)
    if norm_type:
        weights = weights / (weights.sum(-1, keepdim=True) + eps)
    kept = scores if out_flag else meaningless(x.shape, torch.float32, x.device)
    return (weights * routed_scaling_factor).to(x.dtype), experts.int(), kept


def npu_moe_init_routing(
    x: Tensor, row_idx: Tensor, expert_idx: Tensor, active_num: int
) -> tuple[Tensor, ...]:
    ranked, order = expert_idx.flatten().sort(stable=True)
    sources = row_idx.flatten()[order]
    rows = x[sources % x.shape[0]]
    return (
        rows if active_num >= x.shape[0] else rows[: active_num * expert_idx.shape[1]],
        _inverse(sources),
        ranked,
    )


def npu_moe_init_routing_v2(
    x: Tensor,
    expert_idx: Tensor,
    *,
    scale: Tensor | None = None,
    active_num: int = -1,
    expert_capacity: int = -1,
    expert_num: int = -1,
    expert_tokens_num_type: int = 0,
    expert_tokens_num_flag: bool = False,
    quant_mode: int = -1,
    active_expert_range: list[int] | None = None,
    row_idx_type: int = 0,
    **others: Any,
) -> tuple[Tensor, ...]:
    refuse(
        active_num=active_num > 0 and active_num < expert_idx.numel(),
        active_expert_range=list(active_expert_range or ()) not in ([], [0, expert_num]),
        expert_tokens_num_type=expert_tokens_num_type not in (0, 1),
        quant_mode=quant_mode not in (-1, 1),
        **others,
    )
    ranked, order = expert_idx.flatten().sort(stable=True)
    sources = order // expert_idx.shape[1]
    if quant_mode == 1:
        smooth = scale if scale is None or scale.shape[0] == 1 else scale[ranked]
        rows, scales = by_row(times(x[sources].float(), smooth))
    else:
        rows = x[sources]
        scales = meaningless(order.shape, torch.float32, x.device) if scale is None else scale[sources]
    if not expert_tokens_num_flag:
        counts = meaningless((), torch.int64, x.device)
    elif expert_tokens_num_type:
        counts = _ends(ranked, expert_num) - _ends(ranked + 1, expert_num)
    else:
        counts = _ends(ranked, expert_num)
    return rows, order.int() if row_idx_type else _inverse(order), counts, scales


def npu_moe_compute_expert_tokens(sorted_expert_for_source_row: Tensor, num_expert: int) -> Tensor:
    return _ends(sorted_expert_for_source_row, num_expert).to(sorted_expert_for_source_row.dtype)


def npu_moe_finalize_routing(
    expanded_permuted_rows: Tensor,
    skip1: Tensor | None,
    skip2: Tensor | None,
    bias: Tensor | None,
    scales: Tensor | None,
    expanded_src_to_dst_row: Tensor,
    export_for_source_row: Tensor | None,
    drop_pad_mode: int = 0,
    **others: Any,
) -> Tensor:
    refuse(drop_pad_mode=drop_pad_mode not in (0, 2), **others)
    chosen, places = 1 if scales is None else scales.shape[1], expanded_src_to_dst_row
    rows = expanded_permuted_rows[
        places.view(-1, chosen) if drop_pad_mode else places.view(chosen, -1).T
    ].float()
    rows = plus(rows, None if bias is None else bias[export_for_source_row])
    total = times(rows, None if scales is None else scales.unsqueeze(-1)).sum(1)
    return plus(plus(total, skip1), skip2).to(expanded_permuted_rows.dtype)


def npu_moe_token_permute(
    tokens: Tensor, indices: Tensor, num_out_tokens: int | None = None, padded_mode: bool = False
) -> tuple[Tensor, ...]:
    refuse(padded_mode=padded_mode)
    order = indices.flatten().argsort(stable=True)
    kept = order[:num_out_tokens] if num_out_tokens else order
    return tokens[kept // indices.shape[1] if indices.dim() > 1 else kept], _inverse(order)


def npu_moe_token_unpermute(
    permuted_tokens: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None = None,
    padded_mode: bool = False,
    restore_shape: Any = None,
) -> Tensor:
    refuse(padded_mode=padded_mode)
    if probs is None:
        return permuted_tokens[sorted_indices]
    return npu_moe_finalize_routing(permuted_tokens, None, None, None, probs, sorted_indices, None, 2)
