"""A call's arguments by name, and Python literals for those that are not tensors."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from kernelopt.records.domain import Plain, literal
from kernelopt.runtime.call_forms import split
from kernelopt.worker.calling import joined
from kernelopt.worker.trees import by_path, children


def with_defaults(signature: inspect.Signature, given: list[Any]) -> dict[str, Any]:
    args, kwargs = split(given)
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    return dict(bound.arguments)


def bound_arguments(function: Callable[..., Any], given: list[Any]) -> dict[str, Any]:
    """With the defaults. One that is no literal is `...`."""
    return with_defaults(_signature(function), given)


def aten_arguments(op: Any, args: Any, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Of a call of an ATen operation, with the defaults."""
    defaults = {argument.name: argument.default_value for argument in op._schema.arguments}
    return {**defaults, **dict(zip(defaults, args, strict=False)), **kwargs}


def parameters_of(function: Callable[..., Any]) -> str:
    """As in a `def`."""
    return str(_signature(function, lambda default: _Unquoted(literal(default))))[1:-1]


class _Unquoted(str):
    __repr__ = str.__str__


def _signature(
    function: Callable[..., Any], shown: Callable[[Any], Any] = lambda value: value
) -> inspect.Signature:
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        default = parameter.default
        if default is not parameter.empty:
            default = shown(default if literal(default) else ...)
        parameters.append(parameter.replace(annotation=parameter.empty, default=default))
    return inspect.Signature(parameters)


def named_tensors(arguments: dict[str, Any]) -> dict[str, torch.Tensor]:
    return {path: leaf for path, leaf in by_path(arguments).items() if isinstance(leaf, torch.Tensor)}


def plain_values(arguments: dict[str, Any]) -> tuple[Plain, ...]:
    literals = ((path, literal(leaf)) for path, leaf in by_path(arguments).items())
    return tuple(Plain(path, text) for path, text in literals if text)


def lengths_of(value: Any, path: str) -> Iterator[tuple[str, int]]:
    if isinstance(value, Mapping | list | tuple):
        yield path, len(value)
    for place, item in children(value, path) or ():
        yield from lengths_of(item, place)


def with_value(function: Callable[..., Any], given: list[Any], name: str, value: Any) -> list[Any]:
    """The arguments, with that of one parameter replaced."""
    args, kwargs = split(given)
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.arguments[name] = value
    return joined(bound.args, bound.kwargs)
