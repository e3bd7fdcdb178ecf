"""Makes values that compute, and works out their shapes and dtypes."""

from collections.abc import Callable

from kernelopt.draft.ir.dtypes import WIDE, is_float
from kernelopt.draft.ir.ops import IDENTITY, Arg, Body, Op
from kernelopt.draft.ir.poly import ONE, Poly, product
from kernelopt.draft.ir.tensor import Combiner, Constant, Dims, Pointwise, Reduce, Shape, Value, storage_of
from kernelopt.draft.ir.views import reshape


def broadcast(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes), default=0)
    aligned = [(ONE,) * (rank - len(shape)) + shape for shape in shapes]
    return tuple(next((size for size in sizes if size != ONE), ONE) for sizes in zip(*aligned, strict=True))


def pointwise(
    name: str, body: Callable[..., Body], *operands: Value | Constant, dtype: str = "", named: bool = True
) -> Pointwise:
    """`body` is an `Op`, or a function of the operands' elements."""
    tensors = [operand for operand in operands if isinstance(operand, Value)]
    dtype = dtype or (WIDE if tensors[0].is_float else tensors[0].dtype)
    shape = broadcast(*(tensor.shape for tensor in tensors))
    return Pointwise(name, dtype, shape, body(*map(Arg, range(len(operands)))), operands, named=named)


def square(x: Value) -> Value:
    return pointwise("square", lambda x: x * x, x, named=False)


def cast(operand: Value, dtype: str, rounded: bool = False) -> Pointwise:
    """Floats of any width are held as float32, so among them only `rounded` changes a number."""
    x = IDENTITY
    body: Body
    if dtype == "bool":
        body = Op.NE(x, 0)
    elif dtype == "uint8" and operand.is_float:
        # As in torch, a negative number wraps around.
        body = Op.CAST_TO_BYTE(Op.CAST(x, "int32"), dtype)
    elif dtype in ("int8", "uint8"):
        body = Op.CAST_TO_BYTE(x, dtype)
    elif not is_float(dtype):
        body = Op.CAST(x, dtype)
    elif rounded:
        body = Op.CAST(Op.CAST(x, dtype), "float32")
    else:
        body = x if operand.is_float else Op.CAST(x, "float32")
    return Pointwise(operand.name, dtype, operand.shape, body, (operand,))


def bit_cast(operand: Value, dtype: str) -> Pointwise:
    """Between dtypes of one width."""
    body: Body = Op.BITCAST(Op.CAST(IDENTITY, operand.dtype), dtype)
    body = Op.CAST(body, "float32") if is_float(dtype) else body
    return Pointwise(operand.name, dtype, operand.shape, body, (operand,))


def implicit_cast(value: Value, dtype: str, rounded: bool = False) -> Value:
    if value.dtype == dtype and not rounded:
        return value
    converted = cast(storage_of(value), dtype, rounded)
    converted.implicit = True
    return reshape(converted, value.shape)


def reduced_shape(x: Value, dims: Dims) -> Shape:
    return tuple(ONE if dim in dims else size for dim, size in enumerate(x.shape))


def count_of(x: Value, dims: Dims) -> Poly:
    return product(x.shape[dim] for dim in dims)


def reduce(name: str, kind: Combiner, x: Value, dims: Dims, may_skip_nan: bool = False) -> Value:
    dims = tuple(dim for dim in dims if x.shape[dim] != ONE)
    dtype = WIDE if x.is_float else x.dtype
    return Reduce(name, dtype, reduced_shape(x, dims), kind, x, dims, may_skip_nan) if dims else x
