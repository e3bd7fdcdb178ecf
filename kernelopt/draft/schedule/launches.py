"""Puts kernels that do not wait for each other into one launch. At a few tokens, launches are the cost."""

from kernelopt.draft.config import Launch
from kernelopt.draft.ir.kernel import FusedKernel
from kernelopt.draft.ir.order import postorder
from kernelopt.draft.ir.poly import product
from kernelopt.draft.ir.tensor import Value, needed_before

# One launch has one number of warps, and a tile that is sized for many would spill with few.
_MOST_WARPS_APART = 2
_MOST_PARTS = 8


def shared_launches(configs: Launch) -> list[Launch]:
    """The kernels come in an order in which they can run, and so do the launches."""
    groups: list[list[FusedKernel]] = []
    for kernel in configs:
        after = max((at + 1 for at, group in enumerate(groups) if _waits_for(kernel, group)), default=0)
        if group := next((group for group in groups[after:] if _suit([*group, kernel], configs)), None):
            group.append(kernel)
        else:
            groups.append([kernel])
    return [
        {kernel: configs[kernel] for kernel in sorted(group, key=_work, reverse=True)} for group in groups
    ]


def _waits_for(kernel: FusedKernel, others: list[FusedKernel]) -> bool:
    overwritten = set(kernel.overwritten.values())
    return any(_behind(kernel) & other.stored or overwritten & _behind(other) for other in others)


def _behind(kernel: FusedKernel) -> set[Value]:
    """With the bases of its scatters, which the host may copy before the launch."""
    return set(postorder(list(kernel.stored), needed_before))


def _suit(kernels: list[FusedKernel], configs: Launch) -> bool:
    if len(kernels) > _MOST_PARTS or any(kernel.outer_dots or kernel.partial_sums for kernel in kernels):
        return False
    warps = {kernel: configs[kernel].tunables["NUM_WARPS"].default for kernel in kernels}
    return max(warps.values()) <= warps[max(kernels, key=_work)] * _MOST_WARPS_APART


def _work(kernel: FusedKernel) -> int:
    return product(axis.size for axis in kernel.all_axes).hint * len(kernel.stores)
