"""Fills L2 with other data, under a name that no library kernel has."""

import torch
import triton
import triton.language as tl

from kernelopt.records.target import Target

_BLOCK = 8192


@triton.jit  # type: ignore[untyped-decorator]
def kernelopt_flush_l2(sweep, blocks, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    for block in range(tl.program_id(0), blocks, tl.num_programs(0)):
        tl.store(sweep + block * BLOCK + tl.arange(0, BLOCK), tl.full([BLOCK], 1, tl.int32))


class Flush:
    """It writes, as the measurements did that the time model is fitted to."""

    def __init__(self, target: Target, device: torch.device) -> None:
        twice_l2_bytes = 2 * target.l2_mib * 2**20
        self._sweep = torch.empty(twice_l2_bytes // torch.int32.itemsize, dtype=torch.int32, device=device)
        self._cores = target.cores

    def __call__(self) -> None:
        kernelopt_flush_l2[(self._cores,)](self._sweep, self._sweep.numel() // _BLOCK, BLOCK=_BLOCK)


def compile_another(device: torch.device) -> None:
    """The timer's kernel comes from the seed, so it does not show that a worker finds the compilers."""
    # Triton folds a count of 1 into the kernel, which therefore needs a new binary and a new launcher.
    kernelopt_flush_l2[(1,)](torch.empty(_BLOCK, dtype=torch.int32, device=device), 1, BLOCK=_BLOCK)
