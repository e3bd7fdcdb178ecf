"""Buckets: the calls that are nearest in size to one case, such as decode or prefill."""

import math
from collections.abc import Sequence
from itertools import pairwise

from kernelopt.records.domain import Shapes


def telling_tensor(cases: Sequence[Shapes]) -> int:
    """The place of the first tensor whose number of elements tells the cases apart best."""
    different = [len(set(map(math.prod, shapes))) for shapes in zip(*cases, strict=False)]
    return different.index(max(different))


def borders(elements: Sequence[int]) -> list[int]:
    """Between rising numbers of elements. A call with as many as a border is in the bucket below it."""
    return [min(math.isqrt(max(low, 1) * high), high - 1) for low, high in pairwise(elements)]
