"""Why a value goes through memory, and does not stay inside a kernel."""

from dataclasses import dataclass
from enum import Enum

from kernelopt.draft.fusion.in_place import reads_only_its_places
from kernelopt.draft.ir import kernel as terms
from kernelopt.draft.ir.kernel import FusedKernel, LoopTerm, ReduceTerm, ScanTerm, Term, needed_by
from kernelopt.draft.ir.order import postorder
from kernelopt.draft.ir.poly import ONE, ZERO, product
from kernelopt.draft.ir.tensor import Scatter, Value, counts_in, operands_of, storage_of
from kernelopt.draft.policy import PassContext
from kernelopt.draft.schedule.loops import MOST_CHANNELS, Sides, choose_loops, dot_sides

_MOST_DOTS = 2


class CutReason(Enum):
    """Each is a sentence about the value."""

    RESULT = "it is a result of the operator"
    LIBRARY_OPERAND = "a call on the host reads it"
    SECOND_RESULT = "it has to be in memory, and the kernel that uses it does not pass each element once"
    DOT_OPERAND = "it feeds the matrix unit, whose operands come straight from memory"
    GAPS = "it feeds the matrix unit, which on this target needs contiguous rows or columns"
    RESHAPE = "it is reshaped so that fusing it would take a division of index vectors"
    OTHER_AXES = "it runs along other axes than the kernel that uses it can reduce over"
    REDUCTION_IN_LOOP = "it is a reduction or a scan that a window, a dot or an indirect index reads"
    BESIDE_SCAN = "the kernel that uses it has a long scan, which shares its kernel with no reduction or scan"
    OVERLAP = "overlapping windows read it, and each would run its loop again"
    BROADCAST = "it is broadcast, so its loop would run again for each element that uses it"
    NO_TILE = "no tile suits both its loop and the rest of the kernel that uses it"
    APART = "this variant gives each dot a kernel of its own"
    ONE_DOT = "on this target a dot shares its kernel with pointwise operations only"
    NO_ROOM = "what follows it does not fit the dot's tile: a wide reduction, a scan or a third dot"
    SWEEPS = "each sweep over a long row would run its loop again"
    SCATTER = "it is a write to some places, and the kernel runs over those alone"
    SCATTER_BASE = "a write to some of its places starts from it"
    SCATTER_SOURCE = (
        "it goes into a write to some places, and reads other places of that tensor or needs a loop"
    )
    ASKED_FOR = "a pass has found that it cannot, or should not, be worked out where it is used"
    SHARED = "it is costly, and two kernels need it"


@dataclass
class Cut(Exception):
    """Ends one try at a kernel. The next loads the value."""

    value: Value
    reason: CutReason


def check_legal(kernel: FusedKernel, context: PassContext) -> None:
    """Raises Cut if a kernel that has been built would compute something twice, or could not be tiled."""
    if isinstance(scatter := kernel.stores[-1].value, Scatter):
        _check_scatter(scatter, kernel)
    loops, dots = kernel.loops, kernel.outer_dots
    for partial in kernel.partial_sums:
        nest = None if loops else choose_loops(kernel, context)
        if not (nest and nest.grid and nest.reduction[-1].whole and nest.reduction[-1] is nest.tile[-1]):
            raise Cut(storage_of(operands_of(partial.value)[0]), CutReason.NO_TILE)
    if kernel.reduces_both_ways and (loops or kernel.scalar_axes & kernel.reduced):
        first = next(term for term in kernel.terms if isinstance(term, ReduceTerm))
        raise Cut(first.value, CutReason.OTHER_AXES)
    nested = [term for dot in dots for term in needed_by(dot) if isinstance(term, LoopTerm)]
    for loop in loops:
        repeated = not set(kernel.axes) <= loop.axes and loop not in nested
        if repeated and any(isinstance(term, terms.LoadTerm) for term in needed_by(loop)):
            raise Cut(loop.value, CutReason.BROADCAST)
    if dots:
        sides = dot_sides(kernel)
        if not sides:
            raise Cut((nested or dots)[-1].value, CutReason.NO_TILE)
        if not context.policy.moves_any_tile:
            _check_operands(kernel, context)
        if reason := _against_epilogue(kernel, sides, context):
            # The pooling may still fit where the reduction after it does not.
            pools = [loop for loop in loops if dots[-1] in needed_by(loop)]
            keeps_pool = pools and kernel.reduced and context.policy.mixes_dots
            raise Cut(pools[-1].value if keeps_pool else dots[-1].value, reason)
    elif loops and not all(row.whole for row in choose_loops(kernel, context).reduction):
        for loop in loops:
            if _sweeps_using(loop, kernel) > 1:
                raise Cut(loop.value, CutReason.SWEEPS)


def _check_operands(kernel: FusedKernel, context: PassContext) -> None:
    tiled = [loop.axes[-1] for loop in choose_loops(kernel, context).loops if loop.tile]
    for dot in (term for term in kernel.loops if isinstance(term, terms.DotTerm)):
        for term, operand in zip(dot.needs(), dot.value.operands[:2], strict=False):
            steps = (
                [term.index.coefficient(axis) for axis in tiled] if isinstance(term, terms.LoadTerm) else []
            )
            matrix = storage_of(operands_of(operand)[0])
            has_gaps = sum(step not in (ZERO, ONE) for step in steps) > 1 and ONE not in steps
            if has_gaps and matrix in kernel.computed and not dot.value.is_convolution:
                raise Cut(matrix, CutReason.GAPS)


def _check_scatter(scatter: Scatter, kernel: FusedKernel) -> None:
    """No program may read what another writes, and the tile of a dot or a window cannot follow an index."""
    if reads_only_its_places(scatter, kernel) and not kernel.loops:
        return
    for value in (scatter.source, *(index for index in scatter.indices if isinstance(index, Value))):
        if storage_of(value) in kernel.computed:
            raise Cut(value, CutReason.SCATTER_SOURCE)


def _against_epilogue(kernel: FusedKernel, sides: Sides, context: PassContext) -> CutReason | None:
    """Why what follows the dots cannot stay in their tile."""
    dots, last = kernel.outer_dots, kernel.outer_dots[-1].value
    others = [term for term in kernel.terms if isinstance(term, LoopTerm | ReduceTerm | ScanTerm)]
    mixed = len(dots) > 1 or not all(isinstance(term, terms.DotTerm) for term in others)
    if context.style.matmuls == "apart":
        return CutReason.APART if mixed or kernel.stores[-1].value not in (last, last.epilogue) else None
    if mixed and not context.policy.mixes_dots:
        return CutReason.ONE_DOT
    if len(dots) > _MOST_DOTS or any(isinstance(term, ScanTerm) for term in others):
        return CutReason.NO_ROOM
    width = product(axis.size for axis in kernel.reduced)
    narrow = width.hint <= MOST_CHANNELS and not counts_in(width)
    fits = not kernel.reduced or (narrow and kernel.reduced in map(frozenset, sides))
    return None if fits else CutReason.NO_ROOM


def _sweeps_using(loop: LoopTerm, kernel: FusedKernel) -> int:
    def in_same_sweep(term: Term) -> list[Term]:
        return [needed for needed in term.needs() if not isinstance(needed, ReduceTerm)]

    ends: list[Term] = [*kernel.stores, *(term for term in kernel.terms if isinstance(term, ReduceTerm))]
    users = [term for term in ends if loop in postorder([term], in_same_sweep)]
    return len({kernel.levels[term] if isinstance(term, ReduceTerm) else "stores" for term in users})
