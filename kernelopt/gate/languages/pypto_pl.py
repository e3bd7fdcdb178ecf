"""The `@pl.jit` dialect of hw-native-sys/pypto, from an installation that the user supplies."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernelopt.errors import BadInput, EnvironmentTrouble, Fault
from kernelopt.gate.backend import Backend, CaseTime
from kernelopt.gate.judge import Judge
from kernelopt.gate.readiness import try_out
from kernelopt.launch.launcher import Launcher, Worker
from kernelopt.launch.protocol import START_SECONDS, WorkerLost
from kernelopt.records.execution import Assignment, Baseline, Build, Execution, Measurement, Parcel
from kernelopt.records.machine import Card, Toolchain
from kernelopt.records.operator import Case, Operator, Sample
from kernelopt.records.progress import Progress
from kernelopt.records.target import Target
from kernelopt.records.verdict import Evidence
from kernelopt.resources import PACKAGE
from kernelopt.settings import Settings

if TYPE_CHECKING:
    from kernelopt.gate.setup import Site

_WORKERS = "candidate.pypto_pl"
_PERHAPS: Any = Execution | None
_OTHER_DIALECTS = {
    "none": "has no pypto",
    "cann": "has CANN's PyPTO (@pypto.frontend.jit), for which --language pypto alone is enough",
    "unknown": "has a pypto without pypto.language",
}


class PyptoPl:
    name = "pypto-pl"

    def install(self, progress: Progress, agree: Callable[[str], bool]) -> None:
        raise BadInput(f"hw-native-sys/pypto is {self.status()}")

    def status(self) -> str:
        return "never installed by kernelopt; --pypto-python names the Python that has it"

    def toolchain(
        self, target: Target, card: Card | None, settings: Settings, progress: Progress
    ) -> Toolchain:
        given = str(settings.pypto_python)
        if not (found := shutil.which(Path(given).expanduser())):
            raise BadInput(f"--pypto-python {given}: no such program. Name a Python, such as VENV/bin/python")
        # A link is not followed, because that would leave its virtual environment.
        python = Path(found).absolute()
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

    def versions(
        self, launcher: Launcher, target: Target, card: Card | None, timeout: float
    ) -> dict[str, str]:
        platform = platform_of(target, card)
        found = try_out(launcher, target, card, timeout) | {"platform": platform}
        found.update(_ask(launcher, platform, "versions", dict[str, str], timeout))
        return found

    def backend(self, site: "Site", operator: Operator, settings: Settings) -> Backend:
        return _Backend(site, settings)

    def check_source(self, text: str, needs_kernel: bool) -> None:
        if re.search(r"^\s*@(pypto\.)?frontend\.jit\b|^\s*@pypto\.jit\b", text, re.M):
            raise Fault(
                "the file is in the dialect of CANN's PyPTO (@pypto.frontend.jit), and --pypto-python "
                "stands for the @pl.jit dialect. Leave --pypto-python out"
            )
        if other := re.search(r"^\s*(?:import|from) (tilelang|triton)\b", text, re.M):
            raise Fault(f"the file imports {other[1]}, and the language is PyPTO. Pass --language {other[1]}")
        if needs_kernel and not re.search(r"\bjit\b", text):
            raise Fault("the file defines no @pl.jit kernel")


def platform_of(target: Target, card: Card | None) -> str:
    """PyPTO's name for it."""
    return ("a5" if target.arch.startswith("Ascend950") else "a2a3") + "sim" * (card is None)


def _probe(python: Path, given: str) -> list[str]:
    """Gives the folders of its installation."""
    script = PACKAGE / "worker/candidate/pypto_pl/probe.py"
    try:
        done = subprocess.run(
            [python, script], stdin=subprocess.DEVNULL, capture_output=True, timeout=START_SECONDS, check=True
        )
        found = json.loads(done.stdout.splitlines()[-1])
        dialect, missing, folders = found["dialect"], found["missing"], list(found["folders"])
    except (OSError, subprocess.SubprocessError, ValueError, LookupError, TypeError):
        raise BadInput(f"--pypto-python {given} is not a working Python of version 3.10 or later") from None
    if dialect != "pl":
        raise EnvironmentTrouble(
            f"--pypto-python {given} {_OTHER_DIALECTS[dialect]}. "
            "The option names a Python in which you have built hw-native-sys/pypto"
        )
    if missing:
        raise EnvironmentTrouble(f"--pypto-python {given} has no {' and no '.join(missing)}")
    return folders


def _ask(launcher: Launcher, platform: str, method: str, returns: Any, timeout: float) -> Any:
    """Where a candidate would run, so that the sandbox is tried too."""
    try:
        with launcher.worker(f"{_WORKERS}.health:Health", False, platform=platform) as health:
            return health.call(method, returns, timeout)
    except (Fault, WorkerLost) as failure:
        sandbox = "\nIf it works outside kernelopt, try KERNELOPT_SANDBOX=false" * launcher.station.sandboxed
        raise EnvironmentTrouble(
            f"the PyPTO of --pypto-python fails on a first kernel for {platform}: "
            f"{str(failure).strip()[-800:]}{sandbox}"
        ) from None


