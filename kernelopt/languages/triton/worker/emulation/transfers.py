"""Loads and stores through NumPy. The interpreter's own take about 70 ns for each lane."""

import ctypes
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
from triton.runtime import interpreter

Array = np.ndarray[Any, Any]
# NumPy takes no buffer at address 0.
_FIRST, _BYTES = 4096, 1 << 56


def install() -> None:
    interpreter._interpreter = SimpleNamespace(
        **vars(interpreter._interpreter) | {"load": load, "store": store}
    )


def load(pointers: Array, mask: Array, other: Array, dtype: Any) -> Array:
    on, values = _lanes(mask, pointers), np.empty(pointers.shape, dtype)
    values[...] = other
    values[on] = _by_address(values.dtype)[pointers[on].view(np.int64) - _FIRST]
    return values


def store(pointers: Array, values: Array, mask: Array) -> None:
    on = _lanes(mask, pointers)
    _by_address(values.dtype)[pointers[on].view(np.int64) - _FIRST] = values.reshape(on.shape)[on]


def _lanes(mask: Array, pointers: Array) -> Array:
    return np.asarray(mask, dtype=bool).reshape(pointers.shape)


@cache
def _by_address(dtype: np.dtype[Any]) -> Array:
    """All memory, with an element starting at every byte. `Memory` has checked the addresses."""
    everything: Any = (ctypes.c_char * _BYTES).from_address(_FIRST)
    return np.ndarray((_BYTES // 16,), dtype, buffer=everything, strides=(1,))
