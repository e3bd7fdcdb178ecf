"""The gate's answer."""

from dataclasses import dataclass, field
from typing import Literal

from kernelopt.records.diagnosis import Diagnosis
from kernelopt.records.domain import Domain
from kernelopt.records.execution import Choice, Training

Stage = Literal["reply", "static", "compile", "correctness", "benchmark"]
Evidence = Literal["measured", "estimated", "none"]

VENDOR_TIME_MODEL = 1000
"""In place of a version of ours, for the time model that comes with CANN's PyPTO."""
FASTER = 1.02
"""A smaller change of time is no gain."""
# A time under this share of the floor is more than results that stay in L2 can explain.
_FLOOR_SHARE = 0.8


@dataclass(frozen=True)
class CaseTiming:
    time_us: float
    baseline_us: dict[str, float]
    kernel_us: dict[str, float] = field(default_factory=dict)
    """In each of the candidate's kernels, where that is known."""
    floor_us: float = 0.0


@dataclass(frozen=True)
class Timing:
    """Microseconds for one call. Over several cases, geometric means."""

    time_us: float
    baseline_us: dict[str, float]
    speedup: float | None
    """Over the fastest baseline. The vendor's time model has none."""
    floor_us: float
    """The largest of bytes over peak bandwidth, matrix FLOPs over the peak rate, and one launch."""
    kernel_share: float | None
    """How much of the time is spent in the candidate's own kernels, where that is known."""
    profile: tuple[str, ...]
    time_model: int | None = None
    """The version of the time model, for an estimate."""
    range_us: tuple[float, float] | None = None
    """Where the true time of an estimate should lie."""
    diagnosis: tuple[Diagnosis, ...] = ()
    """For each kernel of the slowest case."""
    wall_us: dict[str, float] = field(default_factory=dict)
    """With the host's launch cost, for the `kernel` and each baseline."""
    cases: tuple[CaseTiming, ...] = ()
    speedup_range: tuple[float, float] | None = None
    """Where the true speed-up of an estimate should lie."""
    training: dict[str, Training] = field(default_factory=dict)
    """With `--grad`, for the `kernel` and each baseline. Of several cases, the memory is the largest's."""

    @property
    def improved(self) -> bool:
        return (self.speedup_range[0] if self.speedup_range else self.speedup or 0) > 1

    @property
    def below_floor(self) -> bool:
        """In any case. The floor then counts work that a kernel can skip, such as masked keys."""
        # The time model lets more of the results stay in L2.
        share = _FLOOR_SHARE / (2 if self.time_model else 1)
        times: list[Timing | CaseTiming] = [self, *self.cases]
        return any(each.time_us < share * each.floor_us for each in times)


@dataclass(frozen=True)
class KernelReport:
    name: str
    grid: tuple[int, int, int]
    memory: dict[str, int]
    """Peak bytes in each on-chip memory."""
    resources: dict[str, int] = field(default_factory=dict)
    """On a GPU, what is known of each lane's `registers` and `scratch_bytes`, and of `waves_per_simd`."""


@dataclass(frozen=True)
class Verdict:
    evidence: Evidence
    stage: Stage | None = None
    """The stage that rejected; None for a pass."""
    message: str = ""
    timing: Timing | None = None
    kernels: tuple[KernelReport, ...] = ()
    compiled: tuple[str, ...] = ()
    checked: tuple[str, ...] = ()
    """The samples whose values were compared."""
    unchecked: tuple[str, ...] = ()
    """The kernels that run at the real shape and in no sample."""
    choices: dict[str, Choice] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    rules: str = ""
    """The flags that changed how it was judged, tolerances among them."""
    degenerate: bool = False
    """The operator ignores its input. Leave it out of means."""
    domain: Domain | None = None
    """The calls that a kernel which passed is valid for. Without one, it is valid for its cases alone."""

    @property
    def passed(self) -> bool:
        return self.stage is None

    @property
    def memory(self) -> dict[str, int]:
        """Peak bytes in each on-chip memory, over all kernels."""
        names = dict.fromkeys(name for kernel in self.kernels for name in kernel.memory)
        return {name: max(kernel.memory.get(name, 0) for kernel in self.kernels) for name in names}

    @property
    def time_us(self) -> float | None:
        return self.timing.time_us if self.timing else None

    @property
    def speedup(self) -> float | None:
        return self.timing.speedup if self.timing else None

    @property
    def merit(self) -> float:
        """Higher is faster, among the rounds of one run. A speed-up would add the baselines' noise."""
        return 1 / self.timing.time_us if self.timing else 0.0
