"""Looks at what this machine can do. It installs nothing and calls no model."""

import platform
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
        "Ascend toolchain": lambda: _toolchain(toolchains.ASCEND),
        "GPU toolchain": lambda: _toolchain(toolchains.UPSTREAM),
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


def _toolchain(recipe: toolchains.Recipe) -> tuple[State, str]:
    toolchain = toolchains.find_toolchain(recipe)
    if toolchain is None:
        return "note", toolchains.outlook(recipe)
    with (
        closing(LocalLauncher(toolchain, None)) as launcher,
        launcher.worker("health:Health", trusted=True) as worker,
    ):
        found = worker.call("toolchain", str, 120, ascend=recipe is toolchains.ASCEND)
    return "ok", f"{found}, in {toolchain.folder or 'this environment'}"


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
