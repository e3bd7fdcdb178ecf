"""What a module's `forward` depends on besides its tensors: modes, attributes and floats."""

import math
import operator
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any
from unittest import mock

import torch

from kernelopt.errors import BadInput
from kernelopt.records.domain import Plain, literal
from kernelopt.runtime.call_forms import split
from kernelopt.worker.calling import invoke
from kernelopt.worker.reference.arguments import bound_arguments, with_value
from kernelopt.worker.reference.operator_file import OperatorFile
from kernelopt.worker.reference.scalars import attributes_read
from kernelopt.worker.reference.values import OnesForValues, on_meta
from kernelopt.worker.trees import map_tensors

# Past this many, the modes are not tried one by one.
_MOST_MODES = 32


def modes_of(file: OperatorFile, model: torch.nn.Module, inputs: list[Any]) -> tuple[dict[str, bool], bool]:
    """The modes in which the model does what the gate checks, and whether some mode has dropout."""

    def run(modes: dict[str, bool]) -> tuple[list[str] | None, int]:
        file.dropouts, seen = 0, []

        def note(func: Any, args: Any, kwargs: Any) -> None:
            seen.append(repr((func, map_tensors(lambda tensor: tensor.shape, (args, kwargs)))))

        with ExitStack() as stack, suppress(Exception):
            for name, mode in modes.items():
                stack.enter_context(mock.patch.object(model.get_submodule(name), "training", mode))
            with on_meta(OnesForValues(note)):
                invoke(model, inputs)
            return seen, file.dropouts
        return None, 0

    readers = [name for name, attribute in attributes_read(model, inputs) if attribute == "training"]
    operations, dropouts = run({})
    modes: dict[str, bool] = {}
    for name in readers:
        module = model.get_submodule(name)
        drops = file.rules.grad and type(module) is torch.nn.Dropout
        if "Dropout" in type(module).__name__ and type(module).__module__.startswith("torch") and not drops:
            if module.p:
                modes[name] = False
            continue
        flipped = run({name: not module.training}) if len(readers) <= _MOST_MODES else (None, dropouts)
        if flipped[0] != operations:
            modes[name] = module.training
        elif flipped[1] != dropouts:
            modes[name] = False
    if dropouts and run(modes)[1]:
        drops_in_eval = run(dict.fromkeys(readers, False))[1]
        hint = "Give it training=self.training" if drops_in_eval else "Pass --eval"
        raise BadInput(f"{file.path}: Model.forward() has dropout that is on, and no kernel drops. {hint}")
    return modes, bool(dropouts)


def attributes_of(model: torch.nn.Module, inputs: list[Any]) -> tuple[Plain, ...]:
    literals = {
        f"{name}.{attribute}".lstrip("."): literal(value)
        for (name, attribute), value in attributes_read(model, inputs).items()
        if attribute != "training"
    }
    return tuple(Plain(path, text) for path, text in literals.items() if text)


class _Watched(float):
    """Notes when Python decides something by it, or by a number that is worked out from it."""

    decided: Callable[[], None]


def _watched(value: float, decided: Callable[[], None]) -> _Watched:
    made = _Watched(value)
    made.decided = decided
    return made


def _watch(name: str, decides: bool) -> None:
    def method(self: _Watched, *others: Any) -> Any:
        result = getattr(float, name)(self, *others)
        if decides and result is not NotImplemented:
            self.decided()
        return _watched(result, self.decided) if type(result) is float else result

    setattr(_Watched, name, method)


for _name in ("lt", "le", "gt", "ge", "eq", "ne", "bool", "int", "round", "floor", "ceil", "trunc"):
    _watch(f"__{_name}__", True)
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    _watch(f"__{_name}__", False)
    _watch(f"__r{_name}__", False)
for _name in ("neg", "abs"):
    _watch(f"__{_name}__", False)


def with_free_floats(
    values: tuple[Plain, ...], model: torch.nn.Module, inputs: list[Any], held: bool
) -> tuple[Plain, ...]:
    """A float is free unless the operator branches on it. They are attributes if `held`, else arguments."""
    args, kwargs = split(inputs)
    bound = bound_arguments(model.forward, inputs)
    names, free = [name for name in (*list(bound)[: len(args)], *kwargs) if name in bound], set()
    with ExitStack() as stack:
        for path in (plain.path for plain in values if held or plain.path in names):
            value = operator.attrgetter(path)(model) if held else bound[path]
            if not (type(value) is float and value and math.isfinite(value)):
                continue
            free.add(path)
            watched = _watched(value, lambda path=path: free.discard(path))  # type: ignore[misc]
            if held:
                owner, _, name = path.rpartition(".")
                stack.enter_context(mock.patch.object(model.get_submodule(owner), name, watched))
            else:
                inputs = with_value(model.forward, inputs, path, watched)
        if free:
            with on_meta(), _PlainFloats():
                invoke(model, inputs)
    return tuple(Plain(plain.path, plain.literal, plain.path in free) for plain in values)


class _PlainFloats(torch.overrides.TorchFunctionMode):
    """Hands torch plain floats: its own checks, such as that an epsilon is positive, are not branches."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def plain(value: Any) -> Any:
            return float.__float__(value) if isinstance(value, _Watched) else value

        return func(*map(plain, args), **{key: plain(value) for key, value in (kwargs or {}).items()})
