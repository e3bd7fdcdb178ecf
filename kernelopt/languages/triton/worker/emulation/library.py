"""libdevice, and the operations that Triton-Ascend adds, in NumPy."""

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter

Array = np.ndarray[Any, Any]
Handle = interpreter.TensorHandle
_POISON = 0x5B


def _through_torch(function: Callable[[torch.Tensor], torch.Tensor]) -> Callable[[Array], Array]:
    return lambda x: function(torch.from_numpy(np.array(x, dtype=np.float64))).numpy().astype(x.dtype)


_SAME_NAME = "exp exp2 expm1 log log2 log10 log1p sqrt cbrt sin cos tan sinh cosh tanh floor ceil trunc rint"
_FUNCTIONS: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in _SAME_NAME.split()},
    **{name: getattr(np, name) for name in ("fmod", "hypot", "copysign", "nextafter", "ldexp", "reciprocal")},
    **{name: getattr(np, name) for name in ("isnan", "isinf", "signbit", "abs")},
    **{
        f"a{name}": getattr(np, f"arc{name}")
        for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
    },
    **{name: _through_torch(getattr(torch, name)) for name in ("erf", "erfc", "erfinv", "lgamma")},
    "pow": np.power,
    "fast_powf": np.power,
    "fast_expf": np.exp,
    "fast_logf": np.log,
    "fast_tanhf": np.tanh,
    "fast_dividef": np.divide,
    "div_rn": np.divide,
    "div_rz": np.divide,
    "sqrt_rn": np.sqrt,
    "nearbyint": np.rint,
    "finitef": np.isfinite,
    "isfinited": np.isfinite,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "relu": lambda x: np.maximum(x, 0),
    "round": lambda x: np.copysign(np.floor(np.abs(x, dtype=np.float64) + 0.5), x).astype(x.dtype),
    "fma": lambda x, y, z: x * y + z,
}


def install(ascend: bool) -> None:
    for vendor in ("ascend.",) if ascend else ("", "cuda.", "hip."):
        module = importlib.import_module(f"triton.language.extra.{vendor}libdevice")
        for name, function in _FUNCTIONS.items():
            if hasattr(module, name):
                setattr(module, name, _elementwise(function))
    builder = interpreter.InterpreterBuilder
    builder.create_erf = lambda self, x: self.unary_op(x, _FUNCTIONS["erf"])
    builder.create_frem = lambda self, x, y: self.binary_op(x, y, np.fmod)
    builder.create_maxnumf = lambda self, x, y: self.binary_op(x, y, np.fmax)
    builder.create_minnumf = lambda self, x, y: self.binary_op(x, y, np.fmin)
    if ascend:
        _install_ascend(builder)
    else:
        _sort_at_once()


def _sort_at_once() -> None:
    """The interpreter would go through a whole bitonic network. With NaN it has to."""
    network = tl.sort

    def sort(x: Any, dim: Any = None, descending: Any = False) -> Any:
        if x.dtype.is_bf16() or np.isnan(x.handle.data).any():
            return network(x, dim, descending)
        rising = np.sort(x.handle.data)
        return tl.tensor(Handle(np.flip(rising, -1) if descending else rising, x.dtype), x.type)

    tl.sort = sort


def _install_ascend(builder: Any) -> None:
    builder.create_tanh = lambda self, x: self.unary_op(x, np.tanh)
    builder.create_mod = lambda self, x, y: self.binary_op(x, y, np.remainder)
    builder.create_gather = lambda self, x, index, axis: Handle(
        np.take_along_axis(x.data, index.data, axis), x.dtype
    )
    builder.create_flip = lambda self, x, axis: Handle(np.flip(x.data, axis), x.dtype)
    builder.create_sort = lambda self, x, axis, descending: Handle(
        np.flip(np.sort(x.data, axis), axis) if descending else np.sort(x.data, axis), x.dtype
    )
    builder.create_extract_scalar = lambda self, x, at: Handle(x.data[tuple(map(_number, at))][None], x.dtype)
    builder.create_extract_slice = _extract_slice
    builder.create_insert_slice = _insert_slice
    for name, position in (("extract_slice", 1), ("get_element", 1), ("insert_slice", 2)):
        setattr(tl, name, _with_scalar_offsets(getattr(tl, name), position))
    _saturate_casts()
    # Hints to the compiler do not change values.
    tl.compile_hint = tl.multibuffer = lambda *args, **kwargs: None
    tl.parallel = lambda *bounds, **hints: range(*bounds)
    for name, function in _FUNCTIONS.items():
        if hasattr(tl.math, name) and getattr(tl.math, name) is not getattr(tl, name, None):
            setattr(tl.math, name, _elementwise(function))


