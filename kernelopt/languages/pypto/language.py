"""CANN's PyPTO, whose kernels are `@pypto.frontend.jit` functions."""

import re
from functools import cached_property

from kernelopt.errors import BadInput, CandidateError, EnvironmentTrouble
from kernelopt.gate.backend import Attempt, Backend, CaseTime, OfflineAttempt, left_to_torch
from kernelopt.gate.on_device import OnNpu
from kernelopt.gate.site import Site
from kernelopt.languages.protocol import Language, refuse_other_languages
from kernelopt.languages.pypto import roles
from kernelopt.languages.pypto.install import COMMAND, VERSION, find_pypto, home, install_pypto, shortfall
from kernelopt.launch.protocol import WorkerLost
from kernelopt.records.execution import Assignment, Build, Execution, Parcel
from kernelopt.records.machine import Device, Toolchain
from kernelopt.records.operator import Case, Operator, Sample
from kernelopt.records.progress import Progress
from kernelopt.records.target import Target
from kernelopt.records.verdict import VENDOR_TIME_MODEL
from kernelopt.records.workers import Reference, Runner
from kernelopt.settings import Settings

_OTHER_DIALECT = re.compile(r"\bpypto\.language\b|^\s*from pypto import .*\blanguage\b|^\s*@pl\.", re.M)


class Pypto(Language):
    install = staticmethod(install_pypto)

    def status(self) -> str:
        if missing := shortfall():
            return f"{missing}; run `{COMMAND}`"
        return f"pypto {VERSION} in {home()}"

    def api_folders(self) -> tuple[str, ...]:
        return ("pypto",)

    def toolchain(
        self, target: Target, device: Device | None, settings: Settings, progress: Progress
    ) -> Toolchain:
        if not (device or target.name.startswith("910")):
            raise BadInput(f"with no device, PyPTO {VERSION} compiles for the 910B and 910C only")
        return find_pypto()

    def versions(self, site: Site, timeout: float) -> dict[str, str]:
        versions = super().versions(site, timeout)
        try:
            with site.launcher.worker(roles.INSTALLATION, timeout) as installation:
                return versions | {"pypto": installation.version(on_device=bool(site.device))}
        except (CandidateError, WorkerLost) as failure:
            raise EnvironmentTrouble(
                f"PyPTO does not start: {str(failure).strip()}\nRemove {home()}, and run: {COMMAND}"
            ) from None

    def backend(self, site: Site, operator: Operator, settings: Settings) -> Backend:
        if site.device:
            return OnNpu(site, settings.timeout, roles.NPU_RUNNER)
        return _WithoutDevice(site, settings.timeout)

    def check_source(self, text: str, needs_kernel: bool) -> None:
        if _OTHER_DIALECT.search(text):
            raise CandidateError(
                "the file is in the @pl.jit dialect of hw-native-sys/pypto, which is not CANN's PyPTO. "
                "Name the Python that has it with --pypto-python, or write @pypto.frontend.jit kernels"
            )
        refuse_other_languages(text, "pypto", "PyPTO")
        if re.search(r"\bcompile_stage\b", text):
            raise CandidateError("the file sets compile_stage, with which a kernel is not run on a device")
        if needs_kernel and not (re.search(r"\bjit\b", text) and re.search(r"\bfrontend\b", text)):
            raise CandidateError("the file defines no @pypto.frontend.jit kernel")


class _WithoutDevice(Backend):
    evidence = "estimated"
    time_model = VENDOR_TIME_MODEL
    notes = (
        "Values come from PyPTO's verify mode, which runs the graph before it is tiled, one trip of a loop "
        "after another. The generated code is neither built nor run, and races between trips and an NPU's "
        "rounding do not show.",
        "The time comes from the vendor's model of a 910B1, in PyPTO. It cannot be compared with "
        "kernelopt's own estimates, so there is no baseline.",
    )

    def attempt(self, assignment: Assignment, reference: Reference) -> Attempt:
        return _PyptoAttempt(self, assignment, reference)


class _PyptoAttempt(OfflineAttempt):
    @cached_property
    def compiler(self) -> roles.Compiler:
        return self.start(roles.COMPILER)

    @cached_property
    def _verifier(self) -> Runner:
        return self.start(roles.VERIFIER)

    def repeating_loops(self, build: Build, case: Case) -> set[int]:
        return set(self.compiler.repeating_loops())

    def run(self, parcel: Parcel, native: bool = False, muted: bool = False) -> Execution:
        return self._verifier.run(parcel, muted)

    def time(self, real: Sample, case: Case, build: Build, baselines: bool) -> CaseTime:
        parcel = self.reference.shapes(real)
        try:
            kernels = self.compiler.schedules(parcel)
        except WorkerLost as lost:
            raise CandidateError(
                f"{lost}. PyPTO's time model traces every tile, so larger tiles take it less time"
            ) from None
        kernels_us = sum(kernel.time_us for kernel in kernels)
        # The vendor's model knows nothing of torch, and work left to torch must not look free.
        rest = self.estimate_calls(build.calls, case)
        ops = [call.op for call in build.calls]
        profile = left_to_torch(rest.library_us, ops, ", by kernelopt's own model")
        time_us = (kernels_us + rest.library_us) or rest.time_us
        return CaseTime(time_us, {}, kernels_us / time_us, profile, diagnosis=tuple(kernels))


LANGUAGE = Pypto()
