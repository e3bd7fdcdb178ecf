"""Bounds checks on every load, store and atomic."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from triton.runtime import interpreter

from kernelopt.errors import Fault


class Bounds:
    def __init__(self) -> None:
        self._spans: list[tuple[str, int, int]] = []
        builder = interpreter.InterpreterBuilder
        # The positions of the pointers and the mask among each method's arguments.
        for method, verb, pointers, mask in (
            ("create_masked_load", "load", 0, 1),
            ("create_masked_store", "store", 0, 2),
            ("create_atomic_rmw", "atomic", 1, 3),
        ):
            setattr(builder, method, self._checked(getattr(builder, method), verb, pointers, mask))

    def allow(self, arguments: dict[str, torch.Tensor]) -> None:
        """A kernel may touch the storage of each of its tensors."""
        storages = {name: tensor.untyped_storage() for name, tensor in arguments.items()}
        self._spans = [
            (name, each.data_ptr(), each.data_ptr() + each.nbytes()) for name, each in storages.items()
        ]

    def _checked(self, access: Callable[..., Any], verb: str, pointers: int, mask: int) -> Callable[..., Any]:
        def checked(builder: Any, *args: Any, **kwargs: Any) -> Any:
            addresses = args[pointers].data
            on = np.broadcast_to(np.asarray(args[mask].data, dtype=bool), addresses.shape)
            width = max(args[pointers].get_element_ty().primitive_bitwidth // 8, 1)
            self._check(addresses[on].view(np.int64), width, verb)
            return access(builder, *args, **kwargs)

        return checked

    def _check(self, addresses: np.ndarray[Any, Any], width: int, verb: str) -> None:
        if not addresses.size:
            return
        low, high = int(addresses.min()), int(addresses.max()) + width
        if any(start <= low and high <= end for _, start, end in self._spans):
            return
        # Lanes may choose between tensors.
        inside = np.zeros(addresses.shape, dtype=bool)
        for _, start, end in self._spans:
            inside |= (addresses >= start) & (addresses + width <= end)
        if inside.all():
            return
        stray = int(addresses[~inside][0])
        anchor = int(addresses[inside][0]) if inside.any() else stray
        name, start, end = min(self._spans, key=lambda span: max(span[1] - anchor, anchor - span[2], 0))
        raise Fault(
            f"out-of-bounds {verb}: element {(stray - start) // width:,} of `{name}`, "
            f"which has {(end - start) // width:,}"
        )
