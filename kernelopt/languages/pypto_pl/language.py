"""The `@pl.jit` dialect of hw-native-sys/pypto, from an installation that the user supplies."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from kernelopt.errors import BadInput, CandidateError, EnvironmentTrouble
from kernelopt.gate.backend import Attempt, Backend, CaseTime, OfflineAttempt
from kernelopt.gate.site import Site
from kernelopt.languages.protocol import Language, refuse_other_languages
from kernelopt.languages.pypto_pl import roles
from kernelopt.launch.protocol import START_SECONDS, WorkerLost
from kernelopt.records.execution import Assignment, Baseline, Build, Execution, Parcel
from kernelopt.records.machine import Device, Toolchain
from kernelopt.records.operator import Case, Operator, Sample
from kernelopt.records.progress import Progress
from kernelopt.records.target import Target
from kernelopt.records.workers import Reference
from kernelopt.resources import PACKAGE
from kernelopt.settings import Settings

_OTHER_DIALECTS = {
    "none": "has no pypto",
    "cann": "has CANN's PyPTO (@pypto.frontend.jit), for which --language pypto alone is enough",
    "unknown": "has a pypto without pypto.language",
}


class PyptoPl(Language):
    takes_cpu_tensors = True

    def install(self, progress: Progress, agree: Callable[[str], bool]) -> None:
        raise BadInput(f"hw-native-sys/pypto is {self.status()}")

    def status(self) -> str:
        return "never installed by kernelopt; --pypto-python names the Python that has it"

    def api_folders(self) -> tuple[str, ...]:
        return ("pypto/language",)

    def toolchain(
        self, target: Target, device: Device | None, settings: Settings, progress: Progress
    ) -> Toolchain:
        if not settings.pypto_python:
            raise BadInput("--language pypto-pl needs --pypto-python, a Python with hw-native-sys/pypto")
        given = str(settings.pypto_python)
        if not (program := shutil.which(Path(given).expanduser())):
            raise BadInput(f"--pypto-python {given}: no such program. Name a Python, such as VENV/bin/python")
        # A link is not followed, because that would leave its virtual environment.
        python = Path(program).absolute()
        folders = _probe(python, given)
        beside = os.pathsep.join([str(python.parent), *os.get_exec_path()])
        ptoas = shutil.which("ptoas", path=beside)
        for tool in filter(None, (ptoas, shutil.which("g++-15"))):
            folders += [str(Path(tool).parent), str(Path(tool).resolve().parent.parent)]
        # Nothing reads this variable, but the sandbox shows the folders that it names.
        variables = {"KERNELOPT_PYPTO_FOLDERS": os.pathsep.join(folders)}
        if root := os.environ.get("PTOAS_ROOT") or (ptoas and Path(ptoas).parent):
            variables["PTOAS_ROOT"] = str(Path(root).absolute())
        return Toolchain(str(python), variables=variables)

    def versions(self, site: Site, timeout: float) -> dict[str, str]:
        versions = super().versions(site, timeout) | {"platform": platform_of(site.target, site.device)}
        with _installation(site, timeout) as installation:
            return versions | installation.versions()

    def backend(self, site: Site, operator: Operator, settings: Settings) -> Backend:
        return _PlBackend(site, settings)

    def check_source(self, text: str, needs_kernel: bool) -> None:
        if re.search(r"^\s*@(pypto\.)?frontend\.jit\b|^\s*@pypto\.jit\b", text, re.M):
            raise CandidateError(
                "the file is in the dialect of CANN's PyPTO (@pypto.frontend.jit), and --pypto-python "
                "stands for the @pl.jit dialect. Leave --pypto-python out"
            )
        refuse_other_languages(text, "pypto", "PyPTO", name_the_flag=True)
        if needs_kernel and not re.search(r"\bjit\b", text):
            raise CandidateError("the file defines no @pl.jit kernel")


def platform_of(target: Target, device: Device | None) -> str:
    """PyPTO's name for it."""
    chip = "a5" if target.arch.startswith("Ascend950") else "a2a3"
    return chip if device else f"{chip}sim"


def _probe(python: Path, given: str) -> list[str]:
    """Gives the folders of its installation."""
    script = PACKAGE / "languages/pypto_pl/worker/probe.py"
    try:
        done = subprocess.run(
            [python, script], stdin=subprocess.DEVNULL, capture_output=True, timeout=START_SECONDS, check=True
        )
        report = json.loads(done.stdout.splitlines()[-1])
        dialect, missing, folders = report["dialect"], report["missing"], list(report["folders"])
    except (OSError, subprocess.SubprocessError, ValueError, LookupError, TypeError):
        raise BadInput(f"--pypto-python {given} is not a working Python") from None
    if dialect != "pl":
        raise EnvironmentTrouble(
            f"--pypto-python {given} {_OTHER_DIALECTS[dialect]}. "
            "The option names a Python in which you have built hw-native-sys/pypto"
        )
    if missing:
        raise EnvironmentTrouble(f"--pypto-python {given} has no {' and no '.join(missing)}")
    return folders


