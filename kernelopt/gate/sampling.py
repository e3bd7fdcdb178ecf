"""All the samples of one operator. Planning asks the reference, so each plan is made once."""

from functools import cached_property, partial

from kernelopt.errors import BadInput
from kernelopt.gate.backend import Backend
from kernelopt.gate.corners import Corners
from kernelopt.gate.plan import Planner
from kernelopt.records.operator import Operator, Rules, Sample
from kernelopt.records.workers import Reference

# Of many cases, the first of each dtype gets every sample, up to this number of them.
_FULLY_CHECKED = 4


class Sampling:
    def __init__(self, operator: Operator, rules: Rules, backend: Backend, reference: Reference) -> None:
        self._operator, self._rules, self._backend, self._reference = operator, rules, backend, reference
        self._on_device = backend.evidence == "measured"
        self._planner = partial(
            Planner, objection=reference.objection, on_device=self._on_device, native=backend.has_native
        )
        self.planners = list(map(self._planner, operator.cases))
        self.reals = [planner.real() for planner in self.planners]
        by_dtype = {
            tuple(kind.dtype for kind in case.inputs): index
            for index, case in reversed(list(enumerate(operator.cases)))
        }
        self._leading = sorted(by_dtype.values())[:_FULLY_CHECKED]
        self._pinned: dict[Corners, Corners | None] = {}

    @cached_property
    def cases(self) -> list[Corners]:
        cases = [self._corners(planner, planner.overload.case in self._leading) for planner in self.planners]
        for corners in cases:
            if not corners.usual:
                reason = corners.planner.why_no_samples(self._rules.fixed_shapes)
                raise BadInput(f"{self._operator.source} cannot be checked on the CPU: {reason}")
        return cases

    @cached_property
    def wider(self) -> list[Corners]:
        planners = map(self._planner, self._operator.description.wider)
        return [self._corners(planner, planner.overload.origin == "rows") for planner in planners]

    @cached_property
    def usual(self) -> list[Sample]:
        return list(dict.fromkeys(sample for corners in self.cases for sample in corners.usual))

    @cached_property
    def precompiled(self) -> list[Sample]:
        """Those that a device compiles for before it is taken."""
        if not self._on_device or self._rules.fixed_shapes:
            return self.usual
        with self._backend.exclusive():
            wider = [corners for corners in self.wider if corners.usual]
            anew = [sample for corners in (*self.cases, *wider) for sample in corners.compiled_anew]
            self._reference.release()
        return [*self.usual, *anew, *(sample for corners in wider for sample in corners.usual)]

    def pinned(self, corners: Corners) -> Corners | None:
        """The same with its inner sizes fixed, if it has any."""
        if corners not in self._pinned:
            overload = corners.overload
            names = overload.inner - {size.name for size in overload.sizes if size.declared}
            pinned = self._corners(corners.planner.pinned(names), corners.every) if names else None
            self._pinned[corners] = pinned if pinned and pinned.usual else None
        return self._pinned[corners]

    def native(self, cases: list[Corners]) -> list[Sample]:
        """Near the real shape of the largest. `cases` are those above, some perhaps pinned."""
        largest = max(cases, key=lambda corners: corners.planner.case.bytes)
        return largest.planner.native_samples if self._backend.has_native else []

    def further(self, cases: list[Corners], regular: bool) -> list[Sample]:
        """For what happens at the real shape and in no usual sample."""
        planners = [cases[index].planner for index in self._leading]
        first = [sample for planner in planners for sample in planner.regular_samples] if regular else []
        return first + [sample for planner in planners for sample in planner.larger_samples]

    def _corners(self, planner: Planner, every: bool) -> Corners:
        if self._rules.fixed_shapes:
            return Corners(planner, planner.fixed_samples(), False)
        at_real_shape = self._on_device and planner.overload.origin == "case"
        reals = [planner.real(), planner.real("signed")] if at_real_shape else []
        return Corners(planner, planner.samples(few=not every) + reals, every)
