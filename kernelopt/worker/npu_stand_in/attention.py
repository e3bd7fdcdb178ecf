"""Attention, for training and for serving. A mask is true where a key is hidden."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional

from .options import Tensor, refuse

_ANY_DISTANCE = 2**31 - 1
# The values of `sparse_mode` past 1. Their mask is a fixed triangle, which says nothing.
_CAUSAL_FROM_THE_START, _CAUSAL_FROM_THE_END, _BAND = 2, 3, 4
_LAYOUTS = ("BNSD", "BSND", "BSH", "SBH", "TND")

Lengths = Sequence[int] | Tensor | None


@dataclass(frozen=True)
class _Scoring:
    scale: float
    mask: Tensor | None
    mode: int = 0
    before: int = _ANY_DISTANCE
    after: int = _ANY_DISTANCE

    def attend(self, query: Tensor, key: Tensor, value: Tensor, request: int | None = None) -> Tensor:
        """On [batch, heads, tokens, head size], of all requests or of one."""
        queries, keys = query.shape[2], key.shape[2]
        options: dict[str, Any] = {"scale": self.scale, "enable_gqa": True}
        if self.mask is None:
            pass
        elif self.mode == _CAUSAL_FROM_THE_START or (self.mode == _CAUSAL_FROM_THE_END and queries == keys):
            options["is_causal"] = True
        elif self.mode in (_CAUSAL_FROM_THE_END, _BAND):
            positions = torch.arange(keys - queries, keys, device=query.device)
            ages = positions.unsqueeze(1) - torch.arange(keys, device=query.device)
            options["attn_mask"] = (
                (ages <= self.before) & (ages >= -self.after) if self.mode == _BAND else ages >= 0
            )
        else:
            # For one query, the rows of a matrix are the requests'.
            by_request = self.mask.dim() == 3 or (self.mask.dim() == 2 and queries == 1)
            mask = self.mask.view(self.mask.shape[0], 1, -1, self.mask.shape[-1]) if by_request else self.mask
            if request is not None and mask.dim() == 4 and len(mask) > 1:
                mask = mask[request : request + 1]
            options["attn_mask"] = mask[..., :queries, :keys] == 0
        return functional.scaled_dot_product_attention(query, key, value, **options)


def _by_head(x: Tensor, layout: str, heads: int) -> Tensor:
    if layout in ("BSH", "SBH"):
        x = (x if layout == "BSH" else x.transpose(0, 1)).unflatten(-1, (heads, -1))
    return x if layout == "BNSD" else (x.unsqueeze(0) if layout == "TND" else x).transpose(1, 2)


def _as_laid_out(x: Tensor, layout: str) -> Tensor:
    x = x if layout == "BNSD" else x.transpose(1, 2)
    if layout in ("BSH", "SBH"):
        x = (x if layout == "BSH" else x.transpose(0, 1)).flatten(2)
    return (x.squeeze(0) if layout == "TND" else x).contiguous()


def _listed(lengths: Lengths) -> list[int]:
    return lengths.tolist() if isinstance(lengths, Tensor) else list(lengths or ())


def _requests(x: Tensor, lengths: Lengths, packed: bool) -> list[Tensor]:
    """The tokens of each. Where all are packed into one row, the lengths are running totals."""
    if packed:
        return [x[:, :, start:end] for start, end in itertools.pairwise([0, *_listed(lengths)])]
    listed = _listed(lengths) or [x.shape[2]]
    return [x[at : at + 1, :, : listed[at if len(listed) > 1 else 0]] for at in range(len(x))]


def _pages(cache: Tensor, table: Tensor, lengths: Lengths, heads: int) -> list[Tensor]:
    """Each request's tokens, from [pages, page size, width] or [pages, heads, page size, head size]."""
    pages = _by_head(cache, "BSH", heads) if cache.dim() == 3 else cache
    return [
        pages[table[at, : -(-length // pages.shape[2])]].transpose(0, 1).flatten(1, 2)[None, :, :length]
        for at, length in enumerate(_listed(lengths))
    ]


def _attention(
    tensors: tuple[Tensor, Tensor, Tensor],
    layout: str,
    heads: tuple[int, int],
    scoring: _Scoring,
    lengths: tuple[Lengths, Lengths],
    table: Tensor | None = None,
) -> Tensor:
    refuse(input_layout=layout not in _LAYOUTS, sparse_mode=scoring.mode > _BAND)
    query, packed = _by_head(tensors[0], layout, heads[0]), layout == "TND"
    if table is not None:
        keys, values = (_pages(cache, table, lengths[1], heads[1]) for cache in tensors[1:])
    else:
        key, value = (_by_head(x, layout, heads[1]) for x in tensors[1:])
        if lengths[0] is None and lengths[1] is None:
            return _as_laid_out(scoring.attend(query, key, value), layout)
        keys, values = (_requests(x, lengths[1], packed) for x in (key, value))
    each = zip(_requests(query, lengths[0], packed), keys, values, strict=False)
    parts = [scoring.attend(*request, at) for at, request in enumerate(each)]
    parts = [torch.cat(parts, 2)] if packed else parts
    padded = [functional.pad(part, (0, 0, 0, query.shape[2] - part.shape[2])) for part in parts]
    return _as_laid_out(torch.cat(padded), layout)


def npu_fusion_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = _ANY_DISTANCE,
    next_tockens: int = _ANY_DISTANCE,
    inner_precise: int = 0,
    prefix: Any = None,
    actual_seq_qlen: Lengths = None,
    actual_seq_kvlen: Lengths = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    **others: Any,
) -> tuple[Any, ...]:
    """Of its seven results, those for the backward pass are None."""
    refuse(pse=pse, keep_prob=keep_prob != 1, prefix=prefix, **others)
    layout = input_layout.upper()
    key_heads = key.shape[-1] * head_num // query.shape[-1] if layout.endswith("H") else 0
    scoring = _Scoring(scale, atten_mask, sparse_mode, pre_tockens, next_tockens)
    lengths = (actual_seq_qlen, actual_seq_kvlen) if layout == "TND" else (None, None)
    return _attention((query, key, value), layout, (head_num, key_heads), scoring, lengths), *[None] * 6


def npu_fused_infer_attention_score(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    atten_mask: Tensor | None = None,
    actual_seq_lengths: Lengths = None,
    actual_seq_lengths_kv: Lengths = None,
    block_table: Tensor | None = None,
    num_heads: int = 1,
    scale: float = 1.0,
    pre_tokens: int = _ANY_DISTANCE,
    next_tokens: int = _ANY_DISTANCE,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
    inner_precise: int = 0,
    block_size: int = 0,
    **others: Any,
) -> tuple[Tensor, ...]:
    refuse(**others)
    heads, lengths = (
        (num_heads, num_key_value_heads or num_heads),
        (actual_seq_lengths, actual_seq_lengths_kv),
    )
    scoring = _Scoring(scale, atten_mask, sparse_mode, pre_tokens, next_tokens)
    result = _attention((query, key, value), input_layout, heads, scoring, lengths, block_table)
    return result, query.new_zeros(1, dtype=torch.float32)


def npu_prompt_flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    scale_value: float = 1.0,
    next_tokens: int = 0,
    **others: Any,
) -> Tensor:
    return npu_fused_infer_attention_score(
        query, key, value, scale=scale_value, next_tokens=next_tokens, **others
    )[0]


def npu_incre_flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    scale_value: float = 1.0,
    actual_seq_lengths: Lengths = None,
    **others: Any,
) -> Tensor:
    """Its lengths are those of the keys."""
    options = {"scale": scale_value, "actual_seq_lengths_kv": actual_seq_lengths}
    return npu_fused_infer_attention_score(query, key, value, **options, **others)[0]  # type: ignore[arg-type]