@contextmanager
def _installation(site: Site, timeout: float) -> Iterator[roles.Installation]:
    """Where a candidate would run, so that the sandbox is tried too."""
    launcher, platform = site.launcher, platform_of(site.target, site.device)
    try:
        with launcher.worker(roles.INSTALLATION, timeout, platform=platform) as installation:
            yield installation
    except (CandidateError, WorkerLost) as failure:
        cause = str(failure).strip()[-800:]
        if launcher.host.sandboxed:
            cause += "\nIf it works outside kernelopt, try KERNELOPT_SANDBOX=false"
        raise EnvironmentTrouble(
            f"the PyPTO of --pypto-python fails on a first kernel for {platform}: {cause}"
        ) from None


class _PlBackend(Backend):
    def __init__(self, site: Site, settings: Settings) -> None:
        super().__init__(site, settings.timeout)
        self.platform = platform_of(site.target, site.device)
        if site.device:
            self.evidence, self.baselines = "measured", (Baseline("eager"), Baseline("compile"))
        self.always = str(settings.target).strip().lower() == self.platform
        with _installation(site, self.timeout) as installation:
            self.shortfall = installation.shortfall()
        if self.shortfall and site.device:
            raise EnvironmentTrouble(
                f"PyPTO cannot use the device: {self.shortfall}. --device none goes without the device"
            )
        with self.exclusive(), _installation(site, self.timeout) as installation:
            installation.try_first_kernel(runs=not self.shortfall)
        self.notes = self._notes("ptoas" in site.versions)

    def attempt(self, assignment: Assignment, reference: Reference) -> Attempt:
        return _PlAttempt(self, assignment, reference)

    def _notes(self, assembles: bool) -> tuple[str, ...]:
        if self.site.device:
            return (
                "Its time is the one that PyPTO's runtime reports, with L2 as the run left it and without "
                "the copies of host tensors to the device and back. The baselines are timed with a cold L2.",
            )
        unseen = "a device's rounding, synchronisation within a core, or what only CANN's compiler refuses"
        if not self.shortfall:
            return (
                f"Values come from PyPTO's simulator and kernelopt's interpreter. Neither shows {unseen}.",
            )
        not_simulated = (
            f"PyPTO's simulator {self.platform} has not run: {self.shortfall}. Values come from kernelopt's "
            f"interpreter of PyPTO's IR, which does not show {unseen}."
        )
        not_assembled = "Without ptoas, a type, layout or alignment that an instruction refuses may pass."
        return (not_simulated,) if assembles else (not_simulated, not_assembled)


class _PlAttempt(OfflineAttempt):
    backend: _PlBackend

    def __init__(self, backend: _PlBackend, assignment: Assignment, reference: Reference) -> None:
        super().__init__(backend, assignment, reference)
        self._loops: dict[int, set[int]] = {}

    def compile(self, real: Sample, case: Case | None) -> Build:
        build = super().compile(real, case)
        self._loops[id(case)] = set(self.compiler.loops())
        return build

    def repeating_loops(self, build: Build, case: Case) -> set[int]:
        return self._loops[id(case)]

    def run(self, parcel: Parcel, native: bool = False, muted: bool = False) -> Execution:
        first = self._runner.run(parcel, muted)
        if muted or self.backend.shortfall or self.reference.compare(first.parcel):
            return first
        again = self._runner.run_again(parcel)
        if not again or again.engine == first.engine:
            return again or first
        if problem := self.reference.compare(again.parcel):
            raise CandidateError(
                f"it is right in the interpreter and wrong on {self.backend.platform}, so the cause may lie "
                f"in PyPTO's code generation or runtime. There, {problem}"
            )
        return replace(again, engine=f"interpreter and {self.backend.platform}")

    def time(self, real: Sample, case: Case, build: Build, baselines: bool) -> CaseTime | None:
        if not self.backend.site.device:
            return None
        timed, times_us = self._device_runner.run_timed(self.reference.inputs_with_expected(real))
        self.require_right_as_timed(timed)
        if not all(times_us):
            raise EnvironmentTrouble(
                "PyPTO's runtime reports no time on the device. Build it with SIMPLER_DFX"
            )
        host = self._device_runner.on_host(self.reference.inputs_only(real))
        # Otherwise a cast or a copy would be free once it was moved to the host.
        left_us = host.time_us if build.calls or not times_us else 0.0
        profile = [f"{name}: {us:.1f} us" for name, us in zip(timed.kernels, times_us, strict=True)]
        if build.calls:
            ops = ", ".join(call.op for call in build.calls)
            profile.append(f"left to torch, on the host: {left_us:.1f} us in {ops}")
        time_us = sum(times_us) + left_us
        wall_us = {"kernel": host.wall_us} if host.wall_us else {}
        return CaseTime(time_us, {}, sum(times_us) / time_us, tuple(profile), wall_us=wall_us)

    @cached_property
    def compiler(self) -> roles.Compiler:
        return self.start(roles.COMPILER, platform=self.backend.platform)

    @cached_property
    def _device_runner(self) -> roles.DeviceRunner:
        self.enter_context(self.backend.exclusive())
        return self.start(roles.DEVICE_RUNNER, platform=self.backend.platform)

    @cached_property
    def _runner(self) -> roles.Runner:
        backend = self.backend
        if backend.site.device:
            return self._device_runner
        return self.start(
            roles.RUNNER, platform=backend.platform, shortfall=backend.shortfall, always=backend.always
        )


LANGUAGE = PyptoPl()
