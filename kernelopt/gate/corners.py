"""The samples for one overload: the usual ones, and the corners of its ranges."""

import dataclasses
from functools import cached_property

from kernelopt.gate.plan import Planner
from kernelopt.records.domain import Plain, Sizes, names_in
from kernelopt.records.operator import Sample

_MOST_ALONE = 3
_MOST_FLOATS = 4


class Corners:
    def __init__(self, planner: Planner, usual: list[Sample], every: bool) -> None:
        """Without `every`, only those that the overload's ranges cannot do without."""
        self.planner, self.overload, self.usual, self.every = planner, planner.overload, usual, every
        first = self.overload.tensors[0].dims
        batch = names_in(first[0]) if first else []
        counts = [
            each for each in self.overload.sizes if each.name not in self.overload.inner and each.low <= 1
        ]
        self._counts = [each.name for each in counts if each.name in batch or not planner.windowed]
        """The sizes that count rows or tokens."""

    @cached_property
    def one_token(self) -> Sample | None:
        """At the real shape otherwise. Triton compiles a size of 1 in; the interpreter does not."""
        sizes = self.overload.example | dict.fromkeys(self._counts, 1)
        return self.planner.at("one", sizes) if self._counts and not self.overload.broken(sizes) else None

    @cached_property
    def ones(self) -> list[Sample]:
        alone = [[name] for name in self._counts[:_MOST_ALONE] if self.every]
        groups = [self._counts, *alone] if self._counts else []
        return list(
            dict.fromkeys(filter(None, (self._near("one", dict.fromkeys(each, 1)) for each in groups)))
        )

    @cached_property
    def least(self) -> Sample | None:
        sizes = {size.name: size.snapped(1) for size in self.overload.sizes}
        return self.planner.near("least", sizes, (), self.usual[0].shrink)

    @cached_property
    def edges(self) -> list[tuple[Sizes, Sample | None]]:
        """Just inside each guard, and at the end of a declared range. None where that is too large."""
        declared = [{each.name: each.high} for each in self.overload.sizes if each.declared and each.high]
        small = {size.name: size.snapped(2) for size in self.overload.sizes}
        shrink = self.usual[0].shrink
        return [
            (edge, self.planner.near("edge", small | edge, edge, shrink))
            for edge in (*self.overload.edges, *declared)
        ]

    @cached_property
    def empties(self) -> dict[str, Sample]:
        empty = [each.name for each in self.overload.sizes if each.low == 0 and each.name in self._counts]
        found = {name: self._near("empty", {name: 0}) for name in empty[: _MOST_ALONE if self.every else 1]}
        return {name: sample for name, sample in found.items() if sample}

    def varied(self, floats: list[Plain]) -> list[list[Sample]]:
        """For each float, samples with another value, of which the first that shows the change counts."""
        first = self.usual[0]
        quick = next((each.native for each in self.usual if each.values == "signed"), False)
        return [
            [
                dataclasses.replace(first, values=values, varied=each.path, native=quick)
                for values in ("signed", "large")
            ]
            for each in floats[: _MOST_FLOATS if self.every else 0]
        ]

    @property
    def compiled_anew(self) -> list[Sample]:
        """Those that a device has to compile again for."""
        return list(filter(None, (*self.ones, self.one_token, self.least, *(each for _, each in self.edges))))

    def _near(self, name: str, sizes: Sizes) -> Sample | None:
        first = self.usual[0]
        # A range that begins at many rows makes the first sample a long one.
        return self.planner.near(name, first.sizes | sizes, sizes, first.shrink)
