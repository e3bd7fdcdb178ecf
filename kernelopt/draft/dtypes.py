"""torch's rules for mixing dtypes, where Triton's differ."""

from typing import Any

from kernelopt.draft.values import Value

_BITS = {"bool": 1, "uint8": 8, "int8": 8, "int16": 16, "int32": 32, "int64": 64}


def common_dtype(left: Value, right: Any) -> str:
    """The one in which torch compares them."""
    if not isinstance(right, Value):
        whole = isinstance(getattr(right, "value", right), int)
        if left.is_float or (whole and (left.dtype != "bool" or isinstance(right, bool))):
            return left.dtype
        return "int64" if whole else "float32"
    if left.is_float != right.is_float:
        return left.dtype if left.is_float else right.dtype
    dtypes = {left.dtype, right.dtype}
    if bool(left.shape) != bool(right.shape) and "bool" not in dtypes:
        return left.dtype if left.shape else right.dtype
    if left.is_float:
        return left.dtype if len(dtypes) == 1 else "float32"
    return "int16" if dtypes == {"uint8", "int8"} else max(dtypes, key=_BITS.__getitem__)


def wrapped(number: int, dtype: str) -> int:
    """As a tensor of `dtype` holds it."""
    low = 0 if dtype == "uint8" else -(1 << _BITS[dtype] - 1)
    return (number - low) % (1 << _BITS[dtype]) + low
