"""Sends requests for any accelerator to another device."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_ACCELERATORS = ("cuda", "npu")


class Redirect(TorchFunctionMode):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if func is torch.Tensor.cuda:
            return args[0].to(self.device)
        if func is torch.Tensor.unflatten:
            # Under a mode, torch.compile breaks its graph at the method.
            func = torch.unflatten
        if func is torch.device and args and self._here(args[0]) is self.device:
            return self.device
        # The second reads the arguments of Module.to().
        if func is torch.Tensor.to or func is torch._C._nn._parse_to:
            args = tuple(map(self._here, args))
        if "device" in kwargs:
            kwargs["device"] = self._here(kwargs["device"])
        return func(*args, **kwargs)

    def _here(self, value: Any) -> Any:
        named = isinstance(value, str | torch.device) and str(value).split(":")[0] in _ACCELERATORS
        return self.device if named else value
