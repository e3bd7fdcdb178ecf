"""Triton, and Triton-Ascend for an Ascend target."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from kernelopt.errors import Fault
from kernelopt.gate.backend import Backend
from kernelopt.gate.on_card import OnCard
from kernelopt.gate.on_npu import OnNpu
from kernelopt.gate.readiness import try_out
from kernelopt.gate.without_card import WithoutCard
from kernelopt.launch.launcher import Launcher
from kernelopt.records.machine import Card, Toolchain
from kernelopt.records.operator import Operator
from kernelopt.records.progress import Progress
from kernelopt.records.target import Target
from kernelopt.settings import Settings
from kernelopt.targets.toolchains import ASCEND, UPSTREAM, ensure_toolchain, find_toolchain, recipe_for

if TYPE_CHECKING:
    from kernelopt.gate.setup import Site


class Triton:
    name = "triton"

    def install(self, progress: Progress, agree: Callable[[str], bool]) -> None:
        for recipe in (ASCEND, UPSTREAM):
            ensure_toolchain(recipe, progress)

    def status(self) -> str:
        found = [each.name for each in (ASCEND, UPSTREAM) if find_toolchain(each)]
        return f"installed: {', '.join(found)}" if found else "not installed"

    def toolchain(
        self, target: Target, card: Card | None, settings: Settings, progress: Progress
    ) -> Toolchain:
        return ensure_toolchain(recipe_for(target), progress, bool(card and card.is_npu))

    def versions(
        self, launcher: Launcher, target: Target, card: Card | None, timeout: float
    ) -> dict[str, str]:
        return try_out(launcher, target, card, timeout)

    def backend(self, site: "Site", operator: Operator, settings: Settings) -> Backend:
        if site.card:
            return (OnNpu if site.card.is_npu else OnCard)(site.launcher, settings.timeout)
        return WithoutCard(site.target, site.launcher, settings.timeout, site.native_tools)

    def check_source(self, text: str, needs_kernel: bool) -> None:
        if other := re.search(r"^\s*(?:import|from) (tilelang|pypto)\b", text, re.M):
            raise Fault(
                f"the file imports {other[1]}, and the language is Triton. Pass --language {other[1]}"
            )
        if needs_kernel and not re.search(r"\bjit\b", text):
            raise Fault("the file defines no @triton.jit kernel")


LANGUAGE = Triton()
