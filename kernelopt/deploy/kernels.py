"""The history's best kernels, and which of them may be put to work."""

import json
import os
import sys
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from pydantic import TypeAdapter

from kernelopt.deploy.traces import Trace, trace
from kernelopt.errors import BadInput
from kernelopt.gate.guard import guarded
from kernelopt.history.database import Database
from kernelopt.history.earlier import best_kernels
from kernelopt.operators.load import file_and_function
from kernelopt.records.operator import Layout, language_of
from kernelopt.records.space import freeze_choices
from kernelopt.records.verdict import Verdict
from kernelopt.settings import load_settings
from kernelopt.targets.catalog import all_targets, chips_meant_by, find_target
from kernelopt.targets.devices import devices_of
from kernelopt.worker.devices import on_device
from kernelopt.worker.source import import_source
from kernelopt.worker.trees import dtype_name, from_outline

_PRECISIONS = ("ieee", "default", "tf32")


@dataclass(frozen=True)
class Trust:
    """What the caller accepts beyond a measured kernel that was judged by the default rules."""

    allow_estimated: bool
    allow_tolerance: bool
    precision: str

    def __post_init__(self) -> None:
        if self.precision not in _PRECISIONS:
            raise BadInput(f"precision = {self.precision!r}: should be one of {', '.join(_PRECISIONS)}")


class Kernel:
    def __init__(self, row: dict[str, Any]) -> None:
        self.row, self.settings = row, row["settings"]
        self.verdict = TypeAdapter(Verdict).validate_python(row["verdict"])
        layouts = TypeAdapter(list[Layout]).validate_python(row["layouts"] or [])
        self.layouts = {each.arguments: each for each in layouts}
        self.language = language_of(self.settings)
        # PyPTO's own runtime takes a @pl.jit kernel's tensors to the device.
        self.device = "cpu" if self.language == "pypto-pl" else find_target(row["target"]).device
        self._traces: dict[str, Trace | None] = {}

    def __str__(self) -> str:
        row = self.row
        return f"{row['operator']}, round {row['id'][:8]}:{row['number']} ({self.verdict.evidence})"

    def runs_on(self, device: torch.device) -> bool:
        interpreted = os.environ.get("TRITON_INTERPRET") == "1" and self.language == "triton"
        return device.type == self.device or (device.type == "cpu" and interpreted)

    def objection(self, trust: Trust) -> str:
        timing, precision = self.verdict.timing, self.settings.get("precision", "default")
        own_tolerance = any(self.settings.get(name) is not None for name in ("atol", "rtol"))
        if self.verdict.evidence != "measured" and not trust.allow_estimated:
            return "it has not run on a device, so it needs `kernelopt verify` or allow_estimated=True"
        if _PRECISIONS.index(precision) > _PRECISIONS.index(trust.precision):
            return f"it needs precision={precision!r}"
        if own_tolerance and not trust.allow_tolerance:
            return "it was judged with --atol or --rtol, so it needs allow_tolerance=True"
        if timing and timing.time_us > timing.baseline_us.get("eager", timing.time_us):
            return "it is slower than the operator itself"
        return "" if self.layouts else "its run did not record its arguments; run it again"

    def may_fit(self, module: torch.nn.Module) -> bool:
        """A quick test, which runs no code from the history."""
        state = [each for each in module.state_dict(keep_vars=True).values() if torch.is_tensor(each)]
        weights = Counter(f"{dtype_name(each.dtype)}{list(each.shape)}" for each in state)
        return any(Counter(layout.weights) == weights for layout in self.layouts.values())

    def reference_trace(self, arguments: str) -> Trace | None:
        if arguments not in self._traces:
            self._traces[arguments] = trace(
                self._reference, from_outline(json.loads(arguments)), as_gated=True
            )
        return self._traces[arguments]

    def original(self) -> torch.nn.Module:
        """The operator's own module, in the mode that it was checked in."""
        return self._build(self._operator.Model)

    def module(self) -> torch.nn.Module:
        path = self._path.with_name(f"kernelopt_{self.row['id']}_{self.row['number']}.py")
        imported = sys.modules.get(path.stem)
        domain = self.verdict.domain
        if not imported:
            source = freeze_choices(self.row["source"], self.verdict.choices)
            imported = _imported(guarded(source, domain) if domain else source, path, path.stem)
        module = self._seeded(imported.ModelNew)
        # It is only called where the user's module computes the same, so with no dropout.
        for name, mode in domain.modes.items() if domain else ():
            dict(module.named_modules()).get(name, module).training = mode
        return module

    @cached_property
    def _reference(self) -> torch.nn.Module:
        return self._seeded(self._operator.Model)

    @cached_property
    def _operator(self) -> ModuleType:
        name = f"kernelopt_{self.row['id']}"
        with torch.random.fork_rng(devices=[]), on_device(torch.device("cpu"), default=False):
            return _imported(self.row["operator_source"], self._path, name)

    @property
    def _path(self) -> Path:
        return file_and_function(Path(self.row["operator_path"]))[0]

    def _seeded(self, kind: Any) -> torch.nn.Module:
        """As in the gate, tensors outside the state_dict match only if both start from one seed."""
        with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
            torch.default_generator.manual_seed(0)
            return self._build(kind).requires_grad_(False)

    def _build(self, kind: Any) -> torch.nn.Module:
        with on_device(torch.device("cpu")):
            module: torch.nn.Module = kind(*(getattr(self._operator, "get_init_inputs", list)() or []))
        return module.eval() if self.settings.get("eval") else module


def known_kernels(target: str | None, db: Any) -> list[Kernel]:
    """Measured ones first, then the fastest. A name for several chips means the one that is here."""
    settings = load_settings(target=target, db=db)
    meant = chips_meant_by(settings.target) if settings.target else list(all_targets())
    if len(meant) > 1:
        devices = [
            device for vendor in {each.vendor for each in meant} for device in devices_of(vendor).devices
        ]
        meant = [each for each in meant if any(device.is_a(each) for device in devices)]
    if not (meant or settings.target):
        raise BadInput("there is no device here that kernelopt knows, so name a target")
    names = [each.name for each in meant or [find_target(str(settings.target))]]
    with closing(Database(settings.db, create=False)) as database:
        rows = best_kernels(database, names)
    return list(
        map(Kernel, sorted(rows, key=lambda row: (row["evidence"] != "measured", -(row["speedup"] or 0))))
    )


def _imported(text: str, path: Path, name: str) -> ModuleType:
    before = list(sys.path), sys.dont_write_bytecode
    try:
        return import_source(text, path, name)
    except BaseException:
        sys.modules.pop(name, None)
        raise
    finally:
        sys.path[:], sys.dont_write_bytecode = before
