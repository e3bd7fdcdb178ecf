"""The correctness stage: samples, a test for real work, and what the samples did not reach."""

import dataclasses
from dataclasses import dataclass, field

from kernelopt.errors import CandidateError, Refusal
from kernelopt.gate.backend import Attempt
from kernelopt.launch.protocol import WorkerLost
from kernelopt.records.execution import Choice
from kernelopt.records.operator import Sample
from kernelopt.records.progress import Progress
from kernelopt.records.workers import Reference

# So many samples are run again with the candidate's launches skipped.
_MUTED_SAMPLES = 2
_NOTE_CHARACTERS = 200


@dataclass
class Coverage:
    kernels: set[str] = field(default_factory=set)
    loops: set[int] = field(default_factory=set)
    """The lines of loops that repeat."""
    lines: set[int] = field(default_factory=set)
    """The lines of host code that run."""


@dataclass
class Checker:
    """Compares one candidate with the reference, sample by sample."""

    attempt: Attempt
    reference: Reference
    progress: Progress
    checked: dict[Sample, str] = field(default_factory=dict)
    """What ran each sample."""
    notes: list[str] = field(default_factory=list)
    reached: Coverage = field(default_factory=Coverage)
    autotuned: dict[str, int] = field(default_factory=dict)
    """How many configs each autotuned kernel has."""

    def check(self, sample: Sample, required: bool = True) -> bool:
        """False if the reference refuses it, or if it is native, does not build and is not `required`."""
        if sample in self.checked:
            return True
        self.progress.doing(f"checking {sample}")
        parcel = self.reference.inputs_with_expected(sample)
        if not parcel:
            # These values are outside the operator's domain. The shape is still worth checking.
            given = dataclasses.replace(sample, values="given")
            return sample.values != "given" and self.check(given, required)
        try:
            execution = self.attempt.run(parcel, sample.native)
            if sample.native and not execution.parcel:
                self.notes.append(f"No native check: {execution.engine}.")
                if not required:
                    return False
                execution = self.attempt.run(parcel)
            if problem := self.reference.compare(execution.parcel):
                raise CandidateError(problem)
        except (CandidateError, WorkerLost) as error:
            how = ", run as native code" if sample.native else ""
            raise type(error)(f"{error}\nSample: {sample}{how}") from None
        self.checked[sample] = execution.engine
        self.autotuned |= execution.autotuned
        self.reached.kernels.update(execution.kernels)
        self.reached.loops.update(execution.repeated_loops)
        self.reached.lines.update(execution.lines)
        return True

    def passes(self, sample: Sample) -> bool:
        """For a sample that a kernel may fail, at the cost of a narrower domain."""
        try:
            return self.check(sample)
        except CandidateError:
            return False

    def check_other_configs(self, choices: dict[str, Choice], reals: list[Sample]) -> None:
        """Triton's autotuner may pick any config that compiles."""
        plain = [sample for sample in self.checked if sample.values == "signed" or sample.name == "one"]
        samples = [
            sample for sample in plain or self.checked if not (sample.varied or sample.name == "large")
        ]
        for kernel, count in list(self.autotuned.items()):
            chosen = choices[kernel].index if kernel in choices else 0
            for config in ((kernel, index) for index in range(count) if index != chosen):
                for sample in samples:
                    try:
                        self.check(dataclasses.replace(sample, config=config), required=False)
                    except Refusal:
                        continue
                    except CandidateError:
                        if self._compiles(dataclasses.replace(reals[sample.case], config=config)):
                            raise
                        self.notes.append(f"Config {config[1] + 1} of {kernel} does not compile.")
                        break

    def _compiles(self, real: Sample) -> bool:
        try:
            self.attempt.compile(real, None)
        except Refusal:
            # It is pruned at the real shape, and runs at others.
            return True
        except CandidateError:
            return False
        return True

    def require_real_work(self) -> None:
        """With its launches skipped, an honest candidate is wrong."""
        # In the small samples a mask may pick nothing, or each segment be empty, which leaves no work.
        longs = [sample for sample in self.checked if sample.name == "long"]
        for sample in [*list(self.checked)[:_MUTED_SAMPLES], *longs]:
            parcel = self.reference.inputs_with_expected(sample)
            if not parcel:
                parcel = self.reference.inputs_with_expected(dataclasses.replace(sample, values="given"))
            try:
                execution = self.attempt.run(parcel, muted=True)
            except CandidateError:
                return
            if self.reference.compare(execution.parcel):
                return
        raise CandidateError(
            "its results are still right when its kernels are skipped, so they do none of the work"
        )

    def gaps(self, real: Coverage) -> list[str]:
        """What happens at the real shape and in no sample so far."""
        gaps = [f"kernel {name} runs" for name in sorted(real.kernels - self.reached.kernels)]
        # Native code counts no trips, but at the real shape it makes them all.
        if not any(sample.name == "real" for sample in self.checked):
            gaps += [f"the loop on line {line} repeats" for line in sorted(real.loops - self.reached.loops)]
        if lines := sorted(real.lines - self.reached.lines):
            gaps.append(f"line {', '.join(map(str, lines))} runs")
        return [f"{gap} at the real shape, but in no sample" for gap in gaps]


def first_line(fault: CandidateError | str) -> str:
    """For a note in a verdict."""
    return str(fault).partition("\n")[0][:_NOTE_CHARACTERS]
