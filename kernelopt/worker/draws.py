"""The random weights of a layer that `forward` builds. Both sides draw them from one seed."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from kernelopt.worker.calls import op_name

DRAWS = ("uniform_", "normal_")


def draws_weights(func: Any, args: Any) -> bool:
    return op_name(func) in DRAWS and isinstance(args[0], torch.nn.Parameter)


def drawn_on_host(func: Any, args: Any, kwargs: Any) -> torch.Tensor:
    """A device would give other numbers, and only one side may have built the layer there."""
    values: torch.Tensor = func(torch.empty_like(args[0], device="cpu"), *args[1:], **kwargs)
    return values


class _Replay(TorchDispatchMode):
    def __init__(self, drawn: list[torch.Tensor]) -> None:
        super().__init__()
        self._drawn, self._count = drawn, 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not draws_weights(func, args):
            return func(*args, **(kwargs or {}))
        if self._count == len(self._drawn):
            self._drawn.append(drawn_on_host(func, args, kwargs or {}))
        self._count += 1
        return args[0].copy_(self._drawn[self._count - 1])


@contextmanager
def same_draws(model: torch.nn.Module, seed: int) -> Iterator[None]:
    """Each call of the model, or of a copy, gets the first call's weights, even in another dtype."""
    drawn: list[torch.Tensor] = []
    call = ExitStack()

    def begin(*_: object) -> None:
        torch.default_generator.manual_seed(seed)
        call.enter_context(_Replay(drawn))

    with (
        model.register_forward_pre_hook(begin),
        model.register_forward_hook(lambda *_: call.close(), always_call=True),
    ):
        yield
