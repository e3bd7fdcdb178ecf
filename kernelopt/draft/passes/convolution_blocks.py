"""Neighbouring results of a convolution as further channels, so that they share their loads.

With few channels, an implicit GEMM waits for L2, from which every tap loads the input again. A block of
results reads one larger window instead, with filters that are zero where a result does not see it.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

# Of a dot's tile.
_MOST_ROWS = 128
# With a shorter sum, the stores take the time, and a block only scatters them.
_SHORTEST_SUM = 300
_LEAST_GAIN = 1.3
_BLOCKS = (1, 2, 4)


@dataclass(frozen=True)
class Window:
    """Along one dimension, at the operator's real shape."""

    results: int
    taps: int
    stride: int
    is_dense: bool
    """It is neither dilated nor transposed with a stride."""

    @property
    def blocks(self) -> list[int]:
        return [block for block in _BLOCKS if block == 1 or (self.is_dense and 4 * block <= self.results)]

    def loads(self, block: int) -> float:
        """For each result."""
        return ((block - 1) * self.stride + self.taps) / block


def best_blocks(windows: Sequence[Window], in_channels: int, out_channels: int) -> tuple[int, ...] | None:
    """For each dimension. None where single results are about as fast."""

    def loads(blocks: tuple[int, ...]) -> float:
        return math.prod(window.loads(block) for window, block in zip(windows, blocks, strict=True))

    # Along the last dimension, a block would leave gaps between the results that a row of the tile stores.
    choices = itertools.product(*(window.blocks for window in windows[:-1]), [1])
    single = (1,) * len(windows)
    best = min(
        (each for each in choices if out_channels * math.prod(each) <= _MOST_ROWS), key=loads, default=single
    )
    pays = loads(single) * in_channels >= _SHORTEST_SUM and loads(best) * _LEAST_GAIN <= loads(single)
    return best if pays else None
