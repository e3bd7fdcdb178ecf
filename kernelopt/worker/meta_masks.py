"""On meta tensors, a mask picks every element. That is the most work that it can ask for."""

import functools

import torch
import torch.fx.experimental._config


@functools.cache
def let_masks_pick_all() -> None:
    torch.fx.experimental._config.meta_nonzero_assume_all_nonzero = True
    torch.library.impl("aten::masked_select", "Meta", _masked_select)


def _masked_select(x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    return x.new_empty(torch.broadcast_shapes(x.shape, mask.shape).numel())
