"""Triton, and Triton-Ascend for an Ascend target."""

import re
from collections.abc import Callable

from kernelopt.errors import CandidateError
from kernelopt.gate.backend import Backend
from kernelopt.gate.on_device import OnNpu
from kernelopt.gate.site import Site
from kernelopt.languages.protocol import Language, refuse_other_languages
from kernelopt.languages.triton import roles
from kernelopt.languages.triton.install import ASCEND, UPSTREAM, ensure_toolchain, find_toolchain, recipe_for
from kernelopt.languages.triton.on_gpu import OnGpu
from kernelopt.languages.triton.without_device import WithoutDevice
from kernelopt.records.machine import Device, Toolchain
from kernelopt.records.operator import Operator
from kernelopt.records.progress import Progress
from kernelopt.records.target import Target
from kernelopt.settings import Settings


class Triton(Language):
    has_draft = True
    has_interpreter = True

    def install(self, progress: Progress, agree: Callable[[str], bool]) -> None:
        for recipe in (ASCEND, UPSTREAM):
            ensure_toolchain(recipe, progress)

    def status(self) -> str:
        installed = [recipe.name for recipe in (ASCEND, UPSTREAM) if find_toolchain(recipe)]
        return f"installed: {', '.join(installed)}" if installed else "not installed"

    def api_folders(self) -> tuple[str, ...]:
        return ("triton/language",)

    def toolchain(
        self, target: Target, device: Device | None, settings: Settings, progress: Progress
    ) -> Toolchain:
        return ensure_toolchain(recipe_for(target), progress, bool(device and device.is_npu))

    def backend(self, site: Site, operator: Operator, settings: Settings) -> Backend:
        if not site.device:
            return WithoutDevice(site, settings.timeout)
        if site.device.is_npu:
            return _TritonOnNpu(site, settings.timeout, roles.NPU_RUNNER)
        return OnGpu(site, settings.timeout)

    def check_source(self, text: str, needs_kernel: bool) -> None:
        refuse_other_languages(text, "triton", "Triton", name_the_flag=True)
        if needs_kernel and not re.search(r"\bjit\b", text):
            raise CandidateError("the file defines no @triton.jit kernel")


class _TritonOnNpu(OnNpu):
    # It has no offline compiler: beside an NPU, only the device itself can compile.
    follower = roles.FOLLOWER
    checks_empty_tensors = True


LANGUAGE = Triton()
