"""Turns a device's assertions into errors. One that fails there ends every later call in the process."""

import re
from contextlib import suppress
from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode

from kernelopt.worker.calls import op_name
from kernelopt.worker.trees import map_tensors, tensors

_ASSERTING = re.compile(
    r"index|gather|scatter|embedding|^take|^put|nll_loss|margin_loss|binary_cross_entropy$|ctc_loss"
    r"|multinomial|bernoulli|bincount|repeat_interleave|unpool|assert"
)


class CheckedOnHost(TorchDispatchMode):
    """An operation that asserts something of its values runs on the CPU first, where it raises instead."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if _ASSERTING.search(op_name(func)) and not all(tensor.is_cpu for tensor in tensors(args)):
            copies, named = map_tensors(lambda tensor: tensor.to("cpu", copy=True), (args, kwargs))
            with suppress(NotImplementedError):
                func(*copies, **named)
        return func(*args, **kwargs)
