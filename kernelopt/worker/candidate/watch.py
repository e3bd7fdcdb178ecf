"""Watches what a candidate asks of torch while it runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from kernelopt.errors import Fault
from kernelopt.records.operator import Call
from kernelopt.worker.calls import ALLOCATIONS, cost_of, is_free, op_name
from kernelopt.worker.trees import tensors

_MOVES = {"_to_copy", "copy_", "clone", "fill_", "zero_"}
_CONSTANTS = {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full"}
_LIBRARY = {"mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "dot", "convolution", "_int_mm", "_scaled_mm"}
_ATTENTION = "scaled_dot_product_attention"


class Watch(TorchDispatchMode):
    """Refuses arithmetic on anything that depends on the inputs, and poisons fresh memory.

    Work on weights alone is packing, which is allowed.
    """

    def __init__(self, inputs: Any, weights: Any, strict: bool) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.violation = ""
        self.read_values = False
        self._strict = strict
        self._paused = False
        self._in_library = False
        self._weights = {_identity(tensor) for tensor in tensors(weights)}
        # Holding the storages keeps their identities from being reused.
        self._live: dict[int, torch.UntypedStorage] = {}
        self._taint(inputs)

    @contextmanager
    def launch(self, arguments: Any) -> Iterator[None]:
        """Triton's own use of torch is not the candidate's."""
        self._taint(arguments)
        before, self._paused = self._paused, True
        try:
            yield
        finally:
            self._paused = before

    @contextmanager
    def attention(self) -> Iterator[None]:
        """torch may run attention as its parts, softmax included."""
        if self._strict:
            self._refuse(f"--strict allows no library call, and it calls {_ATTENTION}")
        self._in_library = True
        try:
            yield
        finally:
            self._in_library = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, op_name(func)
        if self._paused:
            return func(*args, **kwargs)
        if name == "_local_scalar_dense" and args[0].is_meta:
            self.read_values = True
            return torch.ones((), dtype=args[0].dtype, device="cpu").item()
        live = name not in _CONSTANTS and any(_identity(t) in self._live for t in tensors((args, kwargs)))
        if live and not (is_free(func) or name in _MOVES or self._in_library):
            if name not in _LIBRARY:
                self._refuse(
                    f"torch computes `{name}` for it. Apart from matmul, convolution and attention, "
                    "all arithmetic belongs in the candidate's kernels"
                )
            if self._strict:
                self._refuse(f"--strict allows no library call, and it calls `{name}`")
        result = func(*args, **kwargs)
        if name in ALLOCATIONS:
            poison(result)
        elif live:
            self._taint(result)
        if call := cost_of(func, args, kwargs, result):
            self.calls.append(call)
        return result

    def _refuse(self, message: str) -> None:
        # Remembered, because the candidate may catch the exception.
        self.violation = self.violation or message
        raise Fault(message)

    def _taint(self, tree: Any) -> None:
        for tensor in tensors(tree):
            if _identity(tensor) not in self._weights:
                self._live[_identity(tensor)] = tensor.untyped_storage()


def poison(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_meta:
        return tensor
    return tensor.fill_(float("nan") if tensor.is_floating_point() or tensor.is_complex() else 0x5B)


def _identity(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)
