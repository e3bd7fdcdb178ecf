"""What a module's results may depend on besides its weights and its mode."""

from typing import Any

import torch

_OF_EVERY_MODULE = {*vars(torch.nn.Module()), "forward"}


def settings_of(part: torch.nn.Module) -> list[tuple[dict[str, Any], str, Any]]:
    """Each with the table that holds it, and its key there. Those of submodules are left out."""
    own = {key: value for key, value in vars(part).items() if key not in _OF_EVERY_MODULE}
    unsaved = [
        key
        for key, value in part._buffers.items()
        if value is None or key in part._non_persistent_buffers_set
    ]
    places = [
        (vars(part), [*own, "forward"]),
        *((vars(config), list(vars(config))) for config in filter(is_config, own.values())),
        (part._modules, list(part._modules)),
        (part._parameters, [key for key, value in part._parameters.items() if value is None]),
        (part._buffers, unsaved),
    ]
    return [(table, key, table.get(key)) for table, keys in places for key in keys]


def is_config(value: Any) -> bool:
    return hasattr(value, "__dict__") and not (callable(value) or torch.is_tensor(value))
