"""Triton, and Triton-Ascend for an Ascend target."""

import re
from collections.abc import Callable

from kernelopt.errors import CandidateError
from kernelopt.gate.backend import Backend
from kernelopt.gate.on_npu import OnNpu
from kernelopt.gate.readiness import try_out
from kernelopt.gate.site import Site
from kernelopt.languages.triton import roles
from kernelopt.languages.triton.on_gpu import OnGpu
from kernelopt.languages.triton.without_device import WithoutDevice
from kernelopt.launch.launcher import Launcher
from kernelopt.records.machine import Device, Toolchain
from kernelopt.records.operator import Operator
from kernelopt.records.progress import Progress
from kernelopt.records.target import Target
from kernelopt.settings import Settings
from kernelopt.targets.toolchains import ASCEND, UPSTREAM, ensure_toolchain, find_toolchain, recipe_for


class Triton:
    name = "triton"

    def install(self, progress: Progress, agree: Callable[[str], bool]) -> None:
        for recipe in (ASCEND, UPSTREAM):
            ensure_toolchain(recipe, progress)

    def status(self) -> str:
        found = [each.name for each in (ASCEND, UPSTREAM) if find_toolchain(each)]
        return f"installed: {', '.join(found)}" if found else "not installed"

    def toolchain(
        self, target: Target, device: Device | None, settings: Settings, progress: Progress
    ) -> Toolchain:
        return ensure_toolchain(recipe_for(target), progress, bool(device and device.is_npu))

    def versions(
        self, launcher: Launcher, target: Target, device: Device | None, timeout: float
    ) -> dict[str, str]:
        return try_out(launcher, target, device, timeout)

    def backend(self, site: Site, operator: Operator, settings: Settings) -> Backend:
        if not site.device:
            return WithoutDevice(site, settings.timeout)
        if not site.device.is_npu:
            return OnGpu(site, settings.timeout)
        backend = OnNpu(site, settings.timeout, roles.NPU_RUNNER)
        # Beside an NPU, only the device itself can compile.
        backend.follower = roles.FOLLOWER
        return backend

    def check_source(self, text: str, needs_kernel: bool) -> None:
        if other := re.search(r"^\s*(?:import|from) (tilelang|pypto)\b", text, re.M):
            raise CandidateError(
                f"the file imports {other[1]}, and the language is Triton. Pass --language {other[1]}"
            )
        if needs_kernel and not re.search(r"\bjit\b", text):
            raise CandidateError("the file defines no @triton.jit kernel")


LANGUAGE = Triton()
