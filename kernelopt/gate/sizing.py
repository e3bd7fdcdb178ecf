"""Solves for sizes that lie in a case's domain, fit a budget, and that the reference accepts."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from kernelopt.records.domain import Overload, Sizes, names_in, size_at
from kernelopt.records.operator import Case, Sample, shrunk


class SizeBudget(NamedTuple):
    elements: int
    """In the largest argument."""
    window_steps: int
    """With a convolution or pooling, the CPU also pays for every tap of every row."""


USUAL = SizeBudget(1 << 18, 400)
LARGE = SizeBudget(1 << 21, 2400)
NATIVE = SizeBudget(5 << 20, 2400)
# Ranges and guards may force a sample over its budget, but not over these.
_MOST = SizeBudget(1 << 23, 20_000)
_MOST_INTERPRETED_ROWS = 20_000

# The interpreter pays for every program, so sizes other than a last one stay this short.
USUAL_ROWS = 301
LARGE_ROWS = 8 * USUAL_ROWS
# A size may pass its real one by this much, which makes a ragged one of it.
PAST_REAL = 3
# Halving stops here, whatever the budget.
LEAST_HALVED = 3
# For sizes with no goal. They differ, so that a swap of two axes shows.
_SMALL_SIZES = (5, 3, 2)
# A reference may refuse odd sizes, so each shape is tried again as a multiple of these.
_MULTIPLES = (1, 2, 16, 1920)
# Constructor arguments are divided by the first of these that makes the weights small enough.
_SHRINKS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_MOST_WEIGHT_ELEMENTS = 1 << 21
# The smallest input of a convolution or pooling is looked for below the first of these that is accepted.
_WINDOW_SIZES = (2, 4, 8, 16, 32, 64)
# What one step of a window is taken to cover, and the range of its taps (up to 7 x 7 x 7).
_STEP_ELEMENTS, _STEP_CHANNELS = 128, 8
_LEAST_TAPS, _MOST_TAPS = 8, 343


@dataclass(frozen=True)
class ShapeKind:
    """What samples should be like. Each gets as near as its budget allows."""

    name: str
    """As verdicts show it."""
    goals: Callable[["SizeSolver"], list[Sizes]]
    """One for each sample. Sizes that come first get the budget first. Any that are left out stay small."""
    budget: SizeBudget = USUAL
    odd: bool = True
    """A size that has to be halved becomes odd, so that no tile divides it."""


class _Concession(NamedTuple):
    """How far a sample gives in to a reference that refuses other shapes."""

    shrink: int
    tied: bool
    """Sizes that are equal in the case stay equal, as for a symmetric matrix."""
    multiple: int


class SizeSolver:
    def __init__(self, case: Case, objection: Callable[[Sample], str], on_device: bool, native: bool) -> None:
        """`objection` says why the reference refuses a sample, if it does."""
        self.case, self._overload = case, case.overload
        self.objection, self.on_device, self.native = objection, on_device, native
        self.real_sizes = _real_sizes(case.overload)
        last_dims = [tensor.dims[-1] for tensor in case.overload.tensors if tensor.dims]
        self.last_sizes = {name for dim in last_dims for name in names_in(dim)}
        self.windowed = any(call.op == "convolution" or "pool" in call.op for call in case.calls)
        self._taps = _taps(case) if self.windowed and not on_device else 0
        self.last_objection = ""

    def at(self, name: str, sizes: Sizes, shrink: int = 1) -> Sample:
        shapes, indices = self._shapes(sizes, shrink), self._overload.indices
        return Sample(self._overload.case, name, shapes, shrink=shrink, sizes=sizes, indices=indices)

    def near(self, name: str, wanted: Sizes, keep: Collection[str], shrink: int) -> Sample | None:
        """With exactly the wanted sizes in `keep`, if the reference takes them and that is not too slow."""
        sizes = self._overload.nearest(wanted, keep)
        if sizes is None or any(sizes[kept] != wanted[kept] for kept in keep):
            return None
        return self._runnable(self.at(name, sizes, shrink))

    def solve(self, *kinds: ShapeKind) -> list[Sample]:
        """One for each goal, unless the reference refuses all for it or an earlier one has its shapes."""
        samples: list[Sample] = []
        goals = [(kind, goal) for kind in kinds for goal in kind.goals(self)]
        for kind, goal in goals:
            for sample in dict.fromkeys(self._proposals(kind, goal)):
                if any(sample.shapes == earlier.shapes for earlier in samples):
                    break
                if not (objection := self.objection(sample)):
                    samples.append(sample)
                    break
                self.last_objection = objection
        return samples

    def _proposals(self, kind: ShapeKind, goal: Sizes) -> Iterator[Sample]:
        """Samples inside the domain, with ever more concessions."""
        for shrink, tied, multiple in itertools.product(self._shrinks, (False, True), _MULTIPLES):
            fitted = self._fit(kind, goal, _Concession(shrink, tied, multiple))
            sizes = self._overload.nearest(fitted)
            if sizes is None or self._elements(sizes, shrink) > _MOST.elements:
                continue
            sample = self.at(kind.name, sizes, shrink)
            # A range may begin at many rows, and then the budget says nothing of the time.
            if all(size <= max(fitted[name], USUAL_ROWS) for name, size in sizes.items()):
                yield sample
            elif runnable := self._runnable(sample):
                yield runnable

    def _fit(self, kind: ShapeKind, goal: Sizes, concession: _Concession) -> Sizes:
        """Makes every size small. Then each of the goal's in turn is halved from there until it fits."""
        sizes: Sizes = {}
        small = iter(_SMALL_SIZES if kind.odd and not self._taps else ())
        for name in self.real_sizes:
            sizes |= self._conceded(name, 2 if name in goal else next(small, 2), concession)
        fitted_reals = set()
        for name, size in goal.items():
            if concession.tied and self.real_sizes[name] in fitted_reals:
                continue
            fitted_reals.add(self.real_sizes[name])
            sizes |= self._conceded(name, size, concession)
            while size > LEAST_HALVED and not self._fits(sizes, concession.shrink, kind.budget):
                size = halved_to_odd(size) if kind.odd else size // 2
                sizes |= self._conceded(name, size, concession)
        return sizes

    def _conceded(self, name: str, size: int, concession: _Concession) -> Sizes:
        """The size with room for windows and rounded up to the multiple, and those that are tied to it."""
        real = self.real_sizes[name]
        if size < real:
            size += self._window_margins[name]
        multiple = math.gcd(real, concession.multiple)
        size = math.ceil(min(size, real + PAST_REAL) / multiple) * multiple
        if not concession.tied:
            return {name: size}
        return {other: size for other, other_real in self.real_sizes.items() if other_real == real}

    def _fits(self, sizes: Sizes, shrink: int, budget: SizeBudget) -> bool:
        # However large the windows are, a sample may take twice the steps of the smallest input.
        smallest = {name: 2 + margin for name, margin in self._window_margins.items()}
        most_steps = max(budget.window_steps, 2 * self._window_steps(smallest))
        return self._elements(sizes, shrink) <= budget.elements and self._window_steps(sizes) <= most_steps

    def _runnable(self, sample: Sample) -> Sample | None:
        """For one that no budget holds. It becomes native if the interpreter would be slow."""
        rows = math.prod(size for name, size in sample.sizes.items() if name not in self.last_sizes)
        too_many_steps = self._window_steps(sample.sizes) > _MOST.window_steps
        if self.native and (rows > LARGE_ROWS or too_many_steps):
            sample = replace(sample, native=True)
        elif not self.on_device and (rows > _MOST_INTERPRETED_ROWS or too_many_steps):
            return None
        return sample if self._is_accepted(sample) else None

    def _is_accepted(self, sample: Sample) -> bool:
        return max(map(math.prod, sample.shapes)) <= _MOST.elements and not self.objection(sample)

    @cached_property
    def _window_margins(self) -> Sizes:
        """What each size needs beyond 2, because the reference's windows have to fit in it."""

        def is_accepted(sizes: Sizes) -> bool:
            return self._is_accepted(self.at("", sizes, self._shrinks[0]))

        tries = ({name: min(size, real) for name, real in self.real_sizes.items()} for size in _WINDOW_SIZES)
        least = next(filter(is_accepted, tries), None) if self.windowed else None
        if least is None:
            return dict.fromkeys(self.real_sizes, 0)
        for name in least:
            least[name] = next(size for size in itertools.count(2) if is_accepted(least | {name: size}))
        # One more than the least, so that two windows fit.
        return {name: (size + 1) - 2 if size > 2 else 0 for name, size in least.items()}

    @cached_property
    def _shrinks(self) -> list[int]:
        """The least factor at which the case is light enough, then two smaller ones in case it is refused."""

        def is_light(shrink: int) -> bool:
            shapes = [[shrunk(size, shrink) for size in weight.shape] for weight in self.case.weights]
            least_input = self._elements(dict.fromkeys(self.real_sizes, 2), shrink)
            return sum(map(math.prod, shapes)) <= _MOST_WEIGHT_ELEMENTS and least_input <= USUAL.elements

        shrink = next(filter(is_light, _SHRINKS), _SHRINKS[-1])
        return list(dict.fromkeys((shrink, max(shrink // 2, 1), max(shrink // 4, 1))))

    def _window_steps(self, sizes: Sizes) -> int:
        return self._taps * math.prod(
            math.ceil(size / _STEP_ELEMENTS) if name in self.last_sizes else size
            for name, size in sizes.items()
        )

    def _shapes(self, sizes: Sizes, shrink: int) -> tuple[tuple[int, ...], ...]:
        def size_of(dim: str) -> int:
            return shrunk(int(dim), shrink) if dim.isdigit() else max(size_at(dim, sizes), 0)

        return tuple(tuple(map(size_of, tensor.dims)) for tensor in self._overload.tensors)

    def _elements(self, sizes: Sizes, shrink: int) -> int:
        return max(map(math.prod, self._shapes(sizes, shrink)))


def halved_to_odd(size: int) -> int:
    half = size // 2
    return half if half % 2 else half + 1


def _taps(case: Case) -> int:
    """Roughly, the steps for one row of a result."""
    taps = _LEAST_TAPS
    for tensor in (*case.weights, *case.inputs[1:]):
        if len(tensor.shape) > 2:
            filters, channels, *window = tensor.shape
            # A depthwise filter is gone through once for each few channels.
            passes = filters // _STEP_CHANNELS + 1 if channels == 1 else 1
            taps = max(taps, passes * math.prod(window))
    return min(taps, _MOST_TAPS)


def _real_sizes(overload: Overload) -> Sizes:
    """The free sizes, those of later dimensions first."""
    placed = [(axis, dim) for tensor in overload.tensors for axis, dim in enumerate(reversed(tensor.dims))]
    placed.sort(key=lambda item: item[0])
    return {name: overload.example[name] for _, dim in placed for name in names_in(dim)}
