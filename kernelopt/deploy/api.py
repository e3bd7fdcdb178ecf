"""`kernelopt.load` and `kernelopt.apply`."""

import json
import logging
import os
import warnings
from itertools import islice
from pathlib import Path
from typing import TypeVar

import torch

from kernelopt.deploy.kernels import Kernel, Trust, known_kernels
from kernelopt.deploy.switch import Switch, matching_names
from kernelopt.errors import BadInput
from kernelopt.operators.files import read_source
from kernelopt.operators.load import file_and_function
from kernelopt.worker.trees import from_outline

StrPath = str | os.PathLike[str]
Module = TypeVar("Module", bound=torch.nn.Module)
_log = logging.getLogger("kernelopt")
_CASES_TRIED = 16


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
    found = _kernels_of(os.fspath(operator), known_kernels(target, db))
    if not found:
        raise BadInput(f"the history has no kernel for {operator} as it is now, on {target or 'this device'}")
    taken = [each for each in found if not each.objection(trust)]
    if not taken:
        warnings.warn(f"kernelopt does not take {found[0]}: {found[0].objection(trust)}", stacklevel=2)
    # Several files may have had one name. A kernel is used only where it computes the same as the latest.
    module = max(found, key=lambda each: each.row["started"]).original()
    module.forward = Switch(module, taken)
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
    kernels, swapped = [each for each in known if not each.objection(trust)], 0
    # A part is swapped too, for the calls on which its whole falls back.
    for name, module in model.named_modules():
        own = vars(module).get("forward")
        if own is not None and not isinstance(own, Switch):
            continue
        vars(module).pop("forward", None)
        if matching := [each for each in kernels if each.may_fit(module) and _matches(each, module)]:
            module.forward, swapped = Switch(module, matching), swapped + 1
            _log.info("%s takes %s", name or "the model", "; ".join(map(str, matching)))
    if not swapped:
        refused = (each for each in known if each not in kernels and any(map(each.may_fit, model.modules())))
        hint = next((f". It did not try {each}: {each.objection(trust)}" for each in refused), "")
        warnings.warn(f"kernelopt found no kernel for any part of the model{hint}", stacklevel=2)
    return model


def _matches(kernel: Kernel, module: torch.nn.Module) -> bool:
    """In its present mode or in inference mode. Each kind of call is compared again when it comes."""
    modes = {part: part.training for part in module.modules()}
    try:
        for _ in range(1 + any(modes.values())):
            for layout in islice(kernel.layouts, _CASES_TRIED):
                if matching_names(kernel, layout, module, from_outline(json.loads(layout))) is not None:
                    return True
            for part in modes:
                part.training = False
    except Exception as error:  # noqa: BLE001 - one stored operator that does not load must not stop the others
        _log.warning("%s is left out, because its operator does not load: %r", kernel, error)
    finally:
        for part, training in modes.items():
            part.training = training
    return False


def _kernels_of(operator: str, known: list[Kernel]) -> list[Kernel]:
    file, function = file_and_function(Path(operator))
    if file.suffix != ".py":
        return [each for each in known if each.row["operator"] == operator]
    text = read_source(file, "operator file")
    found = []
    for each in known:
        source, stored = each.row["operator_source"], file_and_function(Path(each.row["operator_path"]))[1]
        # The history's text has a wrapper added for a plain function, and a maker for --input.
        added = bool(stored or each.settings.get("input"))
        if stored == function and (source.startswith(f"{text}\n\n") if added else source == text):
            each.row["operator_path"] = str(Path(operator).absolute())
            found.append(each)
    return found
