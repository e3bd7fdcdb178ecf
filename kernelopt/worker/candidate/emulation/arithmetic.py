"""A short cut for the plainest arithmetic. The interpreter spends most of its time on its type rules."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

_NUMBERS = {"int32": np.int32, "int64": np.int64, "fp32": np.float32}
_ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
_COMPARISONS = {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}


def install() -> None:
    for name, function in _ARITHMETIC.items():
        _short_cut(f"__{name}__", function, _NUMBERS)
    for name, function in _COMPARISONS.items():
        _short_cut(f"__{name}__", function, _NUMBERS, tl.int1)
    _short_cut("__and__", np.bitwise_and, {"int1": None})
    numpy_type = interpreter._get_np_dtype
    known: dict[str, Any] = {}

    def remembered(dtype: Any) -> Any:
        if dtype.name not in known:
            known[dtype.name] = numpy_type(dtype)
        return known[dtype.name]

    interpreter._get_np_dtype = remembered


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
        values, dtype = function(self.handle.data, data), gives or self.dtype
        result = object.__new__(tl.tensor)
        vars(result).update(
            _blank(dtype, values.shape if block else ()), handle=interpreter.TensorHandle(values, dtype)
        )
        return result

    setattr(tl.tensor, method, operate)


@cache
def _blank(dtype: Any, shape: tuple[int, ...]) -> dict[str, Any]:
    return dict(vars(tl.tensor(None, tl.block_type(dtype, list(shape)) if shape else dtype)))
