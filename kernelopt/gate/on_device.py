"""What the routes on a device share: values and times at the real shapes."""

from abc import abstractmethod

from kernelopt.errors import CandidateError
from kernelopt.gate.backend import Attempt
from kernelopt.records.execution import Build, Execution, Parcel
from kernelopt.records.operator import Case, Sample
from kernelopt.records.workers import DeviceRunner


class DeviceAttempt(Attempt):
    @property
    @abstractmethod
    def runner(self) -> DeviceRunner:
        """Its first use takes the device."""

    def compile(self, real: Sample, case: Case | None) -> Build:
        return self.runner.build(self.reference.inputs_only(real))

    def run(self, parcel: Parcel, native: bool = False, muted: bool = False) -> Execution:
        return self.runner.run(parcel, muted)

    def check_as_timed(self, real: Sample) -> None:
        timed = self.runner.run_as_timed(self.reference.inputs_with_expected(real))
        if problem := self.reference.compare(timed.parcel):
            raise CandidateError(f"called as it was timed, on new values, {problem}")
