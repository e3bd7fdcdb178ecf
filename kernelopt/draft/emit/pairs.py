"""Every other element of a row, moved as whole pairs. A stride would move one element at a time."""

from kernelopt.draft.config import LoopAxis, TileShape
from kernelopt.draft.emit.addressing import Addressing, orientation
from kernelopt.draft.emit.loops import LoopWriter
from kernelopt.draft.emit.masks import MaskWriter
from kernelopt.draft.emit.scopes import Scopes
from kernelopt.draft.ir.kernel import IndexedTerm, axes_of
from kernelopt.draft.ir.poly import ZERO, poly


class PairWriter:
    def __init__(self, at: Addressing, loops: LoopWriter, masks: MaskWriter, scopes: Scopes) -> None:
        self._at, self._loops, self._masks, self._scopes = at, loops, masks, scopes

    def applies(self, term: IndexedTerm, tile: TileShape) -> bool:
        if not tile or term.index.coefficient(tile[-1].axes[-1]) != poly(2):
            return False
        rest = term.index.substituted(dict.fromkeys(tile[-1].axes, ZERO))
        bounded = any(side.touches(axes_of(bound.index)) for bound in term.bounds for side in tile)
        return not (bounded or tile[-1].touches(axes_of(rest)))

    def place(self, term: IndexedTerm, tile: TileShape, tensor: str, whole: bool) -> tuple[str, str]:
        """The offsets and the mask of the pairs that start at its elements. The last may not be `whole`."""
        side, axes = tile[-1], frozenset(tile[-1].axes)
        pairs = self._scopes.let("pairs", self._pairs(side), axes)
        test = f"{pairs} < 2 * {self._at.size(side)}{'' if whole else ' - 1'}"
        mask = self._scopes.let("pair_mask", test, axes) + orientation(side, tile)
        others = self._masks.of(term.axes - axes, tile, term.bounds)
        rest = self._at.offsets(term.index.substituted(dict.fromkeys(side.axes, ZERO)), tile, tensor)
        return " + ".join(filter(None, (rest, pairs + orientation(side, tile)))), " & ".join(
            filter(None, (others, mask))
        )

    def _pairs(self, side: LoopAxis) -> str:
        span = f"tl.arange(0, 2 * {side.block})"
        return span if side.whole else f"2 * {self._loops.start_of(side)} + {span}"


def partner(term: IndexedTerm, terms: list[IndexedTerm], step: int) -> IndexedTerm | None:
    """The access of the same kind to the elements `step` further on."""
    alike = (other for other in terms if type(other) is type(term) and other.value is term.value)
    return next(
        (other for other in alike if (other.index, other.bounds) == (term.index + step, term.bounds)), None
    )
