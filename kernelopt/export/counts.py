"""Which of an overload's sizes count tokens, going by the operator's cases."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from kernelopt.records.domain import Overload, Shapes, Sizes, names_in
from kernelopt.records.operator import Layout

TESTED_TOKENS = (1, 7, 4099)
_MOST_ELEMENTS = {"small": 1 << 24, "real": 1 << 28}


@dataclass(frozen=True)
class TokenCounts:
    groups: list[list[str]]
    """For each outer size of the first tensor, the sizes that equal it in every case."""
    longest: int
    """The most that one of them is in a case."""
    rows: int
    """The most that they multiply to."""
    tokens: list[str]
    """The group that is longest."""


def token_counts(overload: Overload, layouts: Sequence[Layout]) -> TokenCounts:
    cases: list[Sizes] = [
        *filter(None, (overload.sizes_of(layout.shapes) for layout in layouts)),
        overload.example,
    ]
    outer = [name for name in overload.example if name not in overload.inner]
    first = [name for dim in overload.tensors[0].dims for name in names_in(dim) if name in outer]
    groups = [
        [
            name,
            *(
                other
                for other in outer
                if other not in first and all(case[other] == case[name] for case in cases)
            ),
        ]
        for name in dict.fromkeys(first)
    ]
    most = [max(case[group[0]] for case in cases) for group in groups]
    rows = max(math.prod(case[group[0]] for group in groups) for case in cases)
    return TokenCounts(groups, max(most, default=1), rows, groups[most.index(max(most))] if groups else [])


def shapes_by_tokens(
    overload: Overload, layout: Layout, layouts: Sequence[Layout]
) -> dict[int, dict[str, Shapes]]:
    """For each of `TESTED_TOKENS` that lies in the domain, the case's `real` shapes and its `small` ones."""
    found: dict[int, dict[str, Shapes]] = {}
    names = token_counts(overload, layouts).tokens
    for count, (kind, given) in product(
        TESTED_TOKENS, {"real": layout.shapes, "small": layout.small_shapes}.items()
    ):
        if not (names and given):
            continue
        sizes = overload.read_sizes(given) | dict.fromkeys(names, count)
        # Small shapes may be for smaller weights, which the overload does not know of.
        shapes = tuple(
            tuple(new if names_in(dim) else old for dim, new, old in zip(tensor.dims, *both, strict=True))
            for tensor, *both in zip(overload.tensors, overload.shapes(sizes), given, strict=True)
        )
        if not overload.broken(sizes) and max(map(math.prod, shapes)) <= _MOST_ELEMENTS[kind]:
            found.setdefault(count, {})[kind] = shapes
    return found
