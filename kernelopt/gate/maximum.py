"""Finds how large each size may be, without running it: by following addresses, and by compiling."""

from functools import cached_property

from kernelopt.errors import CandidateError
from kernelopt.gate.backend import Backend, CandidateWorkers
from kernelopt.gate.correctness import Coverage
from kernelopt.gate.narrowing import Served
from kernelopt.gate.plan import Planner
from kernelopt.launch.protocol import WorkerLost
from kernelopt.records.domain import Overload, Size, Sizes
from kernelopt.records.execution import Assignment, Choice, Footprint
from kernelopt.records.operator import Sample
from kernelopt.records.workers import Compiler, Follower, Reference

_MOST_SIZE, _MOST_ELEMENTS = 1 << 30, 1 << 34
# Sizes grow by multiples of this, so that a stride or a vector width leaves the same remainder.
_STEP = 48
# A tile that grows with a size is not tried beyond this. It would take minutes to compile.
_MOST_TILE = 1 << 15
_FEW_PROGRAMS, _MANY_PROGRAMS = 8, 2048


class Maximum(CandidateWorkers):
    """Where the backend has a follower it needs no device, so it does not hold one."""

    def __init__(
        self,
        backend: Backend,
        assignment: Assignment,
        reference: Reference,
        choices: dict[str, Choice],
        reached: Coverage,
    ) -> None:
        """`reached` is the code whose values were checked."""
        super().__init__(backend, assignment, reference)
        self._choices, self._reached = choices, reached
        self._overflows: list[int] = []
        self._largest: list[int] = []
        self._needed = 0
        """The elements of the largest case, or of a declared maximum."""
        self.notes: list[str] = []

    @property
    def most_elements(self) -> int | None:
        """As many as were followed, but fewer than any size overflowed at."""
        followed = min(self._overflows, default=max(self._largest, default=0))
        return max(_rounded(followed), self._needed) or None

    def check_real(self, planner: Planner) -> None:
        case = planner.case
        large = max(kind.elements for kind in (*case.inputs, *case.weights, *case.outputs)) >= 2**31
        # A device runs the real shape itself.
        if large and self.backend.follower and self.backend.evidence != "measured":
            try:
                self._follow(planner.real(), 1)
            except CandidateError as fault:
                raise CandidateError(
                    f"{fault}\nAt the real shape, {case}. Offsets past 2**31 need tl.int64"
                ) from None

    def bounded(self, served: Served) -> Overload:
        overload, planner = served.overload, served.planners[0]
        if not overload.sizes:
            return overload
        points = [*(each.overload.example for each in served.planners), declared_maximum(overload)]
        self._needed = max(self._needed, *(overload.elements(each) for each in points if each))
        if not self.backend.follower:
            return self._as_checked(served)
        try:
            real = self._follow(planner.real(), _FEW_PROGRAMS)
        except CandidateError as fault:
            reason = str(fault).partition("\n")[0][:200]
            self.notes.append(
                f"Sizes above the real ones are left out, because it cannot be followed: {reason}"
            )
            return self._as_checked(served)
        if corner := declared_maximum(overload):
            sample = planner.at("maximum", corner)
            if problem := self._problem([sample], real, compile=True):
                raise CandidateError(f"{problem}\nAt the declared maximum: {sample}")
        for at, size in enumerate(overload.sizes):
            if not (size.declared and size.high):
                high = self._highest(planner, size, real, first=served.leading and at == 0)
                overload = overload.with_range(size.name, high=max(high, _largest_case(served, size)))
        return overload

    def _as_checked(self, served: Served) -> Overload:
        """With no addresses to follow: up to the cases' sizes, or to a declared maximum that compiles."""
        overload = served.overload
        if corner := declared_maximum(overload):
            sample = served.planners[0].at("maximum", corner)
            try:
                self._compile(sample)
            except CandidateError as fault:
                raise CandidateError(f"{fault}\nAt the declared maximum: {sample}") from None
        for size in (each for each in overload.sizes if not (each.declared and each.high)):
            overload = overload.with_range(size.name, high=_largest_case(served, size))
        return overload

    def _highest(self, planner: Planner, size: Size, real: Footprint, first: bool) -> int:
        overload = planner.overload
        rungs = _ladder(overload, size)
        passed, failed = -1, len(rungs)
        while failed - passed > 1:
            # Most kernels reach the top, so that comes first.
            at = failed - 1 if failed == len(rungs) else (passed + failed) // 2
            # Causal attention reaches its last key only if there are as many queries.
            alike = {
                name: rungs[at][size.name] for name, each in overload.example.items() if each == size.example
            }
            together = overload.nearest(rungs[at] | alike) if len(alike) > 1 else None
            samples = [planner.at("maximum", each) for each in (rungs[at], together) if each]
            problem = self._problem(samples, real, compile=first)
            passed, failed = (passed, at) if problem else (at, failed)
        sizes = rungs[passed] if passed >= 0 else overload.example
        self._largest.append(overload.elements(sizes))
        if failed < len(rungs) and overload.elements(rungs[failed]) >= 2**31:
            self._overflows.append(overload.elements(sizes))
        return sizes[size.name] if sizes[size.name] == size.high else _rounded(sizes[size.name])

    def _problem(self, samples: list[Sample], real: Footprint, compile: bool) -> str:
        """With the first of the samples. An end that it misses may be reached in another."""
        sample, *others = samples
        try:
            seen = self._follow(sample, _FEW_PROGRAMS)
            missed = set(real.ends) - set(seen.ends)
            for other, programs in [*((each, _FEW_PROGRAMS) for each in others), (sample, _MANY_PROGRAMS)]:
                missed -= set(self._follow(other, programs).ends) if missed else set()
            if missed:
                return f"no program reaches the end of {min(missed)}"
            kernels = set(seen.kernels) - {*real.kernels, *self._reached.kernels}
            if kernels or set(seen.lines) - {*real.lines, *self._reached.lines}:
                return "it takes a path that no sample takes"
            changed = seen.constants != real.constants
            if changed and not (self.backend.offline_compiler and seen.tile <= max(real.tile, _MOST_TILE)):
                return "a tile grows with the size"
            if self.backend.offline_compiler and (compile or changed):
                self._compile(sample)
        except CandidateError as fault:
            return str(fault)
        return ""

    def _follow(self, sample: Sample, programs: int) -> Footprint:
        parcel = self.reference.shapes(sample)
        try:
            return self._follower.follow(parcel, programs)
        except WorkerLost as lost:
            del self._follower
            raise CandidateError(str(lost)) from None

    def _compile(self, sample: Sample) -> None:
        if not self.backend.follower:
            attempt = self.backend.attempt(self.assignment, self.reference)
            with attempt:
                attempt.compile(sample, None)
        elif self.backend.offline_compiler:
            try:
                self._compiler.build(self.reference.shapes(sample))
            except WorkerLost as lost:
                del self._compiler
                raise CandidateError(str(lost)) from None

    @cached_property
    def _follower(self) -> Follower:
        assert self.backend.follower
        return self.start(self.backend.follower, choices=self._choices)

    @cached_property
    def _compiler(self) -> Compiler:
        assert self.backend.offline_compiler
        compiler = self.start(self.backend.offline_compiler)
        compiler.choose(self._choices)
        return compiler


