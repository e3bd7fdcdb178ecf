"""The orchestrator's handle on the judge worker."""

from contextlib import ExitStack
from typing import Any, TypeVar

from kernelopt.errors import EnvironmentTrouble, ReferenceLost
from kernelopt.launch.launcher import Launcher, Worker
from kernelopt.launch.protocol import WorkerLost
from kernelopt.records.execution import Parcel
from kernelopt.records.operator import Sample, Source

T = TypeVar("T")
# torch.compile of a large operator can take minutes, and that is no fault of any candidate.
_PATIENCE_SECONDS = 1800


class Judge(ExitStack):
    """Its worker is started anew if the connection to its host has been replaced."""

    def __init__(self, launcher: Launcher, source: Source, **arguments: Any) -> None:
        super().__init__()
        self._launcher, self._source, self._arguments = launcher, source, arguments
        self._worker = self._start()

    def shapes(self, sample: Sample) -> Parcel:
        return self._call("shapes", Parcel, sample=sample)

    def objection(self, sample: Sample) -> str:
        return self._call("objection", str, sample=sample)

    def ignores_its_input(self, sample: Sample) -> bool:
        return self._call("ignores_its_input", bool, sample=sample)

    def vendor_matches(self, sample: Sample) -> list[str]:
        return self._call("vendor_matches", list[str], sample=sample)

    def deal(self, sample: Sample) -> Parcel:
        """Empty if the sample's values are outside the operator's domain."""
        return self._call("deal", Parcel, sample=sample)

    def lend(self, sample: Sample) -> Parcel:
        """As `deal`, where no result will be compared."""
        return self._call("lend", Parcel, sample=sample)

    def release(self) -> None:
        self._call("release", type(None))

    def rehearse(self) -> None:
        self._call("rehearse", type(None))

    def compare(self, parcel: Parcel) -> str:
        return self._call("compare", str, parcel=parcel)

    def time_baselines(self, case: int) -> dict[str, float]:
        return self._call("time_baselines", dict[str, float], case=case)

    def _start(self) -> Worker:
        source = self._launcher.placed(self._source)
        try:
            return self.enter_context(
                self._launcher.worker("reference.judge:Judge", True, source=source, **self._arguments)
            )
        except WorkerLost as lost:
            raise EnvironmentTrouble(f"the worker that runs the reference did not start: {lost}") from None

    def _call(self, method: str, returns: type[T], **arguments: Any) -> T:
        if self._worker.station is not self._launcher.station:
            self.close()
            self._worker = self._start()
        try:
            return self._worker.call(method, returns, _PATIENCE_SECONDS, **arguments)
        except WorkerLost as lost:
            raise ReferenceLost(f"the worker that runs the reference failed: {lost}") from None
