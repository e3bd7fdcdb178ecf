"""Right bfloat16 arithmetic. The interpreter holds it as integers and computes on those.

Here a bfloat16 value is a float32 that is rounded whenever one is made, and 16 bits only in memory.
"""

from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter

Array = np.ndarray[Any, Any]
Handle = interpreter.TensorHandle


def to_bits(values: Array) -> Array:
    """Rounds to the nearest, ties to even."""
    bits = np.asarray(values, dtype=np.float32).view(np.uint32)
    rounded = (bits + np.uint32(0x7FFF) + ((bits >> 16) & 1)) >> 16
    return np.where(np.isnan(values), 0x7FC0, rounded).astype(np.uint16)


def from_bits(bits: Array) -> Array:
    return np.asarray(bits.astype(np.uint32) << 16).view(np.float32)


def is_bfloat16(dtype: Any) -> bool:
    return getattr(getattr(dtype, "scalar", None), "name", "") == "bf16"


def convert_float8(value: Any, to: Any) -> Any:
    """The interpreter gets its ties, subnormals and NaN wrong. As on a GPU, large values saturate."""
    given = torch.from_numpy(np.array(value.data))
    if to.name == "fp8e4nv":
        return Handle(given.float().clamp(-448, 448).to(torch.float8_e4m3fn).view(torch.uint8).numpy(), to)
    return Handle(given.view(torch.float8_e4m3fn).float().numpy().astype(interpreter._get_np_dtype(to)), to)


def install() -> None:
    builder = interpreter.InterpreterBuilder
    numpy_type, cast, convert = interpreter._get_np_dtype, builder.cast_impl, builder.create_fp_to_fp
    load, store = builder.create_masked_load, builder.create_masked_store
    bitcast, atomic = builder.create_bitcast, builder.create_atomic_rmw

    def make(self: Any, data: Array, dtype: Any, attr: Any = None) -> None:
        if is_bfloat16(dtype) and data.dtype.kind == "f":
            data = from_bits(to_bits(data))
        self.data, self.dtype, self.attr = data, dtype, attr or {}

    def as_bits(value: Any) -> Any:
        return Handle(to_bits(value.data), tl.uint16)

    def bit_pointers(pointers: Any) -> Any:
        return Handle(pointers.data, tl.pointer_type(tl.uint16))

    def cast_value(self: Any, value: Any, to: Any) -> Any:
        if is_bfloat16(value.dtype) or is_bfloat16(to):
            return Handle(value.data.astype(interpreter._get_np_dtype(to)), to.scalar)
        return cast(self, value, to)

    def convert_value(self: Any, value: Any, to: Any, rounding: Any) -> Any:
        eight_bit = 8 in (value.dtype.scalar.primitive_bitwidth, to.scalar.primitive_bitwidth)
        if not eight_bit and "RTZ" not in str(rounding):
            return cast_value(self, value, to)
        if is_bfloat16(value.dtype):
            value = Handle(value.data, tl.float32)
        if "fp8e4nv" in (value.dtype.scalar.name, to.scalar.name) and "RTZ" not in str(rounding):
            return convert_float8(value, to.scalar)
        if not is_bfloat16(to):
            return convert(self, value, to, rounding)
        single = convert(self, value, tl.float32, rounding) if eight_bit else value
        return Handle(from_bits(single.data.astype(np.float32).view(np.uint32) >> 16), to.scalar)

    def bitcast_value(self: Any, value: Any, to: Any) -> Any:
        value = as_bits(value) if is_bfloat16(value.dtype) else value
        if is_bfloat16(to):
            return Handle(from_bits(value.data.view(np.uint16)), to.scalar)
        return bitcast(self, value, to)

    def load_values(self: Any, pointers: Any, mask: Any, other: Any, *rest: Any, **named: Any) -> Any:
        if not is_bfloat16(pointers.get_element_ty()):
            return load(self, pointers, mask, other, *rest, **named)
        bits = load(
            self, bit_pointers(pointers), mask, None if other is None else as_bits(other), *rest, **named
        )
        return Handle(from_bits(bits.data), tl.bfloat16)

    def store_values(self: Any, pointers: Any, value: Any, *rest: Any) -> Any:
        return store(self, pointers, as_bits(value) if is_bfloat16(value.dtype) else value, *rest)

    def atomic_values(self: Any, op: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
        if not is_bfloat16(value.dtype):
            return atomic(self, op, pointers, value, mask, *rest)
        combine = {"MAX": np.maximum, "MIN": np.minimum}.get(op.name, np.add)
        old = np.zeros(pointers.data.shape, np.float32)
        # One lane at a time, because two may share an address.
        for lane in zip(*np.nonzero(mask.data), strict=True):
            pointer, on = Handle(pointers.data[lane][None], pointers.dtype), Handle(np.ones(1, bool), tl.int1)
            old[lane] = load_values(self, pointer, on, None, None, None, False).data[0]
            new = Handle(combine(old[lane], value.data[lane])[None], tl.bfloat16)
            store_values(self, pointer, new, on, None, None)
        return Handle(old, tl.bfloat16)

    Handle.__init__ = make
    interpreter._get_np_dtype = lambda dtype: (
        np.dtype(np.float32) if is_bfloat16(dtype) else numpy_type(dtype)
    )
    interpreter._validate_np_data_size = lambda data, dtype: (
        is_bfloat16(dtype) or data.itemsize * 8 <= max(getattr(dtype, "primitive_bitwidth", 64), 8)
    )
    builder.cast_impl, builder.create_fp_to_fp = cast_value, convert_value
    builder.create_bitcast = bitcast_value
    builder.create_masked_load, builder.create_masked_store = load_values, store_values
    builder.create_atomic_rmw = atomic_values
    builder.create_fabs = lambda self, value: self.unary_op(value, np.abs)
    builder.get_bf16 = lambda self, value: Handle(np.array([value], np.float32), tl.bfloat16)
