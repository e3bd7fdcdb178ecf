"""Refuses a kernel that is reported to hang an NPU, whether one is here or not."""

import re

from kernelopt.errors import CandidateError

PADDING_HINT = "dot_pad_only_k"
# From mojo_opset's notes on tuning a matmul for the 910B.
_LONGEST_PADDED_K = 512


def refuse_if_it_hangs(kernel: str, ttir: str) -> None:
    depths = re.findall(r"tt\.dot .* : tensor<\d+x(\d+)x\w+> \*", ttir)
    if PADDING_HINT in ttir and any(int(depth) >= _LONGEST_PADDED_K for depth in depths):
        raise CandidateError(
            f"{kernel} gives tl.dot the hint {PADDING_HINT} with {_LONGEST_PADDED_K} or more "
            "along K, which is reported to hang an NPU. Drop the hint, or take shorter steps"
        )
