"""What depends on training mode: the modes that a domain names, and dropout."""

from collections.abc import Mapping

import torch

DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout")
"""The functions that are switched off in an operator."""


def set_modes(model: torch.nn.Module, modes: Mapping[str, bool]) -> None:
    """As in the exported check, the model's own mode stands for that of a submodule that it lacks."""
    submodules = dict(model.named_modules(remove_duplicate=False))
    for name, training in modes.items():
        submodules.get(name, model).training = training
