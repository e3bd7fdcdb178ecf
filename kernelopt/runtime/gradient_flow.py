"""Code with the same results may have other gradients. This finds the calls that could make it so."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_CUTS = {"detach", "detach_", "data", "requires_grad", "requires_grad_", "register_hook"}


class GradientFlow(TorchFunctionMode):
    """For a call with gradients switched on. An `autograd.Function` switches them off for its forward."""

    is_plain = True
    """Autograd derives every operation as it stands."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        name = func.__self__.__name__ if name == "__get__" else name
        self.is_plain &= torch.is_grad_enabled() and name not in _CUTS
        return func(*args, **(kwargs or {}))
