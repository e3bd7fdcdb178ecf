"""Swaps a function that a module's forward() calls, such as a rotary embedding, in that module alone."""

import copy
import dis
import inspect
import itertools
import types
import weakref
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from .switch import Switch
from .tally import Tally
from .tracing import StandIn

_NUMBERS = itertools.count()


def called_functions(kind: type[torch.nn.Module]) -> Iterator[tuple[str, Any]]:
    """The user's functions that its forward() knows as globals. Hugging Face makes modules of some."""
    forward = inspect.unwrap(kind.forward)
    if not isinstance(forward, types.FunctionType):
        return
    uses = [
        (step.argval, step.opname) for step in dis.get_instructions(forward) if step.opcode in dis.hasname
    ]
    for name in dict.fromkeys(name for name, _ in uses):
        function = forward.__globals__.get(name)
        only_global = all(opname == "LOAD_GLOBAL" for other, opname in uses if other == name)
        is_torchs = str(getattr(function, "__module__", "")).partition(".")[0] == "torch"
        if only_global and isinstance(function, types.FunctionType | torch.nn.Module) and not is_torchs:
            yield name, function


class Rewritten:
    """A class's forward() with switches in place of some functions. All its modules share it."""

    def __init__(self, kind: type[torch.nn.Module], switches: dict[str, Switch]) -> None:
        inner = inspect.unwrap(kind.forward)
        self.switches, self.namespace = switches, inner.__globals__
        self.functions = {name: self.namespace[name] for name in switches}
        # Under other names, so that the file's other users keep the original.
        names = {name: f"_{name}_{id(self):x}_{next(_NUMBERS)}" for name in switches}
        for name, alias in names.items():
            self.namespace[alias] = switches[name]
            weakref.finalize(self, self.namespace.pop, alias, None)
        code = inner.__code__.replace(
            co_names=tuple(names.get(name, name) for name in inner.__code__.co_names)
        )
        self.forward = _rewrapped(kind.forward, _like(inner, code, inner.__closure__))


class Caller(StandIn):
    """One module's forward(). It has a tally of its own for each function."""

    def __init__(self, module: torch.nn.Module, rewritten: Rewritten, name: str, said: set[Any]) -> None:
        self._module, self.rewritten = module, rewritten
        self.tallies = {
            function: Tally(f"{function} in {name or 'the model'}", said) for function in rewritten.switches
        }
        self.__signature__ = inspect.signature(partial(type(module).forward, module))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        rewritten = self.rewritten
        if not torch.compiler.is_compiling():
            for name, tally in self.tallies.items():
                if rewritten.namespace[name] is not rewritten.functions[name]:
                    tally.fell_back(rewritten.switches[name].title, "the function has been replaced")
                    return type(self._module).forward(self._module, *args, **kwargs)
                rewritten.switches[name].tally = tally
        return rewritten.forward(self._module, *args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Caller":
        return Caller(copy.deepcopy(self._module, memo), self.rewritten, "a copy", set())

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (type(self._module).forward, self._module)


def _rewrapped(outer: Any, innermost: Any) -> Any:
    """A copy of each decorator's function, around the new one. Raises LookupError if one cannot be copied."""
    if not hasattr(outer, "__wrapped__"):
        return innermost
    cells = getattr(outer, "__closure__", None) or ()
    holds = [cell.cell_contents is outer.__wrapped__ for cell in cells]
    if not any(holds):
        raise LookupError(outer)
    inner = types.CellType(_rewrapped(outer.__wrapped__, innermost))
    return _like(
        outer, outer.__code__, tuple(inner if held else cell for cell, held in zip(cells, holds, strict=True))
    )


def _like(function: Any, code: types.CodeType, closure: Any) -> Any:
    made = types.FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    made.__kwdefaults__ = function.__kwdefaults__
    return made
