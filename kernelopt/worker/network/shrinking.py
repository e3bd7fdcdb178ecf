"""Makes a network's inputs small enough for its kernels to be interpreted."""

from contextlib import suppress
from typing import Any

import torch

from kernelopt.errors import BadInput
from kernelopt.records.operator import Rules, Source
from kernelopt.runtime.kernel import described
from kernelopt.worker.calling import invoke
from kernelopt.worker.network.file import NetworkFile
from kernelopt.worker.reference.recording import CallRecorder
from kernelopt.worker.trees import map_tensors, meta_like, tensors

_MOST_WEIGHT_BYTES = 1 << 30
# The interpreter gets through so much in about a minute.
_MOST_WRITTEN_BYTES, _MOST_FLOPS = 128 << 20, 2e10
_SIZES = (2, 8, 32, 64, 128)
# A size of 1 would broadcast. From a smaller image, the last batch norms would have two values each.
_LEAST_BATCH, _LEAST_LENGTH, _LEAST_SIDE = 2, 8, 64


def interpretable(source: Source, rules: Rules) -> tuple[list[list[Any]], str]:
    """The cases at the least sizes that the network takes, and a note on those that are still too large."""
    with suppress(BadInput):
        weights = NetworkFile(source, torch.device("meta"), rules).model().state_dict()
        if (size := sum(each.nbytes for each in tensors(weights))) > _MOST_WEIGHT_BYTES:
            return (
                [],
                f"With {size / 2**30:.1f} GiB of weights, the whole network can be checked only on a device.",
            )
    file = NetworkFile(source, torch.device("cpu"), rules)
    cases = file.read_cases()
    model, small, left_out = file.model().to("meta"), [], []

    def work(inputs: list[Any]) -> float | None:
        """As a share of the most. None if the network refuses them."""
        with suppress(Exception), (recorder := CallRecorder()).recording():
            invoke(model, map_tensors(meta_like, inputs))
            calls = recorder.calls
            return max(
                sum(call.written for call in calls) / _MOST_WRITTEN_BYTES,
                sum(call.matrix_flops for call in calls) / _MOST_FLOPS,
            )
        return None

    for inputs in cases:
        least = {size: _LEAST_SIDE for each in tensors(inputs) if each.dim() == 4 for size in each.shape[2:]}
        least |= {len(each): _LEAST_BATCH for each in tensors(inputs) if each.dim() > 1}
        for size in dict.fromkeys(size for each in tensors(inputs) for size in each.shape):
            tries = (_cut(inputs, size, to) for to in _SIZES if least.get(size, _LEAST_LENGTH) <= to < size)
            inputs = next((each for each in tries if work(each) is not None), inputs)
        if (work(inputs) or 0) <= 1:
            small.append(map_tensors(torch.Tensor.contiguous, inputs))
        else:
            left_out.append(", ".join(map(described, tensors(inputs))))
    note = f"Even at {'; '.join(left_out)}, the network as a whole is too large to be checked with no device."
    return small, note if left_out else ""


def _cut(inputs: list[Any], size: int, to: int) -> list[Any]:
    return list(
        map_tensors(lambda each: each[tuple(slice(to if n == size else n) for n in each.shape)], inputs)
    )
