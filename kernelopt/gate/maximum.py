"""Finds how large each size may be, without running it: by following addresses, and by compiling."""

from functools import cached_property

from kernelopt.errors import CandidateError
from kernelopt.gate.backend import Backend, CandidateWorkers
from kernelopt.gate.correctness import Coverage, first_line
from kernelopt.gate.narrowing import Served
from kernelopt.gate.plan import Planner
from kernelopt.launch.protocol import WorkerLost
from kernelopt.records.domain import Overload, Size, Sizes
from kernelopt.records.execution import Assignment, Choice, Footprint
from kernelopt.records.operator import INT32_LIMIT, Sample
from kernelopt.records.workers import Compiler, Follower, Reference

# No size and no tensor is tried beyond these.
_MOST_SIZE, _MOST_ELEMENTS = 1 << 30, 1 << 34
# torch counts a tensor's bytes in int64.
_MOST_IN_TORCH = 1 << 58
# Sizes grow by multiples of this, so that a stride or a vector width leaves the same remainder.
_STEP = 48
# A small batch of large images may overflow before the first such step, so it is first doubled this often.
_DOUBLINGS = 5
# Other sizes are halved to make room for the one that grows, but not those below this.
_LEAST_HALVED = 4
# A tile that grows with a size is not tried beyond this. It would take minutes to compile.
_MOST_TILE = 1 << 15
# How many programs of a launch are followed: at first, and if those miss the end of a tensor.
_FEW_PROGRAMS, _MANY_PROGRAMS = 8, 2048
_TILE_GROWS = "a tile grows with the size"


class _TileGrows(CandidateError):
    """The fault at a size for which the kernel takes a larger tile."""


