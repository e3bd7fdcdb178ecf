"""What is right on a CPU, and gives wrong values on an Ascend NPU.

Forms that others report are refused. What the vendor's compiler is seen to change is changed here too.
The reports are in Huawei's cannbot-skills, in `triton-op-generator/template/convolution.md` (G5 and G14).
"""

from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from kernelopt.errors import CandidateError
from kernelopt.languages.triton.worker.emulation.memory import Array, source_line
from kernelopt.records.execution import GAPPED_OPERAND

_STRIDED_OPERAND = (
    "{}{}. On an NPU the cube unit is reported to read that wrongly. "
    "Copy the operand first, so that its rows or its columns are contiguous"
)
_DROPPED_WITH_THEIR_INVERSE = {("int64", "int32"), ("fp32", "int8"), ("fp32", "uint8")}
_NEGATIVE_OFFSET = (
    "a block pointer is read at the offsets {}{}. On an NPU a negative offset is reported to give zeros for "
    "the whole block. Pad the tensor first, or use plain pointers with a mask"
)


def install() -> None:
    _refuse_reported_forms()
    _divide_in_float32()
    _drop_casts_there_and_back()


def _divide_in_float32() -> None:
    divide = tl.tensor.__floordiv__

    def floor_divide(self: Any, other: Any, **more: Any) -> Any:
        quotient = divide(self, other, **more)
        if quotient.dtype == tl.int32 and quotient.shape:
            by = np.float32(
                other.handle.data if isinstance(other, tl.tensor) else getattr(other, "value", other)
            )
            quotient.handle.data = (self.handle.data.astype(np.float32) / by).astype(np.int32)
        return quotient

    tl.tensor.__floordiv__ = floor_divide


def _drop_casts_there_and_back() -> None:
    builder = interpreter.InterpreterBuilder
    cast = builder.cast_impl

    def cast_impl(self: Any, tile: Any, dtype: Any) -> Any:
        source = tile.attr.get("cast from")
        if source is not None and source.dtype.scalar == dtype.scalar:
            return source
        result = cast(self, tile, dtype)
        if tile.data.size > 1 and (str(tile.dtype.scalar), str(dtype.scalar)) in _DROPPED_WITH_THEIR_INVERSE:
            result.attr["cast from"] = tile
        return result

    builder.cast_impl = cast_impl


def _refuse_reported_forms() -> None:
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
