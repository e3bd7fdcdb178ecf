"""`kernelopt.load` and `kernelopt.apply`."""

import os
import warnings
from pathlib import Path
from typing import TypeVar

import torch

from kernelopt.deploy.kernels import StoredKernel, known_kernels
from kernelopt.errors import BadInput
from kernelopt.export.trust import Trust
from kernelopt.operators.files import read_source
from kernelopt.operators.load import file_and_function
from kernelopt.runtime.kernel import weights_of
from kernelopt.runtime.swapping import swap
from kernelopt.runtime.switch import Switch
from kernelopt.runtime.tally import Tally
from kernelopt.settings import StrPath

Module = TypeVar("Module", bound=torch.nn.Module)


def load(
    operator: StrPath,
    target: str | None = None,
    *,
    allow_estimated: bool = False,
    allow_tolerance: bool = False,
    precision: str = "default",
    db: StrPath | None = None,
) -> torch.nn.Module:
    """The operator's `Model`, whose calls go to the best known kernel wherever that was checked.

    `operator` is its file, `FILE:FUNCTION`, or its name in the history. Raises BadInput if no kernel has
    passed for it, and warns if none may be taken.
    """
    trust = Trust(allow_estimated, allow_tolerance, precision)
    kernels = _kernels_of(os.fspath(operator), known_kernels(target, db))
    if not kernels:
        raise BadInput(f"the history has no kernel for {operator} as it is now, on {target or 'this device'}")
    taken = [kernel for kernel in kernels if not kernel.objection(trust)]
    if not taken:
        warnings.warn(f"kernelopt does not take {kernels[0]}: {kernels[0].objection(trust)}", stacklevel=2)
    # Several files may have had one name. A kernel is used only where it computes the same as the latest.
    module = max(kernels, key=lambda kernel: kernel.run.started).original()
    module.forward = Switch(module, taken, Tally("", set()), {})
    return module


def apply(
    model: Module,
    target: str | None = None,
    *,
    allow_estimated: bool = False,
    allow_tolerance: bool = False,
    precision: str = "default",
    db: StrPath | None = None,
) -> Module:
    """Gives each submodule that computes the same as an operator in the history that operator's kernel.

    The model is changed in place, and keeps its classes, weights and state_dict. Warns if nothing matches.
    """
    if not isinstance(model, torch.nn.Module):
        raise BadInput(f"apply takes a torch.nn.Module, not {type(model).__name__}")
    trust, known = Trust(allow_estimated, allow_tolerance, precision), known_kernels(target, db)
    kernels = [kernel for kernel in known if not kernel.objection(trust)]
    if not swap(model, kernels):
        weights = list(map(weights_of, model.modules()))
        refused = [kernel for kernel in known if kernel not in kernels and any(map(kernel.may_fit, weights))]
        hint = f". It did not try {refused[0]}: {refused[0].objection(trust)}" if refused else ""
        warnings.warn(f"kernelopt found no kernel for any part of the model{hint}", stacklevel=2)
    return model


def _kernels_of(operator: str, known: list[StoredKernel]) -> list[StoredKernel]:
    file, function = file_and_function(Path(operator))
    if file.suffix != ".py":
        return [kernel for kernel in known if kernel.run.operator == operator]
    text = read_source(file, "operator file")
    matching = []
    for kernel in known:
        source, stored = kernel.run.operator_source, file_and_function(Path(kernel.run.operator_path))[1]
        # The history's text has a wrapper added for a plain function, and a maker for --input.
        added = bool(stored or kernel.settings.get("input"))
        if stored == function and (source.startswith(f"{text}\n\n") if added else source == text):
            kernel.path = file.absolute()
            matching.append(kernel)
    return matching
