"""All the samples of one operator. Planning asks the reference, so each plan is made once."""

from dataclasses import replace
from functools import cached_property, partial

from kernelopt.errors import BadInput
from kernelopt.gate.backend import Backend
from kernelopt.gate.plan import Planner
from kernelopt.records.domain import Plain, Sizes, names_in
from kernelopt.records.operator import Operator, Rules, Sample
from kernelopt.records.workers import Reference

# Of many cases, the first of each dtype gets every sample, up to this number of them.
_FULLY_CHECKED = 4
# So many sizes are each tried alone at 1 and at 0, and so many floats with another value.
_MOST_ALONE, _MOST_FLOATS = 3, 4


class Corners:
    """The samples for one overload: the usual ones, and the corners of its ranges."""

    def __init__(self, planner: Planner, usual: list[Sample], every: bool) -> None:
        """Without `every`, only those that the overload's ranges cannot do without."""
        self.planner, self.overload, self.usual, self.every = planner, planner.overload, usual, every
        first = self.overload.tensors[0].dims
        batch = names_in(first[0]) if first else []
        outer = [size for size in self.overload.sizes if size.name not in self.overload.inner]
        counts = [size.name for size in outer if size.low <= 1]
        self._counts = [name for name in counts if name in batch or not planner.solver.windowed]
        """The sizes that count rows or tokens."""

    @cached_property
    def one_token(self) -> Sample | None:
        """At the real shape otherwise. Triton compiles a size of 1 in; the interpreter does not."""
        # A size that divides the features counts heads, and one head of that width is no real call.
        with_features = [set(names_in(guard)) for guard in self.overload.guards if "%" in guard]
        heads = {name for names in with_features if names & self.overload.inner for name in names}
        tokens = [name for name in self._counts if name not in heads]
        sizes = self.overload.example | dict.fromkeys(tokens, 1)
        if not tokens or self.overload.broken(sizes):
            return None
        solver = self.planner.solver
        sample = solver.at("one", sizes)
        # A device runs it, so the file has to be able to make its inputs.
        return None if solver.on_device and solver.objection(sample) else sample

    @cached_property
    def ones(self) -> list[Sample]:
        """All the counts at 1, then each alone."""
        groups = [self._counts] if self._counts else []
        if self.every:
            groups += [[name] for name in self._counts[:_MOST_ALONE]]
        samples = (self._near("one", dict.fromkeys(group, 1)) for group in groups)
        return list(dict.fromkeys(filter(None, samples)))

    @cached_property
    def least(self) -> Sample | None:
        sizes = {size.name: size.snapped(1) for size in self.overload.sizes}
        return self.planner.solver.near("least", sizes, (), self.usual[0].shrink)

    @cached_property
    def edges(self) -> list[tuple[Sizes, Sample | None]]:
        """Just inside each guard, and at the end of a declared range. None where that is too large."""
        declared = [{size.name: size.high} for size in self.overload.sizes if size.declared and size.high]
        small = {size.name: size.snapped(2) for size in self.overload.sizes}
        shrink = self.usual[0].shrink
        return [
            (edge, self.planner.solver.near("edge", small | edge, edge, shrink))
            for edge in (*self.overload.edges, *declared)
        ]

    @cached_property
    def empties(self) -> dict[str, Sample]:
        empty = [size.name for size in self.overload.sizes if size.low == 0 and size.name in self._counts]
        samples = {name: self._near("empty", {name: 0}) for name in empty[: _MOST_ALONE if self.every else 1]}
        return {name: sample for name, sample in samples.items() if sample}

    def varied(self, floats: list[Plain]) -> list[list[Sample]]:
        """For each float, samples with another value, of which the first that shows the change counts."""
        if not self.every:
            return []
        native = next((sample.native for sample in self.usual if sample.values == "signed"), False)
        signed = replace(self.usual[0], values="signed", native=native)
        varied = [replace(signed, varied=value.path) for value in floats[:_MOST_FLOATS]]
        return [[sample, replace(sample, values="large")] for sample in varied]

    @property
    def compiled_anew(self) -> list[Sample]:
        """Those that a device has to compile again for."""
        samples = (*self.ones, self.one_token, self.least, *(sample for _, sample in self.edges))
        return list(filter(None, samples))

    def _near(self, name: str, sizes: Sizes) -> Sample | None:
        first = self.usual[0]
        # A range that begins at many rows makes the first sample a long one.
        return self.planner.solver.near(name, first.sizes | sizes, sizes, first.shrink)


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
