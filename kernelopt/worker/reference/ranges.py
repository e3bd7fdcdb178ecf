"""Turns the guards of a trace into a range for each size, and finds where the operator branches.

torch.export takes every size to be 2 or more, and guards whatever could be 1. The reference itself is asked
about those.
"""

import itertools
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from kernelopt.records.domain import Overload, Shapes, Size, Sizes, holds, names_in
from kernelopt.worker.reference.probe import Probe
from kernelopt.worker.reference.symbols import ABOUT_UNIT_SIZES

# A guard is tried at every size below this, and as far as this to either side of each number in it.
_ALL_TRIED_BELOW, _NEAR = 1024, 8
# Sizes up to this are covered by the samples at the least sizes.
_SMALL = 8
# Stands for a size with no bound.
_HUGE = 1 << 40
# An odd size between the small ones and the huge one.
_MIDDLING = 37
# With no trace: the largest multiple that is looked for, and the factors at which a size is tried.
_MOST_MULTIPLE = 256
_FACTORS = [2 * 8**power for power in range(7)]


def with_ranges(overload: Overload, probe: Probe) -> tuple[Overload, list[Shapes]]:
    """Also gives the shapes just past each guard where the operator does something else."""
    example, kept, branches = overload.example, [], []
    edges: list[Sizes] = []

    def is_alike(sizes: Sizes) -> bool:
        shapes = overload.shapes(example | sizes)
        if probe.accepts(shapes) and not probe.does_the_same(shapes):
            branches.append(shapes)
        return probe.does_the_same(shapes)

    joint, broken_at = [], {}
    for guard in overload.guards:
        if not (crossing := _crossing(guard, example)):
            joint.append(guard)
            continue
        inside, outside = crossing
        # A guard such as `n < batch * n` only says that the trace saw more than one row.
        to_one = any(outside[name] == 1 != inside[name] for name in outside)
        if (to_one or ABOUT_UNIT_SIZES.fullmatch(guard)) and is_alike(outside):
            if min(outside.values()) > _SMALL:
                edges.append(outside)
            continue
        kept.append(guard)
        broken_at[guard] = example | outside
        # This notes a branch, if there is one.
        is_alike(outside)
        # The least sizes are a corner anyway, and an equality has no edge.
        upper_bound = sum(outside.values()) > sum(inside.values())
        if " == " not in guard and (upper_bound or min(inside.values()) > _SMALL):
            edges.append(inside)
    overload = replace(overload, guards=tuple(kept))
    for size in overload.sizes:
        overload = _folded(overload, size)
    for size in overload.sizes:
        # Other sizes may have to follow it.
        at_one = overload.nearest(example | {size.name: 1}, [size.name]) or {size.name: 1}
        if size.low == 1 and not is_alike(at_one):
            overload = overload.with_range(size.name, low=2)
    guards: list[str] = []
    for guard in sorted((*overload.guards, *joint), key=len):
        needed = guard in broken_at and not replace(overload, guards=tuple(guards)).broken(broken_at[guard])
        if needed or not _is_implied(guard, overload, guards):
            guards.append(guard)
    overload = replace(overload, guards=tuple(guards))
    # Each size may be fine at its least, and not all of them at once: a batch norm needs two values.
    least = {size.name: size.low for size in overload.sizes}
    if len(least) > 1 and not overload.broken(least) and not is_alike(least):
        for name in list(least):
            others = {other: low for other, low in least.items() if other != name}
            least = least if probe.does_the_same(overload.shapes(example | others)) else others
        overload = replace(overload, guards=(*guards, f"{' + '.join(least)} > {sum(least.values())}"))
    for size in overload.sizes:
        empty = example | {size.name: 0}
        widened = overload.with_range(size.name, low=0)
        if size.low == 1 and not widened.broken(empty) and probe.does_the_same(overload.shapes(empty)):
            overload = widened
    distinct = {tuple(edge.items()): edge for edge in edges if not overload.broken(example | edge)}
    return replace(overload, edges=tuple(distinct.values())), list(dict.fromkeys(branches))


