"""The orchestrator's handle on the judge worker."""

from typing import Any, TypeVar

from kernelopt.errors import ReferenceLost
from kernelopt.launch.protocol import Worker, WorkerLost
from kernelopt.records.execution import Parcel
from kernelopt.records.operator import Sample

T = TypeVar("T")
# torch.compile of a large operator can take minutes, and that is no fault of any candidate.
_PATIENCE_SECONDS = 1800


class Judge:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    def shapes(self, sample: Sample) -> Parcel:
        return self._call("shapes", Parcel, sample=sample)

    def objection(self, sample: Sample) -> str:
        return self._call("objection", str, sample=sample)

    def ignores_its_input(self, sample: Sample) -> bool:
        return self._call("ignores_its_input", bool, sample=sample)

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

    def _call(self, method: str, returns: type[T], **arguments: Any) -> T:
        try:
            return self._worker.call(method, returns, _PATIENCE_SECONDS, **arguments)
        except WorkerLost as lost:
            raise ReferenceLost(f"the worker that runs the reference failed: {lost}") from None
