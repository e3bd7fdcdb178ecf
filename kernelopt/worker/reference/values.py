"""Lets an operator that reads values, such as lengths, run on meta tensors.

Its small integer arguments are real, so loops and shapes that follow them are true. Other values are ones.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from kernelopt.worker.calls import op_name
from kernelopt.worker.devices import on_device
from kernelopt.worker.reference.operator_file import OperatorFile
from kernelopt.worker.reference.resizing import Resizer
from kernelopt.worker.reference.samples import remade
from kernelopt.worker.trees import map_tensors, tensors

Note = Callable[[Any, Any, Any], None]

_MOST_ELEMENTS = 1 << 20
# Their shapes follow their values, so they do not run on meta tensors.
_COUNTING = ("bincount", "repeat_interleave", "_unique2", "unique_dim", "unique_consecutive")
# They take real indices beside a meta tensor, and a real mask gives the true shape.
_INDEXING = ("index", "index_put", "index_put_")


class OnesForValues(TorchDispatchMode):
    """Stands in for the values of meta tensors where they are asked for. `note` sees the other operations."""

    def __init__(self, note: Note | None = None, most_bytes: float = math.inf, stand_in: int = 1) -> None:
        """It raises MemoryError rather than make a tensor of over `most_bytes`."""
        super().__init__()
        self._note, self._most_bytes, self._stand_in = note, most_bytes, stand_in
        self.asked = False
        self.largest_bytes = 0

    def _ones(self, tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_meta:
            return tensor
        if tensor.nbytes > self._most_bytes:
            raise MemoryError(f"it reads {tensor.nbytes} bytes on the host")
        self.asked, self.largest_bytes = True, max(self.largest_bytes, tensor.nbytes)
        return torch.full_like(tensor, self._stand_in, device="cpu")

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = op_name(func), kwargs or {}
        to_host = name == "_to_copy" and str(kwargs.get("device")) == "cpu"
        if (to_host or name == "_local_scalar_dense") and args[0].is_meta:
            return func(self._ones(args[0]), **kwargs)
        if name == "_grouped_mm" and not args[1].shape[0]:
            raise ValueError("with no groups, torch leaves its result unwritten")
        if self._note:
            self._note(func, args, kwargs)
        given = tensors((args, kwargs))
        if name in _COUNTING and any(tensor.is_meta for tensor in given) and not kwargs.get("output_size"):
            args, kwargs = map_tensors(self._ones, (args, kwargs))
            return func(*args, **kwargs)
        mixed = any(tensor.is_meta for tensor in given) and any(t.is_cpu and t.dim() for t in given)
        if not mixed or (name in _INDEXING and args[0].is_meta and (name == "index" or args[2].is_meta)):
            return func(*args, **kwargs)
        blanks, named = map_tensors(lambda tensor: tensor.to("meta"), (args, kwargs))
        result = func(*blanks, **named)
        return args[0] if result is blanks[0] else result


class _Lists(TorchFunctionMode):
    """`tolist` copies to the host where no dispatch mode sees it."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0].cpu().tolist() if func is torch.Tensor.tolist else func(*args, **(kwargs or {}))


@contextmanager
def on_meta(mode: OnesForValues | None = None) -> Iterator[None]:
    """For a call of the reference with no values and no gradients."""
    with torch.no_grad(), on_device(torch.device("meta")), mode or OnesForValues(), _Lists():
        yield


def filled_in(
    file: OperatorFile, blanks: list[Any], inputs: list[Any], most: int = _MOST_ELEMENTS
) -> list[Any]:
    """`inputs` are the `blanks` at any sizes. Their small integer tensors are made as the file makes them."""
    pairs = [
        (tuple(real.shape), tuple(now.shape))
        for real, now in zip(tensors(blanks), tensors(inputs), strict=True)
    ]
    each = iter(zip(tensors(blanks), pairs, strict=True))

    def real(tensor: torch.Tensor) -> torch.Tensor:
        blank, pair = next(each)
        if tensor.is_floating_point() or tensor.is_complex() or tensor.numel() > most:
            return tensor
        with on_device(cpu := torch.device("cpu")):
            return remade(
                file.recipes, blank, pair[1], Resizer([pair, *pairs], False, False), "given", cpu, 0
            )

    filled = list(map_tensors(real, inputs))
    with OnesForValues():
        file.make_valid(filled)
    return filled