class _Backend:
    device = "cpu"
    has_native = False
    time_model: int | None = None

    def __init__(self, site: "Site", settings: Settings) -> None:
        self.launcher, self.timeout, self.on_card = site.launcher, settings.timeout, bool(site.card)
        self.platform = platform_of(site.target, site.card)
        self.evidence: Evidence = "measured" if site.card else "none"
        self.baselines: tuple[Baseline, ...] = (Baseline("eager"), Baseline("compile")) * self.on_card
        self.always = str(settings.target).strip().lower() == self.platform
        self.shortfall: str = _ask(self.launcher, self.platform, "shortfall", str, self.timeout)
        if self.shortfall and self.on_card:
            raise EnvironmentTrouble(
                f"PyPTO cannot use the card: {self.shortfall}. --device none goes without the card"
            )
        with self.exclusive():
            _ask(self.launcher, self.platform, "compile" if self.shortfall else "run", None, self.timeout)
        self.notes = self._notes("ptoas" in site.versions)

    def exclusive(self) -> AbstractContextManager[object]:
        return self.launcher.exclusive() if self.on_card else nullcontext()

    def attempt(self, assignment: Assignment, judge: Judge) -> "_Attempt":
        return _Attempt(self, assignment, judge)

    def _notes(self, assembles: bool) -> tuple[str, ...]:
        if self.on_card:
            return (
                "Its time is the one that PyPTO's runtime reports, with L2 as the run left it and without "
                "the copies of host tensors to the card and back. The baselines are timed with a cold L2.",
            )
        unseen = "a card's rounding, synchronisation within a core, or what only CANN's compiler refuses"
        if not self.shortfall:
            return (
                f"Values come from PyPTO's simulator and kernelopt's interpreter. Neither shows {unseen}.",
            )
        notes = (
            f"PyPTO's simulator {self.platform} has not run: {self.shortfall}. Values come from kernelopt's "
            f"interpreter of PyPTO's IR, which does not show {unseen}.",
            "Without ptoas, a type, layout or alignment that an instruction refuses may pass.",
        )
        return notes[: 2 - assembles]


class _Attempt(ExitStack):
    def __init__(self, backend: _Backend, assignment: Assignment, judge: Judge) -> None:
        super().__init__()
        self._backend, self._assignment, self._judge = backend, assignment, judge
        self._timeout = backend.timeout
        self._begun: dict[Sample, Callable[[], Build]] = {}
        self._loops: dict[int, set[int]] = {}

    def begin(self, samples: list[Sample]) -> None:
        if (real := samples[0]) not in self._begun:
            parcel = self._judge.shapes(real)
            self._begun[real] = self._compiler.begin("build", Build, self._timeout, parcel=parcel)

    def compile(self, real: Sample, case: Case | None) -> Build:
        self.begin([real])
        build = self._begun.pop(real)()
        self._loops[id(case)] = self._compiler.call("loops", set[int], self._timeout)
        return build

    def repeating_loops(self, build: Build, case: Case) -> set[int]:
        return self._loops[id(case)]

    def run(self, parcel: Parcel, native: bool = False, muted: bool = False) -> Execution:
        first = self._runner.call("run", Execution, self._timeout, parcel=parcel, muted=muted)
        if muted or self._backend.shortfall or self._judge.compare(first.parcel):
            return first
        again: Execution | None = self._runner.call("run_again", _PERHAPS, self._timeout, parcel=parcel)
        if not again or again.engine == first.engine:
            return again or first
        if problem := self._judge.compare(again.parcel):
            raise Fault(
                f"it is right in the interpreter and wrong on {self._backend.platform}, so the cause may lie "
                f"in PyPTO's code generation or runtime. There, {problem}"
            )
        return replace(again, engine=f"interpreter and {self._backend.platform}")

    def time(self, real: Sample, case: Case, build: Build, baselines: bool) -> CaseTime | None:
        if not self._backend.on_card:
            return None
        timed, times_us = self._runner.call(
            "run_timed", tuple[Execution, list[float]], self._timeout, parcel=self._judge.deal(real)
        )
        if problem := self._judge.compare(timed.parcel):
            raise Fault(f"called as it was timed, on new values, {problem}")
        if not all(times_us):
            raise EnvironmentTrouble("PyPTO's runtime reports no time on the card. Build it with SIMPLER_DFX")
        host = self._runner.call("on_host", Measurement, self._timeout, parcel=self._judge.lend(real))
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
    def _compiler(self) -> Worker:
        return self._start("host:Compiler")

    @cached_property
    def _runner(self) -> Worker:
        backend = self._backend
        self.enter_context(backend.exclusive())
        if backend.on_card:
            return self._start("running:Card")
        return self._start("running:Runner", shortfall=backend.shortfall, always=backend.always)

    def _start(self, role: str, **arguments: object) -> Worker:
        arguments |= {"assignment": self._assignment, "platform": self._backend.platform}
        return self.enter_context(self._backend.launcher.worker(f"{_WORKERS}.{role}", False, **arguments))


LANGUAGE = PyptoPl()
