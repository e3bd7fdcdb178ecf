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

from kernelopt.deploy.traces import OperationTrace, trace
from kernelopt.errors import BadInput
from kernelopt.gate.guard import guarded
from kernelopt.history.database import Database
from kernelopt.history.earlier import best_kernels
from kernelopt.languages.registry import find_language
from kernelopt.operators.load import file_and_function
from kernelopt.records.operator import language_of
from kernelopt.records.rounds import Round
from kernelopt.records.space import freeze_choices
from kernelopt.records.stored import StoredRun
from kernelopt.settings import load_settings
from kernelopt.targets.catalog import all_targets, chips_meant_by, find_target
from kernelopt.targets.devices import devices_of
from kernelopt.worker.calling import as_arguments, invoke
from kernelopt.worker.devices import on_device
from kernelopt.worker.modes import set_modes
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


class StoredKernel:
    """The best round of a run."""

    def __init__(self, run: StoredRun, best: Round) -> None:
        self.run, self._round, self.verdict, self.settings = run, best, best.verdict, run.settings
        self.path = file_and_function(Path(run.operator_path))[0]
        """The operator's file. The files that it imports lie beside it."""
        self.layouts = {layout.arguments: layout for layout in run.layouts}
        self._language = find_language(language_of(run.settings))
        self._device = "cpu" if self._language.takes_cpu_tensors else find_target(run.target).device
        self._traces: dict[str, OperationTrace | None] = {}

    def __str__(self) -> str:
        return f"{self.run.operator}, round {self.run.id[:8]}:{self._round.number} ({self.verdict.evidence})"

    def runs_on(self, device: torch.device) -> bool:
        interpreted = self._language.has_interpreter and os.environ.get("TRITON_INTERPRET") == "1"
        return device.type == self._device or (device.type == "cpu" and interpreted)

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
        state = filter(torch.is_tensor, module.state_dict(keep_vars=True).values())
        weights = Counter(f"{dtype_name(tensor.dtype)}{list(tensor.shape)}" for tensor in state)
        return any(Counter(layout.weights) == weights for layout in self.layouts.values())

    def reference_trace(self, arguments: str) -> OperationTrace | None:
        if arguments not in self._traces:
            inputs = from_outline(json.loads(arguments))
            self._traces[arguments] = trace(self._reference, inputs, without_dropout=True)
        return self._traces[arguments]

    def original(self) -> torch.nn.Module:
        """The operator's own module, in the mode that it was checked in."""
        return self._build(self._operator.Model)

    def module(self) -> torch.nn.Module:
        path = self.path.with_name(f"kernelopt_{self.run.id}_{self._round.number}.py")
        imported = sys.modules.get(path.stem)
        domain = self.verdict.domain
        if not imported:
            source = freeze_choices(self._round.proposal.source, self.verdict.choices)
            imported = _imported(guarded(source, domain) if domain else source, path, path.stem)
        module = self._seeded(imported.ModelNew)
        # It is only called where the user's module computes the same, so with no dropout.
        set_modes(module, domain.modes if domain else {})
        return module

    @cached_property
    def _reference(self) -> torch.nn.Module:
        return self._seeded(self._operator.Model)

    @cached_property
    def _operator(self) -> ModuleType:
        name, cpu = f"kernelopt_{self.run.id}", torch.device("cpu")
        with torch.random.fork_rng(devices=[]), torch.no_grad(), on_device(cpu, default=False):
            return _imported(self.run.operator_source, self.path, name)

    def _seeded(self, kind: Any) -> torch.nn.Module:
        """As in the gate, tensors outside the state_dict match only if both start from one seed."""
        with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
            torch.default_generator.manual_seed(0)
            return self._build(kind).requires_grad_(False)

    def _build(self, kind: Any) -> torch.nn.Module:
        with torch.no_grad(), on_device(torch.device("cpu")):
            made: Any = getattr(self._operator, "get_init_inputs", list)() or []
            module: torch.nn.Module = invoke(
                kind, as_arguments(self._operator.Model.__init__, made, constructor=True)
            )
        return module.eval() if self.settings.get("eval") else module


def known_kernels(target: str | None, db: Any) -> list[StoredKernel]:
    """Measured ones first, then the fastest. A name for several chips means the one that is here."""
    settings = load_settings(target=target, db=db)
    meant = chips_meant_by(settings.target) if settings.target else list(all_targets())
    if len(meant) > 1:
        machines = map(devices_of, {chip.vendor for chip in meant})
        devices = [device for machine in machines for device in machine.devices]
        meant = [chip for chip in meant if any(device.is_a(chip) for device in devices)]
    if not (meant or settings.target):
        raise BadInput("there is no device here that kernelopt knows, so name a target")
    names = [chip.name for chip in meant or [find_target(str(settings.target))]]
    with closing(Database(settings.db, create=False)) as database:
        kernels = [StoredKernel(run, best) for run, best in best_kernels(database, names)]
    kernels.sort(key=lambda kernel: (kernel.run.evidence != "measured", -(kernel.verdict.speedup or 0)))
    return kernels


def _imported(text: str, path: Path, name: str) -> ModuleType:
    before = list(sys.path), sys.dont_write_bytecode
    try:
        return import_source(text, path, name)
    except BaseException:
        sys.modules.pop(name, None)
        raise
    finally:
        sys.path[:], sys.dont_write_bytecode = before
