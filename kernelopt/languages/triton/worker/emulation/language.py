"""The parts of the language that the interpreter lacks, gets wrong or runs slowly."""

import ast
import dataclasses
import functools
import inspect
import re
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from kernelopt.languages.triton.worker.emulation import library, short_cuts
from kernelopt.records.execution import CANDIDATE_FILE

Handle = interpreter.TensorHandle
_ELEMENTWISE = re.compile(r"tl\.(maximum|minimum|where|abs|exp2?|log2?|sqrt)|float|.+\.to")


@dataclasses.dataclass
class Loops:
    repeated: set[int] = dataclasses.field(default_factory=set)
    """The lines of those that ran at least twice."""
    last_trips: int = 0
    """Unless 0, skip all trips but the first and so many at the end."""


def install(ascend: bool) -> Loops:
    builder = interpreter.interpreter_builder
    options = {"sanitize_overflow": False}
    if ascend:
        options |= {"allowed_dot_input_precisions": ("ieee", "hf32"), "default_dot_input_precision": "ieee"}  # type: ignore[dict-item]
        builder.codegen_fns["min_dot_size"] = lambda left, right: (1, 1, 1)
    builder.options = dataclasses.replace(builder.options, **options)
    library.install(ascend)
    _patch_language_once()
    short_cuts.install()
    _speed_up_reductions()
    _wrap_integer_sums()
    _invert_masks()
    _pass_floats_as_scalars()
    _check_block_starts()
    return _count_trips()


def _patch_language_once() -> None:
    """The interpreter patches the language again on every call of a helper, which is most of its time."""

    def anchor() -> None:
        """Stands for a kernel: the interpreter patches the modules that its globals name."""

    anchor.__globals__["core"] = tl.core
    interpreter._patch_lang(anchor)
    interpreter._patch_lang = lambda function: SimpleNamespace(restore=lambda: None)
    tl.tensor.T = property(tl.trans)


def _speed_up_reductions() -> None:
    reducers = interpreter.ReduceOps
    general = reducers.apply_impl
    # tl.max and tl.min skip NaN unless they are told otherwise.
    known = {
        "_elementwise_max": (np.fmax.reduce, None),
        "_elementwise_max_default": (np.fmax.reduce, None),
        "_elementwise_max_propagate_nan": (np.max, None),
        "_elementwise_min": (np.fmin.reduce, None),
        "_argmax_combine_tie_break_left": (np.max, np.argmax),
        "_argmin_combine_tie_break_left": (np.min, np.argmin),
    }

    def apply(self: Any, operands: Any) -> Any:
        function = getattr(self.combine_fn, "fn", None)
        if function and function.__module__.startswith("triton") and function.__name__ in known:
            return self.min_max(operands[0], *known[function.__name__])
        custom = function and not function.__module__.startswith("triton")
        return general(self, _folded(self, operands) if custom and _is_elementwise(function) else operands)

    reducers.apply_impl = apply


@functools.cache
def _is_elementwise(function: Callable[..., Any]) -> bool:
    """Whether it does the same on blocks as on scalars: it has no branch, and calls only the language."""
    nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))))
    branches = (ast.If, ast.IfExp, ast.While, ast.For, ast.BoolOp, ast.Not)
    calls = (ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call))
    return not any(isinstance(node, branches) for node in nodes) and all(map(_ELEMENTWISE.fullmatch, calls))


def _folded(reducer: Any, operands: Any) -> Any:
    """Combines neighbours, a whole block at a time. The interpreter would take one element at a time."""
    if reducer.axis is None:
        return operands
    arrays = [np.moveaxis(operand.handle.data, reducer.axis, 0) for operand in operands]
    while (length := len(arrays[0])) > 1:
        sides = [
            reducer.to_tensor(array[first : length - length % 2 : 2], operand.dtype)
            for first in (0, 1)
            for array, operand in zip(arrays, operands, strict=True)
        ]
        joined = reducer.combine_fn.fn(*sides)
        arrays = [
            np.concatenate([part.handle.data.astype(array.dtype), array[length - length % 2 :]])
            for part, array in zip(joined if isinstance(joined, tuple) else [joined], arrays, strict=True)
        ]
    pairs = zip(arrays, operands, strict=True)
    return tuple(
        reducer.to_tensor(np.moveaxis(array, 0, reducer.axis), operand.dtype) for array, operand in pairs
    )


