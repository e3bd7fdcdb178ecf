"""Where gates run."""

from dataclasses import dataclass

from kernelopt.launch.launcher import Launcher
from kernelopt.records.machine import Device
from kernelopt.records.target import Target


@dataclass(frozen=True)
class Site:
    """A target with its toolchain and perhaps a device. It can serve many operators."""

    target: Target
    device: Device | None
    launcher: Launcher
    versions: dict[str, str]
    native_tools: dict[str, str] | None