def _largest_case(served: Served, size: Size) -> int:
    return max(each.overload.example[size.name] for each in served.planners)


def _rounded(limit: int) -> int:
    """Down to two digits, which people can read."""
    unit: int = 10 ** max(len(str(limit)) - 2, 0)
    return limit // unit * unit


def _ladder(overload: Overload, size: Size) -> list[Sizes]:
    """Ever larger values of one size, with the others as near the example as guards and memory allow."""
    steps = [size.example + (_STEP * size.multiple << power) for power in range(_MOST_SIZE.bit_length())]
    # A small batch of large images may overflow before the first of those.
    steps[:0] = [each for each in (size.example << power for power in range(1, 6)) if each < steps[0]]
    rungs = []
    for value in dict.fromkeys(size.snapped(min(each, _MOST_SIZE)) for each in steps):
        wish = overload.example | {size.name: value}
        # A large batch comes with few tokens.
        others = wish.keys() - overload.inner - {size.name}
        while overload.elements(wish) > _MOST_ELEMENTS and any(wish[name] >= 4 for name in others):
            wish[max(sorted(others), key=wish.__getitem__)] //= 2
        sizes = overload.nearest(wish, [size.name])
        if sizes and value > size.example and overload.elements(sizes) <= _MOST_ELEMENTS:
            rungs.append(sizes)
    return rungs


def declared_maximum(overload: Overload) -> Sizes | None:
    highs = {size.name: size.high for size in overload.sizes if size.declared and size.high}
    return overload.nearest(overload.example | highs, highs) if highs else None
