"""Why a value goes through memory, and does not stay inside a kernel."""

from dataclasses import dataclass
from enum import Enum

from kernelopt.draft.ir.tensor import Value


class CutReason(Enum):
    """Each is a sentence about the value."""

    RESULT = "it is a result of the operator"
    LIBRARY_OPERAND = "a call on the host reads it"
    SECOND_RESULT = "it has to be in memory, and the kernel that uses it does not pass each element once"
    DOT_OPERAND = "it feeds the matrix unit, whose operands come straight from memory"
    RESHAPE = "it is reshaped so that fusing it would take a division of index vectors"
    OTHER_AXES = "it runs along other axes than the kernel that uses it can reduce over"
    REDUCTION_IN_LOOP = "it is a reduction or a scan that a window, a dot or an indirect index reads"
    BESIDE_SCAN = "the kernel that uses it has a scan, which shares its kernel with no reduction or scan"
    OVERLAP = "overlapping windows read it, and each would run its loop again"
    BROADCAST = "it is broadcast, so its loop would run again for each element that uses it"
    NO_TILE = "no tile suits both its loop and the rest of the kernel that uses it"
    APART = "this variant gives each dot a kernel of its own"
    ONE_DOT = "on this target a dot shares its kernel with pointwise operations only"
    NO_ROOM = "what follows it does not fit the dot's tile: a wide reduction, a scan or a third dot"
    SWEEPS = "each sweep over a long row would run its loop again"
    SHARED = "it is costly, and two kernels need it"


@dataclass
class Cut(Exception):
    """Ends one try at a kernel. The next loads the value."""

    value: Value
    reason: CutReason
