"""CANN's PyPTO, whose kernels are `@pypto.frontend.jit` functions."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING

from kernelopt.errors import BadInput, EnvironmentTrouble, Fault
from kernelopt.estimate.model import Workload
from kernelopt.gate.backend import Backend, CaseTime
from kernelopt.gate.judge import Judge
from kernelopt.gate.on_npu import OnNpu
from kernelopt.gate.readiness import try_out
from kernelopt.launch.launcher import Launcher, Worker
from kernelopt.launch.protocol import WorkerLost
from kernelopt.records.diagnosis import Diagnosis
from kernelopt.records.execution import Assignment, Baseline, Build, Execution, Parcel
from kernelopt.records.machine import Card, Toolchain
from kernelopt.records.operator import Case, Operator, Sample
from kernelopt.records.progress import Progress
from kernelopt.records.target import Target
from kernelopt.records.verdict import VENDOR_TIME_MODEL, Evidence
from kernelopt.settings import Settings
from kernelopt.targets.pypto import COMMAND, VERSION, find_pypto, home, install_pypto, shortfall

if TYPE_CHECKING:
    from kernelopt.gate.setup import Site

_OTHER_DIALECT = re.compile(r"\bpypto\.language\b|^\s*from pypto import .*\blanguage\b|^\s*@pl\.", re.M)


class Pypto:
    name = "pypto"

    def install(self, progress: Progress, agree: Callable[[str], bool]) -> None:
        install_pypto(progress, agree)

    def status(self) -> str:
        if missing := shortfall():
            return f"{missing}; run `{COMMAND}`"
        return f"pypto {VERSION} in {home()}"

    def toolchain(
        self, target: Target, card: Card | None, settings: Settings, progress: Progress
    ) -> Toolchain:
        if not (card or target.name.startswith("910")):
            raise BadInput(f"with no card, PyPTO {VERSION} compiles for the 910B and 910C only")
        return find_pypto()

    def versions(
        self, launcher: Launcher, target: Target, card: Card | None, timeout: float
    ) -> dict[str, str]:
        found = try_out(launcher, target, card, timeout)
        try:
            with launcher.worker("candidate.pypto.library:Health", False) as health:
                return found | {"pypto": health.call("version", str, timeout, on_card=bool(card))}
        except (Fault, WorkerLost) as failure:
            raise EnvironmentTrouble(
                f"PyPTO does not start: {str(failure).strip()}\nRemove {home()}, and run: {COMMAND}"
            ) from None

    def backend(self, site: "Site", operator: Operator, settings: Settings) -> Backend:
        return (_OnCard if site.card else _WithoutCard)(site.launcher, settings.timeout)

    def check_source(self, text: str, needs_kernel: bool) -> None:
        if _OTHER_DIALECT.search(text):
            raise Fault(
                "the file is in the @pl.jit dialect of hw-native-sys/pypto, which is not CANN's PyPTO. "
                "Name the Python that has it with --pypto-python, or write @pypto.frontend.jit kernels"
            )
        if other := re.search(r"^\s*(?:import|from) (triton|tilelang)\b", text, re.M):
            raise Fault(f"the file imports {other[1]}, and the language is PyPTO")
        if re.search(r"\bcompile_stage\b", text):
            raise Fault("the file sets compile_stage, with which a kernel is not run on a card")
        if needs_kernel and not (re.search(r"\bjit\b", text) and re.search(r"\bfrontend\b", text)):
            raise Fault("the file defines no @pypto.frontend.jit kernel")


class _OnCard(OnNpu):
    role = "pypto.card:PyptoNpu"


class _WithoutCard:
    evidence: Evidence = "estimated"
    time_model: int | None = VENDOR_TIME_MODEL
    has_native = False
    device = "cpu"
    baselines: tuple[Baseline, ...] = ()
    notes: tuple[str, ...] = (
        "Values come from PyPTO's verify mode, which runs the graph before it is tiled, one trip of a loop "
        "after another. The generated code is neither built nor run, and races between trips and an NPU's "
        "rounding do not show.",
        "The time comes from the vendor's model of a 910B1, in PyPTO. It cannot be compared with "
        "kernelopt's own estimates, so there is no baseline.",
    )

    def __init__(self, launcher: Launcher, timeout: float) -> None:
        self.launcher, self.timeout = launcher, timeout

    def exclusive(self) -> AbstractContextManager[object]:
        return nullcontext()

    def attempt(self, assignment: Assignment, judge: Judge) -> "_Attempt":
        return _Attempt(self, assignment, judge)


class _Attempt(ExitStack):
    def __init__(self, backend: _WithoutCard, assignment: Assignment, judge: Judge) -> None:
        super().__init__()
        self._launcher, self._timeout = backend.launcher, backend.timeout
        self._assignment, self._judge = assignment, judge
        self._begun: dict[Sample, Callable[[], Build]] = {}

    def begin(self, samples: list[Sample]) -> None:
        if (real := samples[0]) not in self._begun:
            parcel = self._judge.shapes(real)
            self._begun[real] = self._compiler.begin("build", Build, self._timeout, parcel=parcel)

    def compile(self, real: Sample, case: Case | None) -> Build:
        self.begin([real])
        return self._begun.pop(real)()

    def repeating_loops(self, build: Build, case: Case) -> set[int]:
        return set(self._compiler.call("repeating_loops", list[int], self._timeout))

    def run(self, parcel: Parcel, native: bool = False, muted: bool = False) -> Execution:
        return self._verifier.call("run", Execution, self._timeout, parcel=parcel, muted=muted)

    def time(self, real: Sample, case: Case, build: Build, baselines: bool) -> CaseTime:
        parcel, target = self._judge.shapes(real), self._assignment.target
        try:
            kernels = self._compiler.call("schedules", list[Diagnosis], self._timeout, parcel=parcel)
        except WorkerLost as lost:
            raise Fault(
                f"{lost}. PyPTO's time model traces every tile, so larger tiles take it less time"
            ) from None
        own = sum(each.time_us for each in kernels)
        # The vendor's model knows nothing of torch, and work left to torch must not look free.
        rest = Workload((), build.calls, case, target, self._assignment.rules.precision).estimate(target)
        ops = ", ".join(call.op for call in build.calls)
        profile = (f"left to torch: {rest.library_us:.1f} us in {ops}, by kernelopt's own model",) * bool(ops)
        time_us = own + rest.library_us or rest.time_us
        return CaseTime(time_us, {}, own / time_us, profile, diagnosis=tuple(kernels))

    @cached_property
    def _compiler(self) -> Worker:
        return self._start("Compiler")

    @cached_property
    def _verifier(self) -> Worker:
        return self._start("Verifier")

    def _start(self, role: str) -> Worker:
        worker = self._launcher.worker(f"candidate.pypto.offline:{role}", False, assignment=self._assignment)
        return self.enter_context(worker)


LANGUAGE = Pypto()
