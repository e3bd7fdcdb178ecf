"""Records how a file makes its inputs, on meta tensors, so that any one of them can be made again alone.

That keeps what meta tensors lose: the bounds of labels, and the structure of masks and symmetric matrices.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from kernelopt.worker.trees import map_leaves, map_tensors, memory_of, tensors

_MOST_BYTES_FOR_A_VALUE = 1 << 30


@dataclass(frozen=True)
class RecordedCall:
    func: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: list[torch.Tensor]
    """What it made, or changed in place."""

    @property
    def name(self) -> str:
        return getattr(self.func, "__name__", "")


Perform = Callable[[int, RecordedCall, tuple[Any, ...], dict[str, Any]], Any]


class Recipes(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._steps: list[RecordedCall] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = {key: value for key, value in (kwargs or {}).items() if key != "generator"}
        if func is torch.Tensor.cpu and args[0].is_meta:
            return args[0]
        if func is torch.Tensor.to and args[0].is_meta:
            args = tuple("meta" if str(arg) == "cpu" else arg for arg in args)
        if str(kwargs.get("device")) == "cpu" and all(tensor.is_meta for tensor in tensors(args)):
            kwargs["device"] = "meta"
        try:
            result = func(*args, **kwargs)
        except (NotImplementedError, RuntimeError, TypeError):
            unknown = [tensor for tensor in tensors((args, kwargs)) if tensor.is_meta]
            if not unknown or sum(tensor.nbytes for tensor in unknown) > _MOST_BYTES_FOR_A_VALUE:
                raise
            # It needs values, as .item() does. They are made for real, and then stay as they are.
            with torch.device("cpu"):
                made = iter(self.replay(unknown, "cpu", _seeded))
                args, kwargs = map_tensors(lambda arg: next(made) if arg.is_meta else arg, (args, kwargs))
                return func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        results = tensors(args[0] if name == "__setitem__" else result)
        if any(tensor.is_meta for tensor in results):
            self._steps.append(RecordedCall(func, args, kwargs, results))
        return result

    def steps_for(self, wanted: list[torch.Tensor]) -> list[tuple[int, RecordedCall]]:
        """Those that make or change the wanted tensors' memory, and so on back."""
        needed = {memory_of(tensor) for tensor in wanted}
        steps = []
        for index, step in reversed(list(enumerate(self._steps))):
            if any(memory_of(tensor) in needed for tensor in step.results):
                steps.append((index, step))
                needed |= {memory_of(tensor) for tensor in tensors((step.args, step.kwargs))}
        return steps[::-1]

    def replay(
        self, wanted: list[torch.Tensor], device: torch.device | str, perform: Perform
    ) -> list[torch.Tensor]:
        made: dict[int, torch.Tensor] = {}

        def real(value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                # A tensor that we did not see being made came from a file or from NumPy.
                return made[id(value)] if value.is_meta else value.to(device)
            return device if isinstance(value, str | torch.device) and str(value) == "meta" else value

        for index, step in self.steps_for(wanted):
            args, kwargs = map_leaves(real, (step.args, step.kwargs))
            result = perform(index, step, args, kwargs)
            results = tensors(args[0] if step.name == "__setitem__" else result)
            made |= {id(blank): tensor for blank, tensor in zip(step.results, results, strict=False)}
        return [made[id(tensor)] if tensor.is_meta else tensor for tensor in wanted]


def values_on_demand(device: torch.device) -> AbstractContextManager[object]:
    """For a constructor that reads what it has computed, as with `torch.linspace(...).tolist()`."""
    return Recipes() if device.type == "meta" else nullcontext()


def _seeded(index: int, step: RecordedCall, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    # Every worker has to arrive at the same values, because sizes may depend on them.
    torch.manual_seed(index)
    return step.func(*args, **kwargs)
