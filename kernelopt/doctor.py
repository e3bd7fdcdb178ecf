"""Looks at what this machine can do. It installs nothing and calls no model."""

import platform
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from typing import Literal

from kernelopt.errors import KerneloptError
from kernelopt.history.database import Database
from kernelopt.languages.registry import find_language
from kernelopt.languages.triton import install as toolchains
from kernelopt.languages.triton.roles import INSTALLATION
from kernelopt.launch.launcher import Launcher
from kernelopt.launch.local import LocalHost
from kernelopt.launch.protocol import WorkerLost
from kernelopt.records.machine import Machine, Toolchain
from kernelopt.records.progress import Progress
from kernelopt.settings import Settings
from kernelopt.sites import connect
from kernelopt.targets.devices import installed_version, probe_machine
from kernelopt.targets.native import HOW_TO_INSTALL, native_tools
from kernelopt.targets.stack import ASCEND_STACK, review

State = Literal["ok", "note", "problem"]


@dataclass(frozen=True)
class Finding:
    subject: str
    state: State
    detail: str


def examine(settings: Settings) -> list[Finding]:
    machines = cache(lambda: _machines(settings))
    there = f" on {settings.host}" if settings.host else ""
    checks: dict[str, Callable[[], tuple[State, str]]] = {
        "python": lambda: ("ok", f"{platform.python_version()} on {platform.system()} {platform.machine()}"),
        "torch": _torch,
        "Ascend toolchain": lambda: _toolchain(toolchains.ASCEND, settings),
        "GPU toolchain": lambda: _toolchain(toolchains.UPSTREAM, settings),
        "TileLang": lambda: ("note", find_language("tilelang").status()),
        "PyPTO": lambda: ("note", find_language("pypto").status()),
        "native check": _native,
        "sandbox": lambda: _sandbox(settings),
        "devices" + there: lambda: _devices(*machines()),
        "Ascend versions" + there: lambda: _stack(machines()[0]),
        "history": lambda: _history(settings),
        "model": lambda: _model(settings),
    }
    findings = []
    for subject, check in checks.items():
        try:
            findings.append(Finding(subject, *check()))
        except (KerneloptError, WorkerLost) as error:
            findings.append(Finding(subject, "problem", str(error)))
    return findings


def _model(settings: Settings) -> tuple[State, str]:
    return ("ok", settings.model) if settings.model else ("note", "none named; runs draft and tune only")


def _torch() -> tuple[State, str]:
    version = installed_version("torch")
    if version and tuple(map(int, version.split(".")[:2])) >= (2, 7):
        return "ok", version
    return "problem", f"{version or 'not installed'}; kernelopt needs 2.7 or later"


def _toolchain(recipe: toolchains.Recipe, settings: Settings) -> tuple[State, str]:
    toolchain = toolchains.find_toolchain(recipe)
    if toolchain is None:
        return "note", toolchains.outlook(recipe)
    with (
        closing(Launcher(LocalHost(toolchain, None, settings.memory_gib, settings.sandbox))) as launcher,
        launcher.worker(INSTALLATION, settings.timeout) as worker,
    ):
        description = worker.describe(ascend=recipe is toolchains.ASCEND)
    return "ok", f"{description}, in {toolchain.folder or 'this environment'}"


def _native() -> tuple[State, str]:
    if tools := native_tools():
        return "ok", tools["mlir-opt"]
    return "note", f"off, so Ascend kernels are checked at smaller shapes. To turn it on: {HOW_TO_INSTALL}"


def _sandbox(settings: Settings) -> tuple[State, str]:
    if not settings.sandbox:
        return "note", "switched off in the settings"
    with closing(LocalHost(Toolchain(sys.executable), None, settings.memory_gib, True)) as host:
        if host.sandboxed:
            return "ok", "bubblewrap: candidates get no network and a read-only system"
    return "note", "off: bubblewrap is missing or not allowed here, so candidates run with your rights"


def _devices(ascend: Machine, nvidia: Machine) -> tuple[State, str]:
    if ascend.trouble:
        return "problem", f"an NPU is present, but {ascend.trouble}"
    if names := [device.name for device in (*ascend.devices, *nvidia.devices)]:
        return "ok", ", ".join(names)
    return "note", "none; Ascend times are estimated, GPU times not given"


def _stack(machine: Machine) -> tuple[State, str]:
    versions = machine.versions
    if not (machine.devices or machine.trouble or versions.keys() & {"cann", "torch-npu"}):
        return "note", "no CANN and no torch-npu, which only a device needs"
    problems, doubts = review(versions)
    installed = [f"{name} {versions[name]}" for name in ASCEND_STACK if name in versions]
    detail = "; ".join([*problems, *doubts, f"found {', '.join(installed)}"])
    if problems:
        return "problem", detail
    return "note" if doubts else "ok", detail


def _machines(settings: Settings) -> tuple[Machine, Machine]:
    if not settings.host:
        return probe_machine("ascend"), probe_machine("nvidia")
    with closing(connect(settings, Progress())) as remote:
        return remote.probe_machine("ascend", True), remote.probe_machine("nvidia", True)


def _history(settings: Settings) -> tuple[State, str]:
    with closing(Database(settings.db, create=False)) as database:
        return "ok", database.name + ("" if database.exists else " (made by the first run)")
