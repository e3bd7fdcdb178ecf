"""What a machine has to run workers with."""

from dataclasses import dataclass, field
from pathlib import Path

from kernelopt.records.target import Target


@dataclass(frozen=True)
class Toolchain:
    python: str
    folder: Path | None = None
    """Goes first on the worker's path. None if the environment has the toolchain."""
    variables: dict[str, str] = field(default_factory=dict, hash=False)
    """For the workers' environment. The sandbox can read the folders that they name."""


@dataclass(frozen=True)
class Device:
    uuid: str
    """What makes it the only visible one. For an NPU, its number."""
    name: str

    @property
    def is_npu(self) -> bool:
        return self.name.startswith("Ascend")

    def is_a(self, target: Target) -> bool:
        if self.is_npu:
            return target.vendor == "ascend" and self.name.startswith(target.device_name or target.arch)
        return target.name in self.name.lower().replace("-", " ").split()


@dataclass(frozen=True)
class Machine:
    devices: tuple[Device, ...] = ()
    """Of one vendor, in the order that --device counts them."""
    trouble: str = ""
    """Why devices that seem to be there cannot be used."""
    versions: dict[str, str] = field(default_factory=dict)
    native_tools: dict[str, str] | None = None
