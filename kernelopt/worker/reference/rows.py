"""Finds the sizes of 1 in a case that count rows, as against those that are broadcast."""

import itertools
from collections.abc import Iterator

from kernelopt.records.domain import Shapes
from kernelopt.worker.reference.declared import Declared, Place
from kernelopt.worker.reference.probe import Probe
from kernelopt.worker.reference.symbols import resized
from kernelopt.worker.trees import tensors

# No other size is likely to equal one of these by chance.
_PRIMES = (67, 13, 11, 7, 17, 19, 23, 29)
_MOST_TRIES = 64


def with_more_rows(probe: Probe) -> list[Shapes]:
    """Beside `x[1, n]`, `y[1, n]` may be a residual or a bias. Then there are two readings."""
    readings = dict.fromkeys((_widened(probe, most=True), _widened(probe, most=False)))
    return [shapes for shapes in readings if shapes != probe.shapes]


def as_declared(probe: Probe, declared: dict[Place, Declared]) -> list[Shapes]:
    ones = {place: size for place, size in declared.items() if probe.sizes[place] == 1}
    primes = dict(zip(dict.fromkeys(size.name for size in ones.values()), itertools.cycle(_PRIMES)))
    sizes = {place: min(primes[size.name], size.high or primes[size.name]) for place, size in ones.items()}
    shapes = resized(probe.shapes, sizes)
    return [shapes] if shapes != probe.shapes and probe.accepts(shapes) else []


def _widened(probe: Probe, most: bool) -> Shapes:
    """With as many other tensors following each size as can, or as few."""
    shapes, given = probe.shapes, tensors(probe.inputs)
    ones = [place for place, size in probe.sizes.items() if size == 1]
    primes = [prime for prime in _PRIMES if all(prime not in shape for shape in shapes)]
    while ones and primes:
        position, axis = ones.pop(0)
        # A last size of 1 is a scale for each row, unless the tensor holds token ids or is the only one.
        if axis == len(shapes[position]) - 1 and given[position].is_floating_point() and (axis or position):
            continue
        for group in sorted(_groups((position, axis), ones), key=len, reverse=most):
            if probe.accepts(tried := resized(shapes, dict.fromkeys(group, primes[0]))):
                shapes, primes = tried, primes[1:]
                ones = [place for place in ones if place not in group]
                break
        if not most and shapes != probe.shapes:
            # What could stay 1 beside the rows is broadcast in this reading.
            ones = [place for place in ones if place[0] == position]
    return shapes


def _groups(first: Place, others: list[Place]) -> Iterator[list[Place]]:
    """`first` with at most one place of each other tensor, the same axis before the others."""
    choices: list[list[Place | None]] = [
        [*sorted(places, key=lambda place: place[1] != first[1]), None]
        for other, places in itertools.groupby(others, key=lambda place: place[0])
        if other != first[0]
    ]
    yield [first]
    for picked in itertools.islice(itertools.product(*choices), _MOST_TRIES):
        yield [first, *filter(None, picked)]
