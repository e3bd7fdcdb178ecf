"""Knows a call that is like one that took a kernel, so that it need not be checked again.

Loops would cost more than the launch, so the test is written out for each module.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

_PLAIN = (bool, int, float, str, type(None))


def signature_reader(
    args: Sequence[Any],
    parts: Sequence[torch.nn.Module],
    watched: Sequence[tuple[dict[str, Any], str, Any]],
    lengths: Sequence[tuple[Any, int]],
) -> Callable[..., object] | None:
    """For calls with tensors where `args` has them. It gives None if the module has changed."""
    if not all(isinstance(each, (torch.Tensor, *_PLAIN)) for each in args):
        return None
    scope: dict[str, Any] = {}

    def named(value: Any) -> str:
        scope[name := f"held{len(scope)}"] = value
        return name

    def of_tensor(name: str) -> str:
        return (
            f"type({name}), {name}.dtype, {name}.shape, {name}.device, {name}.layout, {name}.is_contiguous()"
        )

    changes = [f"{named(table)}.get({key!r}) is not {named(value)}" for table, key, value in watched]
    changes += [f"len({named(table)}) != {length}" for table, length in lengths]
    tables = [table for part in parts for table in (part._parameters, part._buffers)]
    weights = [
        f"{named(table)}[{key!r}]" for table in tables for key, value in table.items() if value is not None
    ]
    names = [f"argument{at}" for at in range(len(args))]
    items = [f"{named(part)}.training" for part in parts] + [
        of_tensor(f"weight{at}") for at in range(len(weights))
    ]
    for name, value in zip(names, args, strict=True):
        items.append(of_tensor(name) if torch.is_tensor(value) else f"type({name}), {name}")
    lines = [
        f"def signature({', '.join(names)}):",
        f"    if {' or '.join(changes) or False}:",
        "        return None",
        *(f"    weight{at} = {weight}" for at, weight in enumerate(weights)),
        f"    return {', '.join(items)}",
    ]
    exec("\n".join(lines), scope)
    reader: Callable[..., object] = scope["signature"]
    return reader