def _saturate_casts() -> None:
    """`overflow_mode="saturate"` reaches the compiler as a hint, and does change values."""
    semantic = importlib.import_module("triton.triton_patch.language.semantic")
    cast = semantic.cast

    def saturating(x: Any, to: Any, builder: Any, rounding: Any = None, overflow_mode: Any = None) -> Any:
        if overflow_mode == "saturate" and to.is_int():
            limits = np.iinfo(interpreter._get_np_dtype(to))
            inside = np.clip(x.handle.data.astype(np.float64), limits.min, limits.max)
            x = tl.tensor(Handle(inside.astype(x.handle.data.dtype), x.dtype), x.type)
        return cast(x, to, builder, rounding)

    vars(semantic).update(cast=saturating, compile_hint=lambda *args: None)


def _with_scalar_offsets(builtin: Callable[..., Any], position: int) -> Callable[..., Any]:
    """Compiled, a literal offset is a constexpr, and these take no plain int."""

    @functools.wraps(builtin)
    def call(*args: Any, **kwargs: Any) -> Any:
        bound = inspect.signature(builtin).bind(*args, **kwargs).arguments
        key = list(bound)[position]
        bound[key] = [tl.constexpr(entry) if isinstance(entry, int) else entry for entry in bound[key]]
        return builtin(**bound)

    return call


def _elementwise(function: Callable[..., Array]) -> Callable[..., Any]:
    def apply(*operands: Any, **hints: Any) -> Any:
        first = next((operand for operand in operands if isinstance(operand, tl.tensor)), None)
        dtype = tl.float32 if first is None else first.dtype
        numpy_type = interpreter._get_np_dtype(dtype)
        arrays = [
            operand.handle.data
            if isinstance(operand, tl.tensor)
            else np.array([getattr(operand, "value", operand)], numpy_type)
            for operand in operands
        ]
        data = function(*arrays)
        data, dtype = (data, tl.int1) if data.dtype == bool else (data.astype(numpy_type), dtype)
        is_block = any(isinstance(operand, tl.tensor) and operand.type.is_block() for operand in operands)
        return tl.tensor(Handle(data, dtype), tl.block_type(dtype, list(data.shape)) if is_block else dtype)

    return apply


def _number(value: Any) -> int:
    return int(value.data.reshape(-1)[0] if isinstance(value, Handle) else value)


def _window(offsets: Any, sizes: Any, strides: Any) -> tuple[slice, ...]:
    numbers = zip(*(map(_number, numbers) for numbers in (offsets, sizes, strides)), strict=True)
    return tuple(slice(offset, offset + size * stride, stride) for offset, size, stride in numbers)


def _reaching(data: Array, window: tuple[slice, ...]) -> Array:
    """A copy that is large enough. Past the end of a tile a device reads whatever lies there."""
    more = [(0, max(part.stop - size, 0)) for part, size in zip(window, data.shape, strict=True)]
    return np.pad(data, more, constant_values=np.nan if data.dtype.kind == "f" else _POISON)


def _extract_slice(builder: Any, whole: Any, *place: Any) -> Any:
    return Handle(_reaching(whole.data, window := _window(*place))[window], whole.dtype)


def _insert_slice(builder: Any, whole: Any, part: Any, *window: Any) -> Any:
    data = np.array(whole.data)
    data[_window(*window)] = part.data
    return Handle(data, whole.dtype)
