"""TileLang-Ascend: its own lowering and the PTO simulator with no device, and the real thing with one."""

import re
import sys
from collections.abc import Callable
from functools import cached_property

from kernelopt.errors import BadInput, CandidateError, EnvironmentTrouble
from kernelopt.gate.backend import Attempt, Backend, OfflineAttempt
from kernelopt.gate.on_device import OnNpu
from kernelopt.gate.site import Site
from kernelopt.languages.protocol import Language, refuse_other_languages
from kernelopt.languages.tilelang import install as tilelang
from kernelopt.languages.tilelang import roles
from kernelopt.languages.triton.install import ASCEND, ensure_toolchain
from kernelopt.launch.protocol import WorkerLost
from kernelopt.records.execution import Assignment, Build, Execution, Parcel
from kernelopt.records.machine import Device, Toolchain
from kernelopt.records.operator import INT32_LIMIT, Case, Operator
from kernelopt.records.progress import Progress
from kernelopt.records.target import Target
from kernelopt.records.workers import Reference
from kernelopt.settings import Settings

_UNSEEN = (
    "The simulator runs a core's instructions in order, so it cannot see missing synchronisation. "
    "It does not show the chip's own rounding, or what CANN's compiler would refuse."
)
_LARGE = "A tensor has 2**31 elements or more, and nothing here shows whether its offsets overflow."


class TileLang(Language):
    def install(self, progress: Progress, agree: Callable[[str], bool]) -> None:
        tilelang.install(progress)

    def status(self) -> str:
        if not tilelang.is_installed():
            return "not installed; `kernelopt install tilelang` does that"
        how = ", under qemu" if tilelang.is_emulated() else ""
        missing = "" if tilelang.cpp_compiler() else "; its simulator needs g++, which is missing"
        return f"tilelang-ascend {tilelang.VERSION} in {tilelang.home()}{how}{missing}"

    def api_folders(self) -> tuple[str, ...]:
        return "tilelang/language", str(tilelang.home() / "site/tilelang/language")

    def toolchain(
        self, target: Target, device: Device | None, settings: Settings, progress: Progress
    ) -> Toolchain:
        if device:
            # The timer flushes L2 with a Triton kernel.
            return ensure_toolchain(ASCEND, progress, on_npu=True)
        _platform(target)
        if not tilelang.is_installed():
            raise EnvironmentTrouble("TileLang-Ascend is not installed. Run: kernelopt install tilelang")
        tilelang.require_cpp_compiler()
        return Toolchain(sys.executable, variables={"KERNELOPT_TILELANG": str(tilelang.home())})

    def versions(self, site: Site, timeout: float) -> dict[str, str]:
        version = tilelang.VERSION
        if site.device:
            try:
                # Trusted, because its first import builds its launcher, where the sandbox cannot write.
                with site.launcher.worker(roles.INSTALLATION, timeout, trusted=True) as installation:
                    version = installation.version()
            except WorkerLost as lost:
                raise EnvironmentTrouble(f"TileLang cannot be imported: {lost}") from None
        return super().versions(site, timeout) | {"tilelang-ascend": version}

    def backend(self, site: Site, operator: Operator, settings: Settings) -> Backend:
        if site.device:
            return OnNpu(site, settings.timeout, roles.NPU_RUNNER)
        return Simulated(site, settings.timeout, operator)

    def check_source(self, text: str, needs_kernel: bool) -> None:
        refuse_other_languages(text, "tilelang", "TileLang")
        if re.search(r"\b(autotune|AutoTuner)\b", text):
            raise CandidateError(
                "the file uses TileLang's autotuner. List the options in SEARCH_SPACE instead"
            )
        if needs_kernel and not re.search(r"\bprim_func\b", text):
            raise CandidateError("the file defines no @T.prim_func kernel")


class Simulated(Backend):
    # The simulator is native code, so it can also take a sample near the real shape.
    has_native = True

    def __init__(self, site: Site, timeout: float, operator: Operator) -> None:
        super().__init__(site, timeout)
        if any(tensor.dtype == "bfloat16" for case in operator.cases for tensor in case.tensors):
            raise BadInput(
                f"{operator.name} has bfloat16 tensors, which TileLang's simulator takes for float16. "
                "It can only be judged on a device"
            )
        large = any(case.most_elements >= INT32_LIMIT for case in operator.cases)
        self.notes = (_UNSEEN, _LARGE) if large else (_UNSEEN,)

    def attempt(self, assignment: Assignment, reference: Reference) -> Attempt:
        return _SimulatedAttempt(self, assignment, reference)


class _SimulatedAttempt(OfflineAttempt):
    @cached_property
    def compiler(self) -> roles.Simulation:
        return self.start(roles.SIMULATION, platform=_platform(self.assignment.target))

    def repeating_loops(self, build: Build, case: Case) -> set[int]:
        return set(self.compiler.repeating_loops())

    def run(self, parcel: Parcel, native: bool = False, muted: bool = False) -> Execution:
        return self.compiler.run(parcel, muted)


def _platform(target: Target) -> str:
    """TileLang's name for the chip's generation."""
    if not target.arch.startswith("Ascend910"):
        raise BadInput(
            f"with no device, TileLang kernels can be judged for the 910B and 910C, not the {target.title}"
        )
    return "A2" if target.arch.startswith("Ascend910B") else "A3"


LANGUAGE = TileLang()
