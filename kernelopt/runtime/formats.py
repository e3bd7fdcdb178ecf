"""Keeps tensors in an NPU's private layouts away from kernels. An exported kernel has a copy of this file."""

import sys
from typing import Any

import torch

# NCHW, NHWC, ND and NCDHW. A tensor in any other, such as NZ or 5HD, says that it is contiguous all the same.
BASE_FORMATS, ND = (0, 1, 2, 30), 2


def is_private(value: Any) -> bool:
    on_npu = isinstance(value, torch.Tensor) and value.device.type == "npu"
    return on_npu and sys.modules["torch_npu"].get_npu_format(value) not in BASE_FORMATS


def in_base_format(value: Any) -> Any:
    return sys.modules["torch_npu"].npu_format_cast(value.detach(), ND) if is_private(value) else value


class PlainConvolutions(torch.overrides.TorchFunctionMode):
    """Some releases of torch-npu give the result of a convolution in a private layout."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        return in_base_format(result) if "conv" in getattr(func, "__name__", "") else result
