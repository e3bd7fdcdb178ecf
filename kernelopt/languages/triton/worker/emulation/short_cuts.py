"""Short cuts for the plainest arithmetic, and for loads and stores.

The interpreter spends most of its time on its type rules, and about 70 ns on each lane that it moves.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

Array = np.ndarray[Any, Any]
_INTEGERS: dict[str, Any] = {"int32": np.int32, "int64": np.int64}
_NUMBERS = _INTEGERS | {"fp32": np.float32}
_ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
_COMPARISONS = {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}
_BLANKS: dict[tuple[str, tuple[int, ...]], dict[str, Any]] = {}
# NumPy takes no buffer at address 0.
_FIRST, _BYTES = 4096, 1 << 56


def install() -> None:
    for name, function in _ARITHMETIC.items():
        _short_cut(f"__{name}__", function, _NUMBERS)
    for name, function in _COMPARISONS.items():
        _short_cut(f"__{name}__", function, _NUMBERS, tl.int1)
    _short_cut("__and__", np.bitwise_and, {"int1": None})
    _short_cut("__truediv__", np.divide, {"fp32": np.float32})
    # As in C, a quotient is cut towards zero.
    _short_cut("__floordiv__", lambda a, b: (a - np.fmod(a, b)) // b, _INTEGERS)
    _short_cut("__mod__", np.fmod, _INTEGERS)
    _short_cut_addresses()
    _short_cut_new_axes()
    numpy_type = interpreter._get_np_dtype
    known: dict[str, Any] = {}

    def remembered(dtype: Any) -> Any:
        if dtype.name not in known:
            known[dtype.name] = numpy_type(dtype)
        return known[dtype.name]

    interpreter._get_np_dtype = remembered
    transfers = {"load": _load, "store": _store}
    interpreter._interpreter = SimpleNamespace(**vars(interpreter._interpreter) | transfers)


def _short_cut(method: str, function: Callable[..., Any], dtypes: dict[str, Any], gives: Any = None) -> None:
    """Only where both sides have one dtype, or one is a small Python number, so that nothing is promoted."""
    general = getattr(tl.tensor, method)

    def operate(self: Any, other: Any, **more: Any) -> Any:
        name = self.dtype.name
        if name not in dtypes:
            return general(self, other, **more)
        if type(other) is tl.tensor and other.dtype.name == name:
            data, block = other.handle.data, bool(self.shape or other.shape)
        elif (
            dtypes[name]
            and (type(other) is int or (type(other) is float and name == "fp32"))
            and abs(other) < 2**31
        ):
            data, block = np.array([other], dtypes[name]), bool(self.shape)
        else:
            return general(self, other, **more)
        return _tensor(function(self.handle.data, data), gives or self.dtype, block)

    setattr(tl.tensor, method, operate)


def _short_cut_addresses() -> None:
    general = tl.tensor.__add__

    def add(self: Any, other: Any, **more: Any) -> Any:
        if type(self.dtype) is tl.pointer_type and type(other) is tl.tensor and other.dtype.name in _INTEGERS:
            bits = getattr(self.dtype.element_ty, "primitive_bitwidth", 0)
            if bits >= 8 and not self.dtype.element_ty.is_block():
                addresses = self.handle.data + other.handle.data.astype(np.uint64) * np.uint64(bits // 8)
                return _tensor(addresses, self.dtype, bool(self.shape or other.shape))
        return general(self, other, **more)

    tl.tensor.__add__ = add


def _short_cut_new_axes() -> None:
    general, whole = tl.tensor.__getitem__, slice(None)

    def index(self: Any, slices: Any, **more: Any) -> Any:
        if type(slices) is tuple and self.shape:
            kept = sum(type(part) is slice and part == whole for part in slices)
            if kept == len(self.shape) == len(slices) - sum(part is None for part in slices):
                return _tensor(self.handle.data[slices], self.dtype, True)
        return general(self, slices, **more)

    tl.tensor.__getitem__ = index


def _tensor(values: Any, dtype: Any, block: bool) -> Any:
    shape = values.shape if block else ()
    # Pointer types cannot be hashed.
    if (key := (dtype.name, shape)) not in _BLANKS:
        _BLANKS[key] = dict(vars(tl.tensor(None, tl.block_type(dtype, list(shape)) if shape else dtype)))
    result = object.__new__(tl.tensor)
    vars(result).update(_BLANKS[key], handle=interpreter.TensorHandle(values, dtype))
    return result


def _load(pointers: Array, mask: Array, other: Array, dtype: Any) -> Array:
    on, values = _lanes(mask, pointers), np.empty(pointers.shape, dtype)
    values[...] = other
    values[on] = _by_address(values.dtype)[pointers[on].view(np.int64) - _FIRST]
    return values


def _store(pointers: Array, values: Array, mask: Array) -> None:
    on = _lanes(mask, pointers)
    _by_address(values.dtype)[pointers[on].view(np.int64) - _FIRST] = values.reshape(on.shape)[on]


def _lanes(mask: Array, pointers: Array) -> Array:
    return np.asarray(mask, dtype=bool).reshape(pointers.shape)


@cache
def _by_address(dtype: np.dtype[Any]) -> Array:
    """All memory, with an element starting at every byte. `Memory` has checked the addresses."""
    everything: Any = (ctypes.c_char * _BYTES).from_address(_FIRST)
    return np.ndarray((_BYTES // 16,), dtype, buffer=everything, strides=(1,))