def _wrap_integer_sums() -> None:
    """NumPy sums int32 in 64 bits, and the interpreter would keep them all."""
    for kind in (interpreter.ReduceOps, interpreter.ScanOps):

        def wrapped(self: Any, values: Any, dtype: Any, to_tensor: Any = kind.to_tensor) -> Any:
            return to_tensor(
                self, np.asarray(values).astype(np.int32) if dtype == tl.int32 else values, dtype
            )

        kind.to_tensor = wrapped


def _invert_masks() -> None:
    invert = tl.tensor.__invert__
    tl.tensor.__invert__ = lambda self, **more: self == 0 if self.dtype == tl.int1 else invert(self, **more)


def _pass_floats_as_scalars() -> None:
    convert = interpreter._implicit_cvt

    def converted(value: Any) -> Any:
        if isinstance(value, float):
            return _scalar(value, np.float32, tl.float32)
        return _scalar(value, np.bool_, tl.int1) if isinstance(value, bool) else convert(value)

    interpreter._implicit_cvt = converted


def _check_block_starts() -> None:
    """Triton 3.2 applies a block pointer's boundary check to the end of an axis only."""
    materialise: Callable[..., Any] = interpreter.BlockPointerHandle.materialize_pointers

    def checked(self: Any, boundary_check: Any) -> Any:
        pointers, mask = materialise(self, boundary_check)
        if not isinstance(mask, np.ndarray):
            return pointers, mask
        for axis in boundary_check:
            mask = mask & (np.indices(mask.shape, sparse=True)[axis] + self.offsets[axis].data >= 0)
        return pointers, Handle(mask, tl.int1)

    interpreter.BlockPointerHandle.materialize_pointers = checked


def _count_trips() -> Loops:
    loops = Loops()
    bounds: list[Any] = []

    def as_index(scalar: Any) -> int:
        bounds[:] = [*bounds[-2:], scalar.dtype]
        # NumPy 2.4 no longer turns an array of one element into an int.
        return int(scalar.handle.data.reshape(-1)[0])

    def counted(_: None, indices: Iterable[Any], static: bool) -> Iterator[Any]:
        # Compiled, the variable has the type of the widest bound.
        wide = any(bound.primitive_bitwidth == 64 for bound in bounds)
        frame = sys._getframe(1)
        line = frame.f_lineno if frame.f_code.co_filename.endswith(CANDIDATE_FILE) else 0
        if loops.last_trips and not static and isinstance(indices, range):
            indices = [*indices[:1], *indices[1:][-loops.last_trips :]]
        for trip, index in enumerate(indices):
            if trip == 1:
                loops.repeated.add(line)
            # Compiled, a loop variable is a scalar with methods such as .to().
            if static or not isinstance(index, int):
                yield index
            elif wide or abs(index) >= 2**31:
                yield _scalar(index, np.int64, tl.int64)
            else:
                yield _scalar(index, np.int32, tl.int32)

    def visit_for(self: ast.NodeTransformer, node: ast.For) -> ast.For:
        self.generic_visit(node)
        static = ast.Constant("static_range" in ast.unparse(node.iter))
        begin = ast.Call(ast.Name("_forget_bounds", ast.Load()), [], [])
        call = ast.Call(ast.Name("_counted", ast.Load()), [begin, node.iter, static], [])
        node.iter = ast.copy_location(call, node.iter)
        return node

    # The interpreter copies its own globals into each kernel's.
    interpreter._counted, interpreter._forget_bounds = counted, bounds.clear
    tl.tensor.__index__ = as_index
    interpreter.ASTTransformer.visit_For = visit_for
    return loops


def _scalar(value: Any, numpy_type: Any, dtype: Any) -> Any:
    return tl.tensor(Handle(np.array([value], dtype=numpy_type), dtype), dtype)
