"""What the simulator cannot judge. It is refused, since its values could be wrong either way."""

import re

from kernelopt.errors import CandidateError
from kernelopt.languages.tilelang.worker.messages import LoweredKernel

_UNJUDGED = {
    r"\bbfloat16_t\b": "bfloat16, which the simulator takes for float16",
    r"\bfloat8_|\bint4b_t\b": "float8 or int4",
    r"\bsync_all": "T.sync_all, since blocks run one after another. Use two kernels",
    r"\b(Merge)?Sort(Dynamic)?<|\bT(SORT32|MRGSORT)\b": "a sort",
    r"\bTGATHERB?\b": "a gather",
}


def refuse_unjudged(name: str, lowered: LoweredKernel) -> None:
    for pattern, what in _UNJUDGED.items():
        if re.search(pattern, lowered.source):
            raise CandidateError(f"{name} cannot be judged with no device: it uses {what}")
    # The simulator would get this right, and a device never would.
    loads = re.search(r"\bcopy_gm_to_", lowered.source)
    if loads and not lowered.auto_sync and not re.search(r"\bwait_flag|\bPIPE_ALL\b", lowered.source):
        raise CandidateError(
            f"{name} has no synchronisation, so on a device it would use a buffer before its load ends. "
            "Turn on TL_ASCEND_AUTO_SYNC, or use T.barrier_all() or flags"
        )
