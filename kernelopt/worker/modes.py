"""Puts a module into the modes that a domain names."""

from collections.abc import Mapping

import torch


def set_modes(model: torch.nn.Module, modes: Mapping[str, bool]) -> None:
    """As in the exported check, the model's own mode stands for that of a submodule that it lacks."""
    submodules = dict(model.named_modules(remove_duplicate=False))
    for name, training in modes.items():
        submodules.get(name, model).training = training
