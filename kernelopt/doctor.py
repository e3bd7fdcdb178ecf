"""Looks at what this machine can do. It installs nothing and calls no model."""

import platform
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Literal

from kernelopt.errors import KerneloptError
from kernelopt.history.database import Database
from kernelopt.launch.local import LocalLauncher
from kernelopt.launch.protocol import WorkerLost
from kernelopt.settings import Settings
from kernelopt.targets import toolchains
from kernelopt.targets.cards import npu_present, visible_cards
from kernelopt.targets.native import HOW_TO_INSTALL, native_tools

State = Literal["ok", "note", "problem"]


@dataclass(frozen=True)
class Finding:
    subject: str
    state: State
    detail: str


def examine(settings: Settings) -> list[Finding]:
    checks: dict[str, Callable[[], tuple[State, str]]] = {
        "python": lambda: ("ok", f"{platform.python_version()} on {platform.system()} {platform.machine()}"),
        "torch": _torch,
        "Ascend toolchain": lambda: _toolchain(toolchains.ASCEND, settings),
        "GPU toolchain": lambda: _toolchain(toolchains.UPSTREAM, settings),
        "native check": _native,
        "sandbox": lambda: _sandbox(settings),
        "cards": _cards,
        "history": lambda: _history(settings),
        "model": lambda: (
            ("ok", settings.model) if settings.model else ("note", "none named; runs draft and tune only")
        ),
    }
    findings = []
    for subject, check in checks.items():
        try:
            findings.append(Finding(subject, *check()))
        except (KerneloptError, WorkerLost) as error:
            findings.append(Finding(subject, "problem", str(error)))
    return findings


def _torch() -> tuple[State, str]:
    version = toolchains.installed_version("torch")
    if version and tuple(map(int, version.split(".")[:2])) >= (2, 7):
        return "ok", version
    return "problem", f"{version or 'not installed'}; kernelopt needs 2.7 or later"


def _toolchain(recipe: toolchains.Recipe, settings: Settings) -> tuple[State, str]:
    toolchain = toolchains.find_toolchain(recipe)
    if toolchain is None:
        return "note", toolchains.outlook(recipe)
    with (
        closing(LocalLauncher(toolchain, None, settings.memory_gib, settings.sandbox)) as launcher,
        launcher.worker("health:Health", trusted=False) as worker,
    ):
        found = worker.call("toolchain", str, settings.timeout, ascend=recipe is toolchains.ASCEND)
    return "ok", f"{found}, in {toolchain.folder or 'this environment'}"


def _native() -> tuple[State, str]:
    if tools := native_tools():
        return "ok", tools["mlir-opt"]
    return "note", f"off, so Ascend kernels are checked at smaller shapes. To turn it on: {HOW_TO_INSTALL}"


def _sandbox(settings: Settings) -> tuple[State, str]:
    if not settings.sandbox:
        return "note", "switched off in the settings"
    with closing(
        LocalLauncher(toolchains.Toolchain(sys.executable), None, settings.memory_gib, True)
    ) as launcher:
        if launcher.sandboxed:
            return "ok", "bubblewrap: candidates get no network and a read-only system"
    return "note", "off: bubblewrap is missing or not allowed here, so candidates run with your rights"


def _cards() -> tuple[State, str]:
    names = [card.name for card in visible_cards()]
    if npu_present():
        return "note", ", ".join([*names, "an NPU, which kernelopt cannot run on yet"])
    return (
        ("ok", ", ".join(names))
        if names
        else ("note", "none; Ascend times are estimated, GPU times not given")
    )


def _history(settings: Settings) -> tuple[State, str]:
    with closing(Database(settings.db, create=False)) as database:
        return "ok", database.name + ("" if database.exists else " (made by the first run)")
