"""The history's best kernels, as the runtime takes them."""

import sys
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from kernelopt.errors import BadInput
from kernelopt.export.folder import frozen_source, users_files
from kernelopt.export.layouts import domain_of_cases
from kernelopt.export.manifest import always_loses, manifest_of
from kernelopt.export.trust import Trust
from kernelopt.export.wrapper import wrapped_kernel
from kernelopt.history.database import Database
from kernelopt.history.earlier import best_kernels
from kernelopt.operators.load import file_and_function
from kernelopt.records.domain import Operand
from kernelopt.records.rounds import Round
from kernelopt.records.stored import StoredRun
from kernelopt.runtime.kernel import Kernel
from kernelopt.settings import load_settings
from kernelopt.targets.catalog import all_targets, chips_meant_by, find_target
from kernelopt.targets.devices import devices_of
from kernelopt.worker.devices import on_device
from kernelopt.worker.source import import_source
from kernelopt.worker.trees import dtype_name


class StoredKernel(Kernel):
    """The best round of a run."""

    def __init__(self, run: StoredRun, best: Round) -> None:
        self.run, self._round, self.verdict, self.settings = run, best, best.verdict, run.settings
        self._domain = best.verdict.domain or domain_of_cases(run, best.verdict)
        super().__init__(manifest_of(best, run, self._domain))
        self.path = file_and_function(Path(run.operator_path))[0]
        """The operator's file. The files that it imports lie beside it."""

    def objection(self, trust: Trust) -> str:
        slower = (
            "it is slower than the operator itself" if always_loses(self.run, self.verdict.timing) else ""
        )
        return trust.objection(self.run, self._round) or slower

    @cached_property
    def file(self) -> ModuleType:
        path = self.path.with_name(f"kernelopt_{self.run.id}_{self._round.number}.py")
        if imported := sys.modules.get(path.stem):
            return imported
        domain, source = self._domain, frozen_source(self._round)
        if not self.verdict.domain:
            state = self.reference.state_dict().items()
            weights = (
                Operand(name, dtype_name(each.dtype), tuple(map(str, each.shape)), True)
                for name, each in state
            )
            domain = replace(domain, weights=tuple(weights))
        files = users_files(replace(self.run, operator_path=str(self.path)), source)
        return _imported(wrapped_kernel(source, domain, self.run, files.values()), path, path.stem)

    @cached_property
    def operator(self) -> ModuleType:
        name, cpu = f"kernelopt_{self.run.id}", torch.device("cpu")
        with torch.random.fork_rng(devices=[]), torch.no_grad(), on_device(cpu, default=False):
            return _imported(self.run.operator_source, self.path, name)

    def build(self, kind: Any, device: str = "cpu") -> torch.nn.Module:
        with on_device(torch.device(device)):
            return super().build(kind, device)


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
