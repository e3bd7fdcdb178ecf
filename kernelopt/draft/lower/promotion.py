"""torch's rules for mixing dtypes, where Triton's differ."""

from typing import Any

from kernelopt.draft.ir.build import cast, pointwise
from kernelopt.draft.ir.dtypes import BYTES, HALVES, is_float
from kernelopt.draft.ir.ops import Op
from kernelopt.draft.ir.poly import Poly
from kernelopt.draft.ir.tensor import Pointwise, Value
from kernelopt.records.graph import Scalar

# Multiples of one over this, up to this, are exact in both half precisions.
_EXACT_IN_HALVES = 16


def promoted(operand: Any, dtype: str) -> Any:
    """Floats of any width are held as float32, so among them nothing needs a cast."""
    if not isinstance(operand, Value):
        if not isinstance(operand, int) or dtype == "bool":
            return operand
        return float(operand) if is_float(dtype) else _wrapped(operand, dtype)
    if is_float(dtype):
        return operand if operand.is_float else cast(operand, dtype)
    return operand if dtype in ("bool", operand.dtype) else cast(operand, dtype)


def constant(number: Any, dtype: str) -> Pointwise:
    held = "float32" if is_float(dtype) else "int1" if dtype == "bool" else dtype
    number = promoted(number, dtype)
    return pointwise("constant", lambda number: Op.FULL(number, held), number, dtype=dtype, named=False)


def compared(operand: Any, dtype: str) -> Any:
    """torch first rounds both sides to their common dtype, so 0.1 in bfloat16 equals 0.1."""
    if isinstance(operand, Value) and (operand.dtype, dtype) == ("int32", "int64"):
        # Triton widens it if it must. Against a position it need not, and 64 bits can be slow.
        return operand
    if dtype not in HALVES or (isinstance(operand, Value) and operand.dtype == dtype):
        return promoted(operand, dtype)
    if isinstance(operand, Value):
        return cast(operand, dtype, rounded=True)
    small = isinstance(operand, int | float) and abs(operand) <= _EXACT_IN_HALVES
    if small and operand * _EXACT_IN_HALVES % 1 == 0:
        return float(operand)
    return cast(constant(operand, "float32"), dtype, rounded=True)


def common_dtype(left: Value, right: Any) -> str:
    """The one in which torch compares them."""
    if not isinstance(right, Value):
        whole = isinstance(right.value if isinstance(right, Scalar) else right, int | Poly)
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
    if dtypes == {"uint8", "int8"}:
        return "int16"
    return max(dtypes - {"bool"}, key=BYTES.__getitem__, default="bool")


def _wrapped(number: int, dtype: str) -> int:
    """As a tensor of `dtype` holds it."""
    span = 1 << 8 * BYTES[dtype]
    low = 0 if dtype == "uint8" else -span // 2
    return (number - low) % span + low
