"""Refuses operations on which PyPTO's verify mode and a 910B disagree, or that only the verify mode has.

What the chip does is taken from PyPTO's API reference, and what the verify mode does from its source.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from kernelopt.errors import CandidateError

_CASTS = {
    "FP32": {"FP16", "BF16", "INT16", "INT32", "INT64"},
    "FP16": {"FP32", "INT32", "INT16", "INT8", "UINT8"},
    "BF16": {"FP32", "INT32"},
    "INT64": {"FP32", "INT32"},
    "INT32": {"FP32", "FP16", "INT16", "INT64"},
    "INT16": {"FP32", "FP16"},
    "INT8": {"FP16"},
    "UINT8": {"FP16"},
}
_FLOATS = {"FP32", "FP16", "BF16"}
_DIRECTED = {"CAST_ROUND", "CAST_FLOOR", "CAST_CEIL", "CAST_TRUNC"}
_REDUCED_BYTES, _REDUCED_ROWS = 64 << 10, 255


def set_traps(pypto: Any) -> None:
    checks: dict[str, Callable[..., str]] = {
        "Cast": _cast,
        "MatmulExtendParam": _matmul_options,
        "Sum": lambda tensor, *_: _sum(tensor) or _reduction(pypto, tensor),
        **dict.fromkeys(("Amax", "Amin"), partial(_reduction, pypto)),
        **dict.fromkeys(("Add", "Sub", "Mul", "Div"), _arithmetic),
    }
    for name, check in checks.items():
        setattr(pypto.pypto_impl, name, partial(_checked, getattr(pypto.pypto_impl, name), check))


def _checked(operation: Callable[..., Any], check: Callable[..., str], *args: Any, **kwargs: Any) -> Any:
    if problem := check(*args, **kwargs):
        raise CandidateError(problem)
    return operation(*args, **kwargs)


def _name(dtype: Any) -> str:
    return str(dtype.name).removeprefix("DT_")


def _cast(tensor: Any, dtype: Any, mode: Any, *_: Any) -> str:
    old, new = _name(tensor.GetDataType()), _name(dtype)
    if old != new and new not in _CASTS.get(old, ()):
        way = "Use pypto.where(mask, 1.0, 0.0)" if old == "BOOL" else "Go by way of FP32 or FP16"
        return f"the chip has no cast from {old} to {new}. {way}"
    if old in _FLOATS and new not in _FLOATS and mode.name == "CAST_NONE":
        return (
            f"from {old} to {new} a device truncates and the verify mode rounds. "
            "Name the mode, such as pypto.CastMode.CAST_TRUNC"
        )
    if old in _FLOATS and new in _FLOATS and old != new and mode.name in _DIRECTED:
        return (
            f"with {mode.name} the verify mode rounds to a whole number, and a device to {new}. Leave it out"
        )
    return ""


def _matmul_options(*, relu_type: Any, trans_mode: Any, scale: float, scale_tensor: Any, **_: Any) -> str:
    if trans_mode.name != "CAST_NONE":
        return "the 910B and 910C have no trans_mode"
    if relu_type.name != "NO_RELU" and not scale and scale_tensor.IsEmpty():
        return "the verify mode ignores relu_type where there is no scale. Call pypto.relu on the product"
    return ""


def _sum(tensor: Any) -> str:
    dtype = _name(tensor.GetDataType())
    return "" if dtype == "FP32" else f"the chip sums FP32 only, and this is {dtype}. Cast it first"


def _arithmetic(tensor: Any, *_: Any) -> str:
    wide = _name(tensor.GetDataType()) in ("INT64", "DOUBLE")
    return "the chip has no 64-bit arithmetic on tensors. Cast to a 32-bit type first" if wide else ""


def _reduction(pypto: Any, tensor: Any, *_: Any) -> str:
    tile = [min(pair) for pair in zip(pypto.get_vec_tile_shapes() or (), tensor.GetShape(), strict=False)]
    size = math.prod(tile) * pypto.bytes_of(tensor.GetDataType())
    if size > _REDUCED_BYTES or (len(tile) > 1 and tile[-2] > _REDUCED_ROWS):
        return (
            f"the tile of a reduction may have {_REDUCED_BYTES:,} bytes and {_REDUCED_ROWS} rows, "
            f"and this one is {tile}, of {size:,} bytes"
        )
    return ""
