"""Runs the corners of an operator's domain, and narrows it to what a candidate serves.

Wrong values reject a candidate. A call that it turns down only narrows the domain, unless every kernel
has to serve it: one token, any strides, and all that the user declared.
"""

import dataclasses
from dataclasses import dataclass, field

from kernelopt.errors import CandidateError, Refusal
from kernelopt.gate.correctness import Checker, first_line
from kernelopt.gate.plan import Planner
from kernelopt.gate.sampling import Corners, Sampling
from kernelopt.records.domain import Domain, Overload, Plain, fixed
from kernelopt.records.execution import GAPPED_OPERAND
from kernelopt.records.operator import Operator, Rules, Sample


@dataclass
class Served:
    """An overload as far as a candidate serves it, and the plans of the cases that lie in it."""

    overload: Overload
    planners: list[Planner]
    leading: bool
    """It gets every sample, and is compiled at its maximum even where that is the same kernel."""


@dataclass
class Narrowing:
    checker: Checker
    operator: Operator
    rules: Rules
    sampling: Sampling
    degenerate: bool
    """The operator gives one result for every finite input."""
    plans: list[Corners] = field(default_factory=list)
    """Those whose usual samples the candidate has passed."""
    served: dict[Overload, Served] = field(default_factory=dict)
    _contiguous: bool = False
    _free_attributes: set[str] | None = None
    """The floats, such as `self.eps`, that the candidate reads anew on each call."""

    def add_case(self, corners: Corners) -> None:
        """Checks its usual samples. A kernel may insist on a size such as a head's."""
        try:
            self._check(corners.usual)
        except Refusal as refusal:
            if not (pinned := self.sampling.pinned(corners)):
                raise
            self._check(pinned.usual)
            names = ", ".join(
                size.source for size in corners.overload.sizes if size not in pinned.overload.sizes
            )
            self.checker.notes.append(f"It is held to the real {names}: {first_line(refusal)}")
            corners = pinned
        self.plans.append(corners)

    def add_wider(self, corners: Corners) -> None:
        overload = corners.overload
        required = any(size.declared for size in overload.sizes)
        compiled = False
        if not corners.usual:
            self.checker.notes.append(f"No sample can be made of {overload}, so it is left out.")
            return
        try:
            self.checker.attempt.compile(corners.planner.real(), None)
            compiled = True
            self.add_case(corners)
        except CandidateError as fault:
            # With more rows, wrong values are a fault. Past a guard, or by a guess, it is another operator.
            if required or (compiled and overload.origin == "rows" and not isinstance(fault, Refusal)):
                raise
            self.checker.notes.append(f"It does not serve {overload}: {first_line(fault)}")

    def run_corners(self) -> None:
        for corners in self.plans:
            if corners.overload not in self.served:
                self.served[corners.overload] = Served(self._narrowed(corners), [], corners.every)
            served = self.served[corners.overload]
            served.planners.append(corners.planner)
            # A case is always inside, however small it is.
            for size in served.overload.sizes:
                low = min(size.low, corners.overload.example[size.name])
                served.overload = served.overload.with_range(size.name, low=low)

    def domain(self, overloads: list[Overload], most_elements: int | None, source: str) -> Domain:
        """`overloads` are those that are served, with their maxima."""
        wanted = self.operator.description.domain
        if self.rules.fixed_shapes:
            overloads = list(wanted.overloads)
        free = {path.removeprefix("self.") for path in self._free_attributes or ()}
        attributes = fixed(wanted.attributes, free)
        # A float of the constructor's is as free as the attributes that keep it.
        built_in = {attribute.literal for attribute in attributes if not attribute.free}
        free = {argument.path for argument in wanted.built_with if argument.literal not in built_in}
        # The operator does the same in either mode, but this kernel may not.
        modes = wanted.modes or ({"": not self.rules.eval} if ".training" in source else {})
        return dataclasses.replace(
            wanted,
            overloads=tuple(overloads),
            attributes=attributes,
            built_with=fixed(wanted.built_with, free),
            modes=modes,
            contiguous=wanted.contiguous or self._contiguous,
            most_elements=most_elements,
        )

    def _check(self, samples: list[Sample]) -> None:
        for sample in samples:
            if sample.strides != "contiguous":
                self._check_other_strides(sample)
            elif not (self.degenerate and sample.values == "special"):
                self.checker.check(sample)
            elif not self.checker.passes(sample):
                self.checker.notes.append(
                    "It gives its constant for NaN and infinities too, and torch does not."
                )

    def _check_other_strides(self, sample: Sample) -> None:
        """A kernel that follows any strides is right as written, and only an NPU would go wrong on some."""
        try:
            self.checker.check(sample)
        except CandidateError as fault:
            if GAPPED_OPERAND not in str(fault) or any(
                any(case.arrangements) for case in self.operator.cases
            ):
                raise
            self._contiguous = True
            self.checker.notes.append(f"It is held to contiguous tensors: {first_line(fault)}")

    def _narrowed(self, corners: Corners) -> Overload:
        checker = self.checker
        self._check(corners.ones)
        if corners.one_token and corners.every:
            try:
                checker.attempt.compile(corners.one_token, None)
            except CandidateError as fault:
                raise CandidateError(f"{fault}\nCompiled for one token: {corners.one_token}") from None
        overload = self._from_the_least(corners)
        for edge, sample in corners.edges:
            if not (sample and checker.check(sample)):
                sizes = ", ".join(f"{name} = {size:,}" for name, size in edge.items())
                checker.notes.append(f"Not exercised: no sample has {sizes}, at the end of its range.")
        if checker.attempt.backend.checks_empty_tensors:
            for name, sample in corners.empties.items():
                if checker.passes(sample):
                    overload = overload.with_range(name, low=0)
        free = self._read_anew(corners, [argument for argument in overload.plain if argument.free])
        if self._free_attributes is None:
            attributes = self.operator.description.domain.attributes
            floats = [Plain(f"self.{held.path}", held.literal) for held in attributes if held.free]
            self._free_attributes = self._read_anew(corners, floats)
        return dataclasses.replace(overload, plain=fixed(overload.plain, free))

    def _from_the_least(self, corners: Corners) -> Overload:
        """Each range begins at the least size above 0 that the candidate takes."""
        overload = corners.overload
        lows = {size.name: size.snapped(1) for size in overload.sizes}
        try:
            if corners.least:
                self._check([corners.least])
        except Refusal:
            if any(size.declared for size in overload.sizes):
                raise
            passed = (*corners.usual, *corners.ones)
            lows = {name: min(sample.sizes[name] for sample in passed) for name in lows}
        for name, low in lows.items():
            overload = overload.with_range(name, low=low)
        return overload

    def _read_anew(self, corners: Corners, floats: list[Plain]) -> set[str]:
        """The floats that the candidate reads on each call, as against those that it has built in."""
        return {tries[0].varied for tries in corners.varied(floats) if any(map(self.checker.passes, tries))}
