"""A call as a list of trees, with its keywords and objects spelt out, and the way back to the call."""

import dataclasses
import enum
import inspect
import pickle
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch

from kernelopt.records.domain import literal
from kernelopt.runtime.call_forms import KEYWORDS, as_call, split
from kernelopt.worker.trees import Fields, items_of

T = TypeVar("T")


def as_arguments(method: Callable[..., Any], made: Any, constructor: bool = False) -> list[Any]:
    args, kwargs = as_call(method, made, constructor)
    return joined(spelt_out(args), spelt_out(kwargs))


def joined(args: Any, kwargs: Mapping[str, Any]) -> list[Any]:
    return [*args, {KEYWORDS: dict(kwargs)}] if kwargs else list(args)


def invoke(function: Callable[..., T], arguments: Any) -> T:
    args, kwargs = split(rebuilt(arguments))
    return function(*args, **kwargs)


def spelt_out(value: Any) -> Any:
    """With `Fields` in place of each object."""
    if isinstance(value, torch.Tensor | Fields) or (literal(value) and not isinstance(value, tuple | list)):
        return value
    if (fields := _fields_of(value)) is not None:
        return Fields(pickle.dumps(type(value)), {name: spelt_out(item) for name, item in fields.items()})
    if isinstance(value, Mapping):
        return {key: spelt_out(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return (tuple if isinstance(value, tuple) else list)(map(spelt_out, value))
    return Fields(pickle.dumps(value), _identity_of(value))


def _fields_of(value: Any) -> dict[str, Any] | None:
    """None if it is a plain container, or can only be taken whole."""
    if isinstance(value, tuple):
        return dict(value._asdict()) if hasattr(value, "_asdict") else None
    if isinstance(value, Mapping):
        by_attribute = value and all(getattr(value, str(key), ...) is item for key, item in value.items())
        return dict(value) if by_attribute else None
    if isinstance(value, list | enum.Enum | type | torch.nn.Module) or inspect.isroutine(value):
        return None
    if hasattr(value, "__dict__") and not callable(value):
        return dict(vars(value))
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def _identity_of(value: Any) -> dict[str, Any]:
    """What a domain can check of it. Any device will do."""
    if isinstance(value, enum.Enum):
        return {"name": value.name}
    if hasattr(value, "__name__"):
        return {"__name__": value.__name__}
    return {} if isinstance(value, torch.device) else {"__repr__()": repr(value)}


def rebuilt(tree: Any, kind_for: Callable[[Fields, type], type] = lambda _, kind: kind) -> Any:
    """The reverse of `spelt_out`. What holds no object is not copied, so that changes to it show."""
    if isinstance(tree, Mapping | tuple | list):
        items = {key: rebuilt(item, kind_for) for key, item in items_of(tree)}
        if all(items[key] is item for key, item in items_of(tree)):
            return tree
        return items if isinstance(tree, Mapping) else type(tree)(items.values())
    if not isinstance(tree, Fields):
        return tree
    kind = pickle.loads(tree.pickled)
    if not isinstance(kind, type) or "__name__" in vars(tree):
        return kind
    kind, fields = kind_for(tree, kind), rebuilt(vars(tree), kind_for)
    if issubclass(kind, tuple | Mapping):
        return kind(**fields)
    made = kind.__new__(kind)
    for name, item in fields.items():
        # The class may be frozen, or do more than store a value.
        if hasattr(made, "__dict__"):
            vars(made)[name] = item
        else:
            object.__setattr__(made, name, item)
    return made


def as_python(arguments: list[Any]) -> str:
    """What stands between the brackets of the call."""
    args, kwargs = split(arguments)
    return ", ".join([*map(repr, args), *(f"{name}={item!r}" for name, item in kwargs.items())])
