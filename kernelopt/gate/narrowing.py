"""Runs the corners of an operator's domain, and narrows it to what a candidate serves.

Wrong values reject a candidate. A call that it turns down only narrows the domain, unless every kernel
has to serve it: one token, any strides, and all that the user declared.
"""

import dataclasses
from dataclasses import dataclass, field

from kernelopt.errors import CandidateError, Refusal
from kernelopt.gate.corners import Corners
from kernelopt.gate.correctness import Examination
from kernelopt.gate.plan import Planner
from kernelopt.gate.sampling import Sampling
from kernelopt.records.domain import Domain, Overload, Plain, fixed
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
    examination: Examination
    operator: Operator
    rules: Rules
    sampling: Sampling
    degenerate: bool
    """The operator gives one result for every finite input."""
    plans: list[Corners] = field(default_factory=list)
    """Those whose usual samples the candidate has passed."""
    served: dict[Overload, Served] = field(default_factory=dict)
    _free: set[str] | None = None

    def add_case(self, corners: Corners) -> None:
        """Checks its usual samples. A kernel may insist on a size such as a head's."""
        try:
            self._check(corners.usual)
        except Refusal as refusal:
            if not (pinned := self.sampling.pinned(corners)):
                raise
            self._check(pinned.usual)
            names = ", ".join(
                each.source for each in corners.overload.sizes if each not in pinned.overload.sizes
            )
            self.examination.notes.append(f"It is held to the real {names}: {_first_line(refusal)}")
            corners = pinned
        self.plans.append(corners)

    def add_wider(self, corners: Corners) -> None:
        overload = corners.overload
        required = any(size.declared for size in overload.sizes)
        compiled = False
        if not corners.usual:
            self.examination.notes.append(f"No sample can be made of {overload}, so it is left out.")
            return
        try:
            self.examination.attempt.compile(corners.planner.real(), None)
            compiled = True
            self.add_case(corners)
        except CandidateError as fault:
            # With more rows, wrong values are a fault. Past a guard, or by a guess, it is another operator.
            if required or (compiled and overload.origin == "rows" and not isinstance(fault, Refusal)):
                raise
            self.examination.notes.append(f"It does not serve {overload}: {_first_line(fault)}")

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
        attributes = fixed(wanted.attributes, {each.removeprefix("self.") for each in self._free or ()})
        # A float of the constructor's is as free as the attributes that keep it.
        built_in = {each.literal for each in attributes if not each.free}
        built_with = fixed(
            wanted.built_with, {each.path for each in wanted.built_with if each.literal not in built_in}
        )
        # The operator does the same in either mode, but this kernel may not.
        modes = wanted.modes or ({"": not self.rules.eval} if ".training" in source else {})
        return dataclasses.replace(
            wanted,
            overloads=tuple(overloads),
            attributes=attributes,
            built_with=built_with,
            modes=modes,
            most_elements=most_elements,
        )

    def _check(self, samples: list[Sample]) -> None:
        for sample in samples:
            if not (self.degenerate and sample.values == "special"):
                self.examination.check(sample)
            elif not self.examination.passes(sample):
                self.examination.notes.append(
                    "It gives its constant for NaN and infinities too, and torch does not."
                )

    def _narrowed(self, corners: Corners) -> Overload:
        examination, overload = self.examination, corners.overload
        self._check(corners.ones)
        if corners.one_token and corners.every:
            try:
                examination.attempt.compile(corners.one_token, None)
            except CandidateError as fault:
                raise CandidateError(f"{fault}\nCompiled for one token: {corners.one_token}") from None
        overload = self._from_the_least(corners)
        for edge, sample in corners.edges:
            if not (sample and examination.check(sample)):
                sizes = ", ".join(f"{name} = {size:,}" for name, size in edge.items())
                examination.notes.append(f"Not exercised: no sample has {sizes}, at the end of its range.")
        # Only of Triton do we know what a launch with nothing to do does on a device.
        for name, sample in corners.empties.items() if self.rules.language == "triton" else ():
            if examination.passes(sample):
                overload = overload.with_range(name, low=0)
        free = self._followed(corners, [each for each in overload.plain if each.free])
        if self._free is None:
            held = [
                Plain(f"self.{each.path}", each.literal)
                for each in self.operator.description.domain.attributes
                if each.free
            ]
            self._free = self._followed(corners, held)
        return dataclasses.replace(overload, plain=fixed(overload.plain, free))

    def _from_the_least(self, corners: Corners) -> Overload:
        """With no size of 0, and from the least that it takes."""
        overload = corners.overload
        lows = {size.name: size.snapped(1) for size in overload.sizes}
        try:
            self._check([corners.least] if corners.least else [])
        except Refusal:
            if any(size.declared for size in overload.sizes):
                raise
            lows = {name: min(each.sizes[name] for each in (*corners.usual, *corners.ones)) for name in lows}
        for name, low in lows.items():
            overload = overload.with_range(name, low=low)
        return overload

    def _followed(self, corners: Corners, floats: list[Plain]) -> set[str]:
        """The floats that it reads anew, as against those that it has built in."""
        return {
            tries[0].varied for tries in corners.varied(floats) if any(map(self.examination.passes, tries))
        }


def _first_line(fault: CandidateError) -> str:
    return str(fault).partition("\n")[0][:200]
