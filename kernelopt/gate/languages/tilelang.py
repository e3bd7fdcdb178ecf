"""TileLang-Ascend: its own lowering and the PTO simulator with no card, and the real thing with one."""

import re
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING

from kernelopt.errors import BadInput, EnvironmentTrouble, Fault
from kernelopt.gate.backend import Backend, CaseTime
from kernelopt.gate.judge import Judge
from kernelopt.gate.on_npu import OnNpu
from kernelopt.gate.readiness import try_out
from kernelopt.launch.launcher import Launcher, Worker
from kernelopt.launch.protocol import WorkerLost
from kernelopt.records.execution import Assignment, Baseline, Build, Execution, Parcel
from kernelopt.records.machine import Card, Toolchain
from kernelopt.records.operator import Case, Operator, Sample
from kernelopt.records.progress import Progress
from kernelopt.records.target import Target
from kernelopt.records.verdict import Evidence
from kernelopt.settings import Settings
from kernelopt.targets import tilelang
from kernelopt.targets.toolchains import ASCEND, ensure_toolchain

if TYPE_CHECKING:
    from kernelopt.gate.setup import Site

_UNSEEN = (
    "The simulator runs a core's instructions in order, so it cannot see missing synchronisation. "
    "It does not show the chip's own rounding, or what CANN's compiler would refuse.",
)
_LARGE = "A tensor has 2**31 elements or more, and nothing here shows whether its offsets overflow."


class TileLang:
    name = "tilelang"

    def install(self, progress: Progress, agree: Callable[[str], bool]) -> None:
        tilelang.install(progress)

    def status(self) -> str:
        if not tilelang.is_installed():
            return "not installed; `kernelopt install tilelang` does that"
        how = ", under qemu" * tilelang.is_emulated()
        missing = "" if tilelang.cpp_compiler() else "; its simulator needs g++, which is missing"
        return f"tilelang-ascend {tilelang.VERSION} in {tilelang.home()}{how}{missing}"

    def toolchain(
        self, target: Target, card: Card | None, settings: Settings, progress: Progress
    ) -> Toolchain:
        if card:
            # The timer flushes L2 with a Triton kernel.
            return ensure_toolchain(ASCEND, progress, on_npu=True)
        _platform(target)
        if not tilelang.is_installed():
            raise EnvironmentTrouble("TileLang-Ascend is not installed. Run: kernelopt install tilelang")
        tilelang.require_cpp_compiler()
        return Toolchain(sys.executable, variables={"KERNELOPT_TILELANG": str(tilelang.home())})

    def versions(
        self, launcher: Launcher, target: Target, card: Card | None, timeout: float
    ) -> dict[str, str]:
        version = _version_beside_card(launcher, timeout) if card else tilelang.VERSION
        return try_out(launcher, target, card, timeout) | {"tilelang-ascend": version}

    def backend(self, site: "Site", operator: Operator, settings: Settings) -> Backend:
        if site.card:
            return OnAscend(site.launcher, settings.timeout)
        return Simulated(site.launcher, settings.timeout, operator)

    def check_source(self, text: str, needs_kernel: bool) -> None:
        if other := re.search(r"^\s*(?:import|from) (triton|pypto)\b", text, re.M):
            raise Fault(f"the file imports {other[1]}, and the language is TileLang")
        if re.search(r"\b(autotune|AutoTuner)\b", text):
            raise Fault("the file uses TileLang's autotuner. List the options in SEARCH_SPACE instead")
        if needs_kernel and not re.search(r"\bprim_func\b", text):
            raise Fault("the file defines no @T.prim_func kernel")


class OnAscend(OnNpu):
    role = "tilelang.card:TileLangCard"


class Simulated:
    device = "cpu"
    evidence: Evidence = "none"
    time_model: int | None = None
    # The simulator is native code, so it can also take a sample near the real shape.
    has_native = True
    baselines: tuple[Baseline, ...] = ()

    def __init__(self, launcher: Launcher, timeout: float, operator: Operator) -> None:
        self.launcher, self.timeout = launcher, timeout
        kinds = [kind for case in operator.cases for kind in (*case.inputs, *case.weights, *case.outputs)]
        if any(kind.dtype == "bfloat16" for kind in kinds):
            raise BadInput(
                f"{operator.name} has bfloat16 tensors, which TileLang's simulator takes for float16. "
                "It can only be judged on a card"
            )
        self.notes: tuple[str, ...] = _UNSEEN + (_LARGE,) * any(kind.elements >= 2**31 for kind in kinds)

    def exclusive(self) -> AbstractContextManager[object]:
        return nullcontext()

    def attempt(self, assignment: Assignment, judge: Judge) -> "_SimulatedAttempt":
        return _SimulatedAttempt(self, assignment, judge)


class _SimulatedAttempt(ExitStack):
    def __init__(self, backend: Simulated, assignment: Assignment, judge: Judge) -> None:
        super().__init__()
        self._launcher, self._timeout = backend.launcher, backend.timeout
        self._assignment, self._judge = assignment, judge

    @cached_property
    def _worker(self) -> Worker:
        role, assignment = "candidate.tilelang.simulation:Simulation", self._assignment
        return self.enter_context(
            self._launcher.worker(role, False, assignment=assignment, platform=_platform(assignment.target))
        )

    def begin(self, samples: list[Sample]) -> None:
        """With no times there are no trials to compile side by side."""

    def compile(self, real: Sample, case: Case | None) -> Build:
        return self._worker.call("build", Build, self._timeout, parcel=self._judge.shapes(real))

    def repeating_loops(self, build: Build, case: Case) -> set[int]:
        return self._worker.call("repeating_loops", set[int], self._timeout)

    def run(self, parcel: Parcel, native: bool = False, muted: bool = False) -> Execution:
        return self._worker.call("run", Execution, self._timeout, parcel=parcel, muted=muted)

    def time(self, real: Sample, case: Case, build: Build, baselines: bool) -> CaseTime | None:
        return None


def _version_beside_card(launcher: Launcher, timeout: float) -> str:
    try:
        # Trusted, because its first import builds its launcher, in a folder that the sandbox cannot write.
        with launcher.worker("candidate.tilelang.installation:Installation", trusted=True) as installation:
            return installation.call("version", str, timeout)
    except WorkerLost as lost:
        raise EnvironmentTrouble(f"TileLang cannot be imported: {lost}") from None


def _platform(target: Target) -> str:
    """TileLang's name for the chip's generation."""
    if not target.arch.startswith("Ascend910"):
        raise BadInput(
            f"with no card, TileLang kernels can be judged for the 910B and 910C, not the {target.title}"
        )
    return "A2" if target.arch.startswith("Ascend910B") else "A3"


LANGUAGE = TileLang()
