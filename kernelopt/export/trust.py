"""Which kernels may be put to work."""

from dataclasses import dataclass

from kernelopt.errors import BadInput
from kernelopt.records.rounds import Round
from kernelopt.records.stored import StoredRun

_PRECISIONS = ("ieee", "default", "tf32")


@dataclass(frozen=True)
class Trust:
    """What the caller accepts beyond a measured kernel that was judged by the default rules."""

    allow_estimated: bool
    allow_tolerance: bool
    precision: str
    as_flags: bool = False
    """The caller is the command line."""

    def __post_init__(self) -> None:
        if self.precision not in _PRECISIONS:
            raise BadInput(f"precision = {self.precision!r}: should be one of {', '.join(_PRECISIONS)}")

    def objection(self, run: StoredRun, best: Round) -> str:
        precision = run.settings.get("precision", "default")
        own_tolerance = any(run.settings.get(name) is not None for name in ("atol", "rtol"))
        if best.verdict.evidence != "measured" and not self.allow_estimated:
            switch = self._switch("allow_estimated")
            return f"it has not run on a device, so it needs `kernelopt verify` or {switch}"
        if _PRECISIONS.index(precision) > _PRECISIONS.index(self.precision):
            return (
                f"it needs --precision {precision}" if self.as_flags else f"it needs precision={precision!r}"
            )
        if own_tolerance and not self.allow_tolerance:
            return f"it was judged with --atol or --rtol, so it needs {self._switch('allow_tolerance')}"
        return "" if run.layouts else "its run did not record its arguments; run it again"

    def _switch(self, name: str) -> str:
        return f"--{name.replace('_', '-')}" if self.as_flags else f"{name}=True"
