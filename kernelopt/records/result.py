"""What `run` and `check` give back."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

from kernelopt.records.diagnosis import Diagnosis
from kernelopt.records.execution import Training
from kernelopt.records.rounds import Limit
from kernelopt.records.verdict import CaseTiming, Evidence, Stage, Verdict

_R = TypeVar("_R", bound="Result")


@dataclass(frozen=True, kw_only=True)
class Result:
    """The outcome of `optimize` or `check`, with the fields of `--json`. Times are in microseconds."""

    status: Literal["passed", "rejected", "paused", "error"]
    stage: Stage | None = None
    message: str = ""
    target: str | None = None
    evidence: Evidence | None = None
    time_us: float | None = None
    baseline_us: dict[str, float] = field(default_factory=dict)
    speedup: float | None = None
    improved: bool = False
    run: str | None = None
    kernel: str | None = None
    history: str | None = None
    floor_us: float | None = None
    kernel_share: float | None = None
    range_us: tuple[float, float] | None = None
    """Where the true time of an estimate should lie."""
    speedup_range: tuple[float, float] | None = None
    """The same for its speed-up. `improved` needs all of it to be over 1."""
    wall_us: dict[str, float] = field(default_factory=dict)
    """On an NPU, with the host's launch cost, for the `kernel` and each baseline."""
    training: dict[str, Training] = field(default_factory=dict)
    """With `grad`, the two times and the peak memory, for the `kernel` and each baseline."""
    cases: tuple[CaseTiming, ...] = ()
    """The times of each case, in the order of `compiled`."""
    diagnosis: tuple[Diagnosis, ...] = ()
    memory: dict[str, int] = field(default_factory=dict)
    """Peak bytes in each on-chip memory, over all kernels."""
    compiled: tuple[str, ...] = ()
    checked: tuple[str, ...] = ()
    domain: tuple[str, ...] = ()
    """The calls that the kernel is valid for, in words."""
    profile: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    rules: str = ""
    """The flags that changed how it was judged, tolerances among them."""
    degenerate: bool = False
    """The operator ignores its input. Leave it out of means."""
    stopped_by: Limit | None = None
    """What ended the model rounds or the tuning."""
    awaiting: dict[str, str] = field(default_factory=dict)
    """For a paused run, the path of each prompt with that of the reply that it waits for."""

    def with_notes(self: _R, *notes: str) -> _R:
        """A copy with those of `notes` added that are not empty."""
        return replace(self, notes=(*self.notes, *filter(None, notes)))


def result_of(verdict: Verdict, **more: Any) -> Result:
    if timing := verdict.timing:
        names: tuple[str, ...] = ("time_us", "baseline_us", "speedup", "floor_us", "kernel_share", "profile")
        names += ("range_us", "speedup_range", "wall_us", "training", "cases", "diagnosis")
        more |= {name: getattr(timing, name) for name in names} | {"improved": timing.improved}
    return Result(
        status="passed" if verdict.passed else "rejected",
        stage=verdict.stage,
        message=verdict.message,
        evidence=verdict.evidence,
        memory=verdict.memory,
        compiled=verdict.compiled,
        checked=verdict.checked,
        domain=verdict.domain.lines() if verdict.domain else (),
        notes=verdict.notes,
        rules=verdict.rules,
        degenerate=verdict.degenerate,
        **more,
    )
