"""A call's arguments by name, and Python for those that are no tensors."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from kernelopt.records.domain import Plain, literal
from kernelopt.worker.trees import leaves


def with_defaults(signature: inspect.Signature, given: list[Any]) -> dict[str, Any]:
    bound = signature.bind(*given)
    bound.apply_defaults()
    return dict(bound.arguments)


def bound_arguments(function: Callable[..., Any], given: list[Any]) -> dict[str, Any]:
    """With the defaults. One that is no literal is `...`."""
    return with_defaults(_signature(function), given)


def parameters_of(function: Callable[..., Any]) -> str:
    """As in a `def`."""

    class Shown(str):
        __repr__ = str.__str__

    shown = [
        each if each.default is each.empty else each.replace(default=Shown(literal(each.default)))
        for each in _signature(function).parameters.values()
    ]
    return str(inspect.Signature(shown))[1:-1]


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature(
        [
            each.replace(
                annotation=each.empty,
                default=each.default if each.default is each.empty or literal(each.default) else ...,
            )
            for each in parameters
        ]
    )


def named_leaves(arguments: dict[str, Any]) -> dict[str, Any]:
    return {path: leaf for name, value in arguments.items() for path, leaf in leaves(value, name)}


def plain_values(arguments: dict[str, Any]) -> tuple[Plain, ...]:
    found = ((path, literal(leaf)) for path, leaf in named_leaves(arguments).items())
    return tuple(Plain(path, text) for path, text in found if text)


def lengths_of(value: Any, path: str) -> Iterator[tuple[str, int]]:
    if isinstance(value, Mapping | list | tuple):
        yield path, len(value)
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from lengths_of(item, f"{path}[{key!r}]")
