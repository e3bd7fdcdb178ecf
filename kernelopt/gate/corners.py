"""The samples for one overload: the usual ones, and the corners of its ranges."""

from dataclasses import replace
from functools import cached_property

from kernelopt.gate.plan import Planner
from kernelopt.records.domain import Plain, Sizes, names_in
from kernelopt.records.operator import Sample

# So many sizes are each tried alone at 1 and at 0, and so many floats with another value.
_MOST_ALONE, _MOST_FLOATS = 3, 4


class Corners:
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
        sizes = self.overload.example | dict.fromkeys(self._counts, 1)
        if not self._counts or self.overload.broken(sizes):
            return None
        return self.planner.solver.at("one", sizes)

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
