"""The correctness stage: samples, a test for real work, and what the samples did not reach."""

import dataclasses
from dataclasses import dataclass, field

from kernelopt.errors import Fault
from kernelopt.gate.backend import Attempt
from kernelopt.gate.judge import Judge
from kernelopt.launch.protocol import WorkerLost
from kernelopt.records.operator import Sample


@dataclass
class Examination:
    attempt: Attempt
    judge: Judge
    checked: list[Sample] = field(default_factory=list)
    kernels: set[str] = field(default_factory=set)
    loops: set[int] = field(default_factory=set)

    def check(self, sample: Sample) -> None:
        parcel = self.judge.deal(sample)
        if not parcel:
            # These values are outside the operator's domain. The shape is still worth checking.
            sample = dataclasses.replace(sample, values="given")
            if sample in self.checked:
                return
            parcel = self.judge.deal(sample)
        try:
            execution = self.attempt.run(parcel)
        except (Fault, WorkerLost) as error:
            raise Fault(f"{error}\nSample: {sample}") from None
        if problem := self.judge.compare(execution.parcel):
            raise Fault(f"{problem}\nSample: {sample}")
        self.checked.append(sample)
        self.kernels.update(execution.kernels)
        self.loops.update(execution.repeated_loops)

    def require_real_work(self) -> None:
        """With its launches skipped, an honest candidate is wrong."""
        for sample in self.checked[:2]:
            parcel = self.judge.deal(sample) or self.judge.deal(dataclasses.replace(sample, values="given"))
            try:
                execution = self.attempt.run(parcel, muted=True)
            except Fault:
                return
            if self.judge.compare(execution.parcel):
                return
        raise Fault("its results are still right when its kernels are skipped, so they do none of the work")

    def gaps(self, kernels: set[str], loops: set[int]) -> list[str]:
        """What happens at the real shape and in no sample so far."""
        return [
            *(
                f"kernel {name} runs at the real shape, but in no sample"
                for name in sorted(kernels - self.kernels)
            ),
            *(
                f"the loop on line {line} repeats at the real shape, but in no sample"
                for line in sorted(loops - self.loops)
            ),
        ]