class MaximumFinder(CandidateWorkers):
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
        large = case.most_elements >= INT32_LIMIT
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
        maximum = _declared_maximum(overload)
        examples = [case.overload.example for case in served.planners]
        needed = (overload.elements(sizes) for sizes in (*examples, maximum) if sizes)
        self._needed = max(self._needed, *needed)
        # With no addresses to follow, sizes go up to the cases', or to a declared maximum that compiles.
        real = self._real_footprint(planner) if self.backend.follower else None
        if maximum:
            sample = planner.solver.at("maximum", maximum)
            try:
                if real:
                    self._require([sample], real, compile=True)
                else:
                    self._compile(sample)
            except CandidateError as fault:
                raise CandidateError(f"{fault}\nAt the declared maximum: {sample}") from None
        for index, size in enumerate(overload.sizes):
            if not (size.declared and size.high):
                highs = [example[size.name] for example in examples]
                if real:
                    highs.append(self._highest(planner, size, real, compile=served.leading and index == 0))
                overload = overload.with_range(size.name, high=max(highs))
        return overload

    def _real_footprint(self, planner: Planner) -> Footprint | None:
        try:
            return self._follow(planner.real(), _FEW_PROGRAMS)
        except CandidateError as fault:
            self.notes.append(
                f"Sizes above the real ones are left out, because it cannot be followed: {first_line(fault)}"
            )
            return None

    def _highest(self, planner: Planner, size: Size, real: Footprint, compile: bool) -> int:
        """Bisects the size's ladder."""
        overload = planner.overload
        rungs = _ladder(overload, size)
        passed, failed, tile_grows = -1, len(rungs), False
        while failed - passed > 1:
            # Most kernels reach the top, so that comes first.
            index = failed - 1 if failed == len(rungs) else (passed + failed) // 2
            if tile_grows:
                # From below, since a huge tile takes a minute to compile, only to overflow.
                index = min(index, 2 * passed + 2)
            rung = rungs[index]
            # Causal attention reaches its last key only if there are as many queries.
            equal = [name for name, example in overload.example.items() if example == size.example]
            together = rung | dict.fromkeys(equal, rung[size.name])
            points = [rung, overload.nearest(together)] if len(equal) > 1 else [rung]
            possible = [sizes for sizes in points if sizes and overload.elements(sizes) <= _MOST_IN_TORCH]
            samples = [planner.solver.at("maximum", sizes) for sizes in possible]
            try:
                self._require(samples, real, compile)
                passed = index
            except CandidateError as fault:
                failed, tile_grows = index, tile_grows or isinstance(fault, _TileGrows)
        sizes = rungs[passed] if passed >= 0 else overload.example
        self._largest.append(overload.elements(sizes))
        if failed < len(rungs) and overload.elements(rungs[failed]) >= INT32_LIMIT:
            self._overflows.append(overload.elements(sizes))
        return sizes[size.name] if sizes[size.name] == size.high else _rounded(sizes[size.name])

    def _require(self, samples: list[Sample], real: Footprint, compile: bool) -> None:
        """Raises the first sample's fault. The others only get a try at the tensor ends that it misses."""
        sample, *others = samples
        seen = self._follow(sample, _FEW_PROGRAMS)
        missed = set(real.ends) - set(seen.ends)
        for other, programs in [*((other, _FEW_PROGRAMS) for other in others), (sample, _MANY_PROGRAMS)]:
            if missed:
                missed -= set(self._follow(other, programs).ends)
        if missed:
            raise CandidateError(f"no program reaches the end of {min(missed)}")
        kernels = set(seen.kernels) - {*real.kernels, *self._reached.kernels}
        if kernels or set(seen.lines) - {*real.lines, *self._reached.lines}:
            raise CandidateError("it takes a path that no sample takes")
        if seen.constants != real.constants:
            if not (self.backend.offline_compiler and seen.tile <= max(real.tile, _MOST_TILE)):
                raise _TileGrows(_TILE_GROWS)
            try:
                self._compile(sample)
            except CandidateError as fault:
                raise _TileGrows(f"{_TILE_GROWS}: {fault}") from None
        elif self.backend.offline_compiler and compile:
            self._compile(sample)

    def _follow(self, sample: Sample, programs: int) -> Footprint:
        parcel = self.reference.shapes(sample)
        try:
            return self._follower.follow(parcel, programs, programs == _MANY_PROGRAMS)
        except WorkerLost as lost:
            del self._follower
            raise CandidateError(str(lost)) from None

    def _compile(self, sample: Sample) -> None:
        if not self.backend.follower:
            with self.backend.attempt(self.assignment, self.reference) as attempt:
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


def _rounded(limit: int) -> int:
    """Down to two digits, which people can read."""
    unit: int = 10 ** max(len(str(limit)) - 2, 0)
    return limit // unit * unit


def _ladder(overload: Overload, size: Size) -> list[Sizes]:
    """Ever larger values of one size, with the others as near the example as guards and memory allow."""
    steps = [size.example + _STEP * size.multiple * 2**power for power in range(_MOST_SIZE.bit_length())]
    doubled = [size.example * 2**power for power in range(1, _DOUBLINGS + 1)]
    steps = [value for value in doubled if value < steps[0]] + steps
    others = sorted(overload.example.keys() - overload.inner - {size.name})
    rungs = []
    for value in dict.fromkeys(size.snapped(min(step, _MOST_SIZE)) for step in steps):
        wanted = overload.example | {size.name: value}
        # A large batch comes with few tokens.
        while overload.elements(wanted) > _MOST_ELEMENTS:
            largest = max(others, key=wanted.__getitem__, default=None)
            if largest is None or wanted[largest] < _LEAST_HALVED:
                break
            wanted[largest] //= 2
        sizes = overload.nearest(wanted, [size.name])
        if sizes and value > size.example and overload.elements(sizes) <= _MOST_ELEMENTS:
            rungs.append(sizes)
    return rungs


def _declared_maximum(overload: Overload) -> Sizes | None:
    highs = {size.name: size.high for size in overload.sizes if size.declared and size.high}
    return overload.nearest(overload.example | highs, highs) if highs else None
