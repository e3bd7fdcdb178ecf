"""The seam for a kernel language: its toolchain, and the backend that it has for a site."""

import re
from collections.abc import Callable
from typing import Protocol

from kernelopt.errors import CandidateError
from kernelopt.gate.backend import Backend
from kernelopt.gate.readiness import try_out
from kernelopt.gate.site import Site
from kernelopt.records.machine import Device, Toolchain
from kernelopt.records.operator import Operator
from kernelopt.records.progress import Progress
from kernelopt.records.target import Target
from kernelopt.settings import Settings


class Language(Protocol):
    has_draft: bool = False
    """Whether kernelopt can write a first kernel in it, without a model."""
    has_interpreter: bool = False
    """Whether an exported kernel runs on CPU tensors under `TRITON_INTERPRET=1`."""
    takes_cpu_tensors: bool = False
    """Whether its own runtime moves a kernel's tensors to the device."""

    def install(self, progress: Progress, agree: Callable[[str], bool]) -> None:
        """`agree` shows a licence, and says whether the user accepts it."""

    def status(self) -> str:
        """One line on whether it is installed."""

    def api_folders(self) -> tuple[str, ...]:
        """Where the source of its API may be: absolute, or on the workers' Python path."""

    def toolchain(
        self, target: Target, device: Device | None, settings: Settings, progress: Progress
    ) -> Toolchain:
        """Raises EnvironmentTrouble, with the command that installs it, if it is missing."""

    def versions(self, site: Site, timeout: float) -> dict[str, str]:
        """Of the workers' software, for `site.versions`. Raises EnvironmentTrouble if it does not work."""
        return try_out(site.launcher, site.target, site.device, timeout)

    def backend(self, site: Site, operator: Operator, settings: Settings) -> Backend:
        """Raises BadInput for an operator or a target that it cannot judge."""

    def check_source(self, text: str, needs_kernel: bool) -> None:
        """`text` is the candidate, without comments, and the files that it imports. Raises CandidateError."""


def refuse_other_languages(text: str, package: str, title: str, name_the_flag: bool = False) -> None:
    """For `check_source`. `package` is the one that the language's own files import."""
    for other in re.findall(r"^\s*(?:import|from) (triton|tilelang|pypto)\b", text, re.M):
        if other != package:
            hint = f". Pass --language {other}" if name_the_flag else ""
            raise CandidateError(f"the file imports {other}, and the language is {title}{hint}")
