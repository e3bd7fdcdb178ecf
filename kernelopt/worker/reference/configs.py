"""Which fields of a config object an operator reads. The others may differ in production."""

from collections.abc import Callable
from typing import Any

import torch

from kernelopt.records.domain import Plain, literal
from kernelopt.worker.calling import rebuilt, spelt_out
from kernelopt.worker.reference.arguments import plain_values
from kernelopt.worker.reference.scalars import attributes_read
from kernelopt.worker.trees import Fields


def values_read(arguments: dict[str, Any], use: Callable[[Callable[[Any], Any]], None]) -> tuple[Plain, ...]:
    """Of a constructor's `arguments`. `use` builds and runs the model, and is told how to rebuild objects."""
    names = {id(value): name for name, value in arguments.items() if isinstance(value, Fields)}
    read: dict[str, dict[str, Any]] = {name: {} for name in names.values()}

    def watched(fields: Fields, kind: type) -> type:
        if id(fields) not in names or issubclass(kind, dict | tuple):
            return kind
        name = names[id(fields)]
        return _watching(kind, name, read[name], fields)

    if names:
        use(lambda tree: rebuilt(tree, watched))
    values: dict[str, Any] = {}
    for name, value in arguments.items():
        values |= read.get(name) or {name: value}
    return plain_values(values)


def fields_kept(model: torch.nn.Module, inputs: list[Any], built_with: tuple[Plain, ...]) -> list[Plain]:
    """Those of `built_with` that `forward` reaches through an attribute, as in `self.config.eps`."""
    names = sorted(filter(str.isidentifier, {plain.path.partition(".")[2] for plain in built_with}))
    if not names:
        return []
    kept = []
    for (owner, attribute), held in attributes_read(model, inputs).items():
        for name in names:
            if not torch.is_tensor(held) and hasattr(held, name) and (text := literal(getattr(held, name))):
                kept.append(Plain(f"{owner}.{attribute}.{name}".lstrip("."), text))
    return kept


def _watching(kind: Any, path: str, read: dict[str, Any], everything: Fields) -> type:
    inside: list[str] = []

    def getattribute(self: Any, name: str) -> Any:
        if inside or (name.startswith("__") and name != "__dict__"):
            return kind.__getattribute__(self, name)
        inside.append(name)
        try:
            value = getattr(self, name)
        except AttributeError:
            read.setdefault(f"hasattr({path}, {name!r})", False)
            raise
        finally:
            inside.pop()
        if name == "__dict__":
            # Its first use is ours, to fill it. After that, any field may be read through it.
            read.update({path: everything} if len(value) >= len(vars(everything)) else {})
        elif not callable(value) or name in vars(everything):
            read.setdefault(f"{path}.{name}", spelt_out(value))
        return value

    return type(kind.__name__, (kind,), {"__getattribute__": getattribute})
