"""Notices when a module is no longer as it was when it was matched."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .settings import settings_of
from .tracing import StandIn

_PLAIN = (bool, int, float, str, type(None), torch.dtype)


class Watch:
    def __init__(self, module: torch.nn.Module) -> None:
        self.parts = list(module.modules())
        self.hooks = [
            each for part in self.parts[1:] for each in (part._forward_hooks, part._forward_pre_hooks)
        ]
        settings = (entry for part in self.parts for entry in settings_of(part))
        self._held = [each for each in settings if each[0] is not vars(module) or each[1] != "forward"]
        values = [value for _, _, value in self._held]
        self._held += [
            (each, key, item) for each in values if type(each) is dict for key, item in each.items()
        ]
        tables = [
            *(part._modules for part in self.parts if part._modules),
            *(each for each in values if type(each) is dict),
        ]
        self._lengths = [(table, len(table)) for table in tables]
        self._lists = [(each, list(each)) for each in values if type(each) is list and _is_plain(each)]
        self._versions = [
            (each, each._version) for each in values if torch.is_tensor(each) and not each.is_inference()
        ]

    def has_changed(self, compiling: bool) -> bool:
        changes = [table.get(key) is not value for table, key, value in self._held]
        changes += [len(table) != length for table, length in self._lengths]
        changes += [now != before for now, before in self._lists]
        # torch.compile has no guard for a version.
        return any(changes) or (
            not compiling and any(each._version != before for each, before in self._versions)
        )

    def key(self) -> object:
        """Equal for modules that are built alike, for as long as this is kept."""
        settings = [(key, _identity(value)) for _, key, value in self._held]
        state = self.parts[0].state_dict().items()
        weights = [(name, each.dtype, each.shape) for name, each in state if torch.is_tensor(each)]
        return tuple(map(type, self.parts)), repr(settings), repr(weights)

    def signature_reader(self, args: Sequence[Any]) -> Callable[..., object] | None:
        """Gives all that decides a call's route, for calls with tensors where `args` has them.

        It gives None if the module has changed. Loops would cost more than the launch, so it is written out.
        """
        if not all(isinstance(each, (torch.Tensor, *_PLAIN)) for each in args):
            return None
        scope: dict[str, Any] = {}

        def named(value: Any) -> str:
            scope[name := f"held{len(scope)}"] = value
            return name

        changes = [f"{named(table)}.get({key!r}) is not {named(value)}" for table, key, value in self._held]
        changes += [f"len({named(table)}) != {length}" for table, length in self._lengths]
        changes += [f"{named(now)} != {named(before)}" for now, before in self._lists]
        changes += [f"{named(each)}._version != {before}" for each, before in self._versions]
        tables = [table for part in self.parts for table in (part._parameters, part._buffers)]
        weights = [f"{named(table)}[{key!r}]" for table in tables for key in table if table[key] is not None]
        names = [f"argument{at}" for at in range(len(args))]
        items = [f"{named(part)}.training" for part in self.parts]
        items += [_described(f"weight{at}") for at in range(len(weights))]
        for name, value in zip(names, args, strict=True):
            items.append(_described(name) if torch.is_tensor(value) else f"type({name}), {name}")
        lines = [
            f"def signature({', '.join(names)}):",
            f"    if {' or '.join([*changes, *map(named, self.hooks)]) or False}:",
            "        return None",
            *(f"    weight{at} = {weight}" for at, weight in enumerate(weights)),
            f"    return {', '.join(items)}",
        ]
        exec("\n".join(lines), scope)
        reader: Callable[..., object] = scope["signature"]
        return reader


def _described(tensor: str) -> str:
    return ", ".join(
        [
            f"type({tensor})",
            *(f"{tensor}.{what}" for what in ("dtype", "shape", "device", "layout", "is_contiguous()")),
        ]
    )


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, tuple | list) else isinstance(value, _PLAIN)


def _identity(value: Any) -> object:
    if isinstance(value, torch.nn.Module | StandIn):
        # A submodule's own settings are watched too.
        return type(value) if isinstance(value, torch.nn.Module) else None
    return value if _is_plain(value) else id(value)