def probed_guards(size: Size, overload: Overload, probe: Probe) -> Iterator[str]:
    """Where there is no trace, the reference shows how far the size can go."""

    def shapes_at(value: int) -> Shapes:
        return overload.shapes(overload.example | {size.name: value})

    def is_alike(value: int) -> bool:
        return probe.does_the_same(shapes_at(value))

    def last_alike(outside: int) -> int:
        # Each try near that limit is slow, and its exact place means nothing.
        while outside > real and shapes_at(outside) in probe.too_large:
            if is_alike(outside := outside // 2):
                return outside
        return boundary(lambda count: is_alike(count * step), real // step, outside // step)[0] * step

    real = size.example
    divisors = [number for number in range(1, min(real, _MOST_MULTIPLE) + 1) if real % number == 0]
    step = next((n for n in divisors if is_alike(real + n) or (real > n and is_alike(real - n))), real)
    if step > 1:
        yield f"{size.name} % {step} == 0"
    if not is_alike(least := max(step, 2)):
        yield f"{size.name} >= {last_alike(least)}"
    if far := next((real * factor for factor in _FACTORS if not is_alike(real * factor)), None):
        yield f"{size.name} <= {last_alike(far)}"


def boundary(test: Callable[[int], bool], inside: int, outside: int) -> tuple[int, int]:
    """Neighbours, of which the first passes the test and the second does not."""
    while abs(inside - outside) > 1:
        middle = (inside + outside) // 2
        inside, outside = (middle, outside) if test(middle) else (inside, middle)
    return inside, outside


def _values(real: int, guards: list[str]) -> list[int]:
    """Those at which guards are likely to change, the nearest first."""
    numbers = [int(digits) for guard in guards for digits in re.findall(r"(?<![\w.])\d+", guard)]
    near = (number + step for number in (real, _HUGE >> 1, *numbers) for step in range(-_NEAR, _NEAR + 1))
    doubled = (real << step for step in range(1, _HUGE.bit_length() - 2 - real.bit_length()))
    values = {*range(1, _ALL_TRIED_BELOW), *near, *doubled}
    return sorted((value for value in values if value > 0), key=lambda value: abs(value - real))


def _crossing(guard: str, example: Sizes) -> tuple[Sizes, Sizes] | None:
    """The guard's sizes just inside it and just outside, with only one of them changed."""
    sizes = {name: example[name] for name in names_in(guard)}
    for name, real in sizes.items():

        def test(value: int, name: str = name) -> bool:
            return holds(guard, sizes | {name: value})

        if far := next((value for value in _values(real, [guard]) if not test(value)), None):
            inside, outside = boundary(test, real, far)
            return sizes | {name: inside}, sizes | {name: outside}
    return None


def _is_implied(guard: str, overload: Overload, others: list[str]) -> bool:
    """By the ranges and other guards. A few points show that only for an identity, or for small numbers."""
    sizes = [size for size in overload.sizes if size.name in names_in(guard)]
    small = all(float(digits) <= _SMALL for digits in re.findall(r"(?<![\w.])\d+", guard))
    if not (small or " == " in guard):
        return False
    # With many sizes, every combination of the small ones would be too many points.
    steps = (*range(_SMALL + 2 if len(sizes) < 4 else 3), _MIDDLING, _HUGE)
    values = [[size.snapped(size.low + step * size.multiple) for step in steps] for size in sizes]
    names = [size.name for size in sizes]
    known = [other for other in others if set(names_in(other)) <= set(names)]
    points = [dict(zip(names, point, strict=True)) for point in itertools.product(*values)]
    inside = [point for point in points if all(holds(other, point) for other in known)]
    return len(inside) > len(steps) // 2 and all(holds(guard, point) for point in inside)


def _folded(overload: Overload, size: Size) -> Overload:
    """Guards on this size alone become its range and multiple, where those say the same."""
    alone = [guard for guard in overload.guards if set(names_in(guard)) == {size.name}]

    def test(value: int) -> bool:
        return all(holds(guard, {size.name: value}) for guard in alone)

    values = _values(size.example, alone)
    accepted = list(filter(test, values))
    step = math.gcd(*accepted)
    low, top = min(accepted) // step, max(accepted) // step
    low = boundary(lambda n: test(n * step), low, 0)[0] * step
    high = boundary(lambda n: test(n * step), top, _HUGE)[0] * step if max(accepted) < _HUGE >> 2 else None
    inside = [value for value in values if value % step == 0 and low <= value <= (high or value)]
    implied = [guard for guard in alone if all(holds(guard, {size.name: value}) for value in inside)]
    guards = tuple(guard for guard in overload.guards if guard not in implied)
    return replace(overload, guards=guards).with_range(size.name, low=low, high=high, multiple=step)
