"""Why a kernel takes as long as it does."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Diagnosis:
    """Where the time of one launch goes, from the time model or from an NPU's profiler."""

    kernel: str
    time_us: float
    programs: int
    busy_us: dict[str, float]
    """For the `load`, `store`, `vector`, `cube` and `scalar` pipes, and for `memory` and the `launch`."""
    pipelining: Literal["on", "off", "lost"]
    """Lost, if the compiler gave it up to make the tiles fit."""
    scalar_lines: tuple[int, ...] = ()
    """Source lines that became loops over single elements. 0 stands for an unknown line."""
    unknown_lines: tuple[int, ...] = ()
    """Loops whose trip count depends on data."""
    bottleneck: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "bottleneck", max(self.busy_us, key=self.busy_us.__getitem__, default=""))
