"""Puts NaN, infinities, zeros and ties among random floats, so that one kind does not hide another."""

import math
import random

import torch

# With few rows the later kinds share one, and NaN is last so that nothing overwrites it.
_KINDS = ("ties", "zeros", "masked", "infinite", "nan")
# Each kind gets one row in this many, up to a number of rows.
_ROWS_FOR_EACH, _MOST_ROWS = 32, 16
# The share of a row that gets the value, up to a number of elements.
_SHARES_AND_VALUES = {
    "zeros": (0.02, 0.0),
    "masked": (0.1, -math.inf),
    "infinite": (0.005, math.inf),
    "nan": (0.005, math.nan),
}
_MOST_IN_A_ROW = 4096


def sprinkle(tensor: torch.Tensor) -> None:
    """In place, by torch's seed. Each kind has rows of its own if there are enough, and most stay clean."""
    if tensor.numel() < 2:
        return
    chance = random.Random(torch.initial_seed())
    dense = tensor.contiguous()
    rows = dense.view(-1, next(size for size in reversed(tensor.shape) if size > 1))
    kinds = list(_KINDS) * min(len(rows) // _ROWS_FOR_EACH + 1, _MOST_ROWS)
    if len(rows) > len(kinds) + 1:
        kinds.append("all masked")
    chosen = chance.sample(range(len(rows)), min(len(kinds), max(len(rows) - 1, 1)))
    for index, kind in enumerate(kinds):
        # NaN keeps its row to itself for as long as there are two to choose from.
        shared = len(chosen) < len(kinds) and kind != "nan"
        turn = index % max(len(chosen) - 1, 1) if shared else min(index, len(chosen) - 1)
        _put(kind, rows[chosen[turn]], chance)
    if dense is not tensor:
        tensor.copy_(dense)


def _put(kind: str, row: torch.Tensor, chance: random.Random) -> None:
    if kind == "ties":
        # Only pairs, which a mirrored nudge is sure to break both ways.
        for best in (int(row.argmax()), int(row.argmin())):
            row[chance.choice([best - 1, chance.randrange(len(row))])] = row[best].item()
    elif kind == "all masked":
        row.fill_(-math.inf)
    else:
        share, value = _SHARES_AND_VALUES[kind]
        count = min(1 + int(len(row) * share), len(row) - 1, _MOST_IN_A_ROW)
        row[chance.sample(range(len(row)), count)] = value
