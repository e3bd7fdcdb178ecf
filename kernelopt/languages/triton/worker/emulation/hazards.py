"""Refuses what is right on a CPU and is reported to give wrong values on an Ascend NPU.

The reports are in Huawei's cannbot-skills, in `triton-op-generator/template/convolution.md` (G5 and G14).
"""

from typing import Any

import numpy as np
from triton.runtime import interpreter

from kernelopt.errors import CandidateError
from kernelopt.languages.triton.worker.emulation.memory import Array, source_line
from kernelopt.records.execution import GAPPED_OPERAND

_STRIDED_OPERAND = (
    "{}{}. On an NPU the cube unit is reported to read that wrongly. "
    "Copy the operand first, so that its rows or its columns are contiguous"
)
_NEGATIVE_OFFSET = (
    "a block pointer is read at the offsets {}{}. On an NPU a negative offset is reported to give zeros for "
    "the whole block. Pad the tensor first, or use plain pointers with a mask"
)


def install() -> None:
    builder = interpreter.InterpreterBuilder
    load, load_block = builder.create_masked_load, builder.create_tensor_pointer_load
    turn, dot = builder.create_trans, builder.create_dot

    def create_masked_load(self: Any, pointers: Any, mask: Any, *args: Any) -> Any:
        tile = load(self, pointers, mask, *args)
        if pointers.data.ndim == 2:
            tile.attr["loaded from"] = pointers, mask
        return tile

    def create_trans(self: Any, tile: Any, order: Any) -> Any:
        turned = turn(self, tile, order)
        turned.attr |= {key: held for key, held in tile.attr.items() if key == "loaded from"}
        return turned

    def create_dot(self: Any, left: Any, right: Any, *args: Any) -> Any:
        if any(_has_gaps(*tile.attr["loaded from"]) for tile in (left, right) if "loaded from" in tile.attr):
            raise CandidateError(_STRIDED_OPERAND.format(GAPPED_OPERAND, source_line()))
        return dot(self, left, right, *args)

    def create_tensor_pointer_load(self: Any, pointer: Any, *args: Any) -> Any:
        if min(offsets := [int(offset.data.item()) for offset in pointer.offsets]) < 0:
            raise CandidateError(_NEGATIVE_OFFSET.format(offsets, source_line()))
        return load_block(self, pointer, *args)

    for method in (create_masked_load, create_trans, create_dot, create_tensor_pointer_load):
        setattr(builder, method.__name__, method)


def _has_gaps(pointers: Any, mask: Any) -> bool:
    addresses: Array = pointers.data.view(np.int64)
    width, on = (
        max(pointers.get_element_ty().primitive_bitwidth // 8, 1),
        np.broadcast_to(mask.data, addresses.shape),
    )
    for places, live in ((addresses, on), (addresses.T, on.T)):
        # A side with one element shows no stride.
        steps = np.abs(np.diff(places))[live[:, 1:] & live[:, :-1]]
        if not steps.size or steps.min() <= width:
            return False
    return True
