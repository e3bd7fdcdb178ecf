"""Finds what a kernel that has been built would compute more than once, or could not tile."""

from kernelopt.draft.fusion.cuts import Cut, CutReason
from kernelopt.draft.ir.kernel import (
    DotTerm,
    FusedKernel,
    LoadTerm,
    LoopTerm,
    ReduceTerm,
    ScanTerm,
    Term,
    needed_by,
)
from kernelopt.draft.ir.order import postorder
from kernelopt.draft.ir.poly import product
from kernelopt.draft.policy import PassContext
from kernelopt.draft.schedule.loops import MOST_CHANNELS, Sides, choose_loops, dot_sides

_MOST_DOTS = 2


def cut_needed(kernel: FusedKernel, context: PassContext) -> Cut | None:
    loops, dots = kernel.loops, kernel.outer_dots
    nested = [term for dot in dots for term in needed_by(dot) if isinstance(term, LoopTerm)]
    for loop in loops:
        repeated = not set(kernel.axes) <= loop.axes and loop not in nested
        if repeated and any(isinstance(term, LoadTerm) for term in needed_by(loop)):
            return Cut(loop.value, CutReason.BROADCAST)
    if dots:
        sides = dot_sides(kernel)
        if not sides:
            return Cut((nested or dots)[-1].value, CutReason.NO_TILE)
        if reason := _against_epilogue(kernel, sides, context):
            # The pooling may still fit where the reduction after it does not.
            pools = [loop for loop in loops if dots[-1] in needed_by(loop)]
            keeps_pool = pools and kernel.reduced and context.policy.mixes_dots
            return Cut(pools[-1].value if keeps_pool else dots[-1].value, reason)
    elif loops and not all(row.whole for row in choose_loops(kernel, context).reduction):
        for loop in loops:
            if _sweeps_using(loop, kernel) > 1:
                return Cut(loop.value, CutReason.SWEEPS)
    return None


def _against_epilogue(kernel: FusedKernel, sides: Sides, context: PassContext) -> CutReason | None:
    """Why what follows the dots cannot stay in their tile."""
    dots, last = kernel.outer_dots, kernel.outer_dots[-1].value
    others = [term for term in kernel.terms if isinstance(term, LoopTerm | ReduceTerm | ScanTerm)]
    mixed = len(dots) > 1 or not all(isinstance(term, DotTerm) for term in others)
    if context.style.matmuls == "apart":
        return CutReason.APART if mixed or kernel.stores[-1].value not in (last, last.epilogue) else None
    if mixed and not context.policy.mixes_dots:
        return CutReason.ONE_DOT
    if len(dots) > _MOST_DOTS or any(isinstance(term, ScanTerm) for term in others):
        return CutReason.NO_ROOM
    narrow = product(axis.size for axis in kernel.reduced).hint <= MOST_CHANNELS
    fits = not kernel.reduced or (narrow and kernel.reduced in map(frozenset, sides))
    return None if fits else CutReason.NO_ROOM


def _sweeps_using(loop: LoopTerm, kernel: FusedKernel) -> int:
    def in_same_sweep(term: Term) -> list[Term]:
        return [needed for needed in term.needs() if not isinstance(needed, ReduceTerm)]

    ends: list[Term] = [*kernel.stores, *(term for term in kernel.terms if isinstance(term, ReduceTerm))]
    users = [term for term in ends if loop in postorder([term], in_same_sweep)]
    return len({kernel.levels[term] if isinstance(term, ReduceTerm) else "stores" for term in users})
