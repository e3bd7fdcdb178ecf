"""`apply`, `report` and `warm_up`, for whichever kernels they are given."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import torch

from .functions import Caller, Rewritten, called_functions
from .kernel import Kernel, weights_of
from .switch import Function, Known, Switch
from .tally import Tally
from .tracing import StandIn

_log = logging.getLogger("kernelopt")


def swap(model: torch.nn.Module, kernels: Sequence[Kernel]) -> int:
    """Gives the number of modules that now have a kernel."""
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"apply takes a torch.nn.Module, not {type(model).__name__}")
    swapper = _Swapper(kernels)
    # A part is swapped too, for the calls on which its whole falls back. The whole then watches it.
    return sum(swapper.swap(name, module) for name, module in reversed(list(model.named_modules())))


def adopt(module: torch.nn.Module, kernel: Kernel) -> Callable[..., Any]:
    """Swaps a module whose forward() another library has replaced with ours, and gives the new one."""
    vars(module).pop("forward", None)
    if not _Swapper([kernel]).swap("", module):
        warnings.warn(
            f"kernelopt: {type(module).__name__} does not compute the same as {kernel}", stacklevel=2
        )
    return module.forward


def report(model: torch.nn.Module) -> list[dict[str, Any]]:
    rows = []
    for name, function, switch, tally in _switches(model):
        row = tally.row() | {"compiled": switch.tally.compiled}
        rows.append({"module": name, "function": function, "kernel": switch.title, **row})
    return rows


def warm_up(model: torch.nn.Module, tokens: int | None = None, device: Any = None) -> None:
    for name, _, switch, _ in _switches(model):
        # A module with no weights is taken to run where the model's are.
        weights = (weight for owner in (model.get_submodule(name), model) for weight in owner.parameters())
        place = device or next((weight.device for weight in weights), None)
        for route in switch.routes:
            route.warm_up(tokens, place)


def _switches(model: torch.nn.Module) -> Iterator[tuple[str, str | None, Switch, Tally]]:
    for name, module in model.named_modules():
        forward = vars(module).get("forward")
        if isinstance(forward, Switch):
            yield name, None, forward, forward.tally
        elif isinstance(forward, Caller):
            for function, tally in forward.tallies.items():
                yield name, function, forward.rewritten.switches[function], tally


class _Swapper:
    def __init__(self, kernels: Sequence[Kernel]) -> None:
        self._kernels = list(kernels)
        self._known: Known = {}
        self._said: set[tuple[str, str]] = set()
        self._rewritten: dict[type, Rewritten | None] = {}

    def swap(self, name: str, module: torch.nn.Module) -> bool:
        if not isinstance(vars(module).get("forward"), StandIn | None):
            return False
        vars(module).pop("forward", None)
        forward: Any = self._switch(name, module)
        if forward:
            _log.info("%s takes %s", name or "the model", forward.title)
        elif rewritten := self._with_functions_swapped(type(module)):
            forward = Caller(module, rewritten, name, self._said)
            _log.info("%s takes a kernel for %s", name or "the model", ", ".join(rewritten.switches))
        if forward:
            module.forward = forward
        return bool(forward)

    def _switch(self, name: str, module: torch.nn.Module) -> Switch | None:
        weights = weights_of(module)
        fitting = [
            kernel for kernel in list(self._kernels) if kernel.may_fit(weights) and self._loads(kernel)
        ]
        switch = Switch(module, fitting, Tally(name, self._said), self._known) if fitting else None
        return switch if switch and switch.routes else None

    def _with_functions_swapped(self, kind: type[torch.nn.Module]) -> Rewritten | None:
        if kind not in self._rewritten:
            tried = {
                name: self._switch(name, Function(function)) for name, function in called_functions(kind)
            }
            self._rewritten[kind] = None
            if switches := {name: switch for name, switch in tried.items() if switch}:
                with suppress(LookupError):
                    self._rewritten[kind] = Rewritten(kind, switches)
        return self._rewritten[kind]

    def _loads(self, kernel: Kernel) -> bool:
        if kernel.trouble:
            warnings.warn(f"kernelopt leaves out {kernel}: {kernel.trouble}", stacklevel=2)
            self._kernels.remove(kernel)
        return not kernel.trouble
