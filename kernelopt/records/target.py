"""What is known about a chip."""

from dataclasses import dataclass, field
from typing import Literal

# Between CUDA events, a kernel with next to no work takes a little more than this on an H100 or H200.
_GPU_LAUNCH_US = 3.0


@dataclass(frozen=True)
class Target:
    name: str
    vendor: Literal["ascend", "nvidia", "amd"]
    title: str
    arch: str
    """The name that the compiler knows it by."""
    cores: int
    """Vector cores, multiprocessors or compute units."""
    bandwidth_gb_s: float
    matrix_tflops: dict[str, float]
    """Dense rates for `half`, `tf32` and `float32`."""
    on_chip_kib: dict[str, int]
    l2_mib: int
    cube_cores: int = 0
    mhz: int = 0
    device_name: str = ""
    """How the names of its devices begin, if not with `arch`."""
    aliases: tuple[str, ...] = ()
    time_model: dict[str, float] = field(default_factory=dict)

    @property
    def evidence_without_device(self) -> Literal["estimated", "none"]:
        return "estimated" if self.time_model else "none"

    @property
    def launch_us(self) -> float:
        """The least device time of any kernel."""
        return self.time_model.get("launch_us", _GPU_LAUNCH_US)

    @property
    def device(self) -> str:
        """What torch calls its devices."""
        return "npu" if self.vendor == "ascend" else "cuda"

    def memory_use(self, used: dict[str, int]) -> str:
        """Bytes used of each on-chip memory, in words."""
        room = self.on_chip_kib
        return ", ".join(
            f"{name} {size / 1024:.1f} of {room[name]} KiB" for name, size in used.items() if name in room
        )
