"""What the definitions share: options that they lack, and results that have no meaning."""

from typing import Any

import torch

Tensor = torch.Tensor


class Undefined(NotImplementedError):
    """Its text is the option that a definition lacks."""


def refuse(**options: Any) -> None:
    """Each has to be None, zero, false or empty."""
    for name, value in options.items():
        if isinstance(value, Tensor) or value:
            raise Undefined(name)


def meaningless(shape: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Zeros, for a result that the real operator leaves unwritten."""
    result = torch.zeros(shape, dtype=dtype, device=device)
    vars(result)["is_meaningless"] = True
    return result


def is_meaningless(result: Tensor) -> bool:
    return "is_meaningless" in vars(result)


def plus(x: Tensor, addend: Tensor | None) -> Tensor:
    return x if addend is None else x + addend


def times(x: Tensor, factor: Tensor | None) -> Tensor:
    return x if factor is None else x * factor
