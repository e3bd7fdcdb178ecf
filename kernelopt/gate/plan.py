"""The kinds of sample at which a case is checked: their shapes, values and strides."""

import math
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property

from kernelopt.gate.sizing import (
    LARGE,
    LARGE_ROWS,
    LEAST_HALVED,
    NATIVE,
    PAST_REAL,
    USUAL,
    USUAL_ROWS,
    ShapeKind,
    SizeSolver,
    halved_to_odd,
)
from kernelopt.records.domain import Sizes, names_in
from kernelopt.records.operator import ORDERS, Case, Sample, Strides, Values

# For the first two free sizes: `OUTER` where no last dimension is free. Odd sizes are no multiple of a tile.
_RAGGED_SIZES, _RAGGED_OUTER_SIZES = (301, 37), (37, 7)
_ALIGNED_OUTER_SIZES = (64, 8)
# So many sizes of a case get a sample in which they alone are long.
_MOST_LONG_SIZES = 4
# The matrix work that native loops do in a few seconds.
_NATIVE_FLOPS = 2e9
# With --fixed-shapes and no device: the largest tensor that the interpreter gets, and the largest of all.
_MOST_FIXED_INTERPRETED, _MOST_FIXED_ELEMENTS = 20 << 20, 1 << 28


def _ragged(solver: SizeSolver) -> list[Sizes]:
    sizes = _RAGGED_SIZES if solver.last_sizes else _RAGGED_OUTER_SIZES
    return [dict(zip(solver.real_sizes, sizes, strict=False))]


def _aligned(solver: SizeSolver) -> list[Sizes]:
    first, second = _ALIGNED_OUTER_SIZES
    if solver.last_sizes:
        first = next(iter(solver.real_sizes.values()))
    return [dict(zip(solver.real_sizes, (first, second), strict=False))]


def _each_long(solver: SizeSolver, elements: int, rows: int) -> list[Sizes]:
    reals = list(solver.real_sizes.items())[:_MOST_LONG_SIZES]
    return [
        {name: min(real + PAST_REAL, elements if name in solver.last_sizes else rows)} for name, real in reals
    ]


def _real_matrices(solver: SizeSolver) -> list[Sizes]:
    dims = [dim for tensor in solver.case.overload.tensors for dim in tensor.dims[-2:]]
    names = {name for dim in dims for name in names_in(dim)}
    return [{name: real for name, real in solver.real_sizes.items() if name in names}]


def _within_native_flops(solver: SizeSolver) -> list[Sizes]:
    reals, sizes = solver.real_sizes, dict(solver.real_sizes)
    while solver.case.matrix_flops * math.prod(sizes[name] / reals[name] for name in reals) > _NATIVE_FLOPS:
        largest = max(sizes, key=sizes.__getitem__, default=None)
        if largest is None or sizes[largest] <= LEAST_HALVED:
            break
        sizes[largest] = halved_to_odd(sizes[largest])
    return [sizes]


# Several tiles and a part of one, for masks and tails.
_RAGGED = ShapeKind("ragged", _ragged)
# Less than one tile.
_TINY = ShapeKind("tiny", lambda solver: [dict.fromkeys(solver.real_sizes, 2)])
# Whole tiles, where a kernel may take a path without masks.
_ALIGNED = ShapeKind("aligned", _aligned, odd=False)
# One size at a time just past its real one, so that the loops over it repeat.
_LONG = ShapeKind("long", lambda solver: _each_long(solver, USUAL.elements, USUAL_ROWS))
# These two are for loops and kernels that the four above do not reach.
_LARGE = ShapeKind("large", lambda solver: [dict.fromkeys(solver.real_sizes, LARGE_ROWS)], LARGE)
_LONGER = ShapeKind("long", lambda solver: _each_long(solver, LARGE.elements, LARGE_ROWS), LARGE)
# The two last sizes of each input as they really are, for a path that only such shapes take.
_REGULAR = ShapeKind("aligned", _real_matrices, LARGE, odd=False)
# As near to the real shape as native code can go in a few seconds.
_NEAR_REAL = ShapeKind("large", _within_native_flops, NATIVE)


class Planner:
    def __init__(self, case: Case, objection: Callable[[Sample], str], on_device: bool, native: bool) -> None:
        """`objection` says why the reference refuses a sample, if it does."""
        self.case, self.overload = case, case.overload
        self.solver = SizeSolver(case, objection, on_device, native)

    def pinned(self, names: Collection[str]) -> "Planner":
        case = replace(self.case, overload=self.overload.pinned(names))
        return Planner(case, self.solver.objection, self.solver.on_device, self.solver.native)

    def real(self, values: Values = "given") -> Sample:
        name = "real" if self.overload.origin == "case" else "wider"
        return replace(self.solver.at(name, self.solver.real_sizes), values=values)

    def samples(self, few: bool) -> list[Sample]:
        """`few` is for a case that is much like one that gets them all."""
        kinds = (_RAGGED, _ALIGNED) if few else (_RAGGED, _TINY, _ALIGNED, _LONG)
        shaped = self.solver.solve(*kinds)
        small = self.case.most_elements <= USUAL.elements and self.overload.origin == "case"
        real = []
        if small and not self.solver.objection(self.real()):
            real = [self.real()]
            shaped = [sample for sample in shaped if sample.shapes != real[0].shapes] + real
        # Signed values show a wrong padding or start value, which matters at every shape.
        signed = [replace(sample, values="signed") for sample in shaped]
        if few or not shaped:
            return real + signed
        first = shaped[0]
        # Windows are slow in the interpreter, and one sample at this shape is enough for its bounds checks.
        quick = replace(first, native=True) if self.solver.native and self.solver.windowed else first
        return [
            first,
            *self._with_other_values(quick),
            *self._within_the_real_sizes(shaped),
            *self._masked(shaped),
            *real,
            *signed[1:],
            *self._with_other_strides(quick),
            *self._with_other_backwards(min(shaped, key=lambda each: math.prod(each.sizes.values()))),
        ]

    def fixed_samples(self) -> list[Sample]:
        """The real shape alone, with every kind of values."""
        elements = self.case.most_elements
        if not self.solver.on_device and elements > _MOST_FIXED_ELEMENTS:
            return []
        if not self.solver.on_device and self.case.matrix_flops > _NATIVE_FLOPS:
            # Here the interpreter, which hands tl.dot to BLAS, beats native loops, and still takes minutes.
            return [self.real(), self.real("signed")]
        native = self.solver.native and elements > LARGE.elements
        # The interpreter gets one sample for its bounds checks, unless even that is too slow.
        first = replace(self.real(), native=native and elements > _MOST_FIXED_INTERPRETED)
        quick = replace(first, native=native)
        return [first, *self._with_other_values(quick), *self._with_other_backwards(quick)]

    def why_no_samples(self, fixed_shapes: bool) -> str:
        if fixed_shapes:
            return f"--fixed-shapes with no device allows {_MOST_FIXED_ELEMENTS:,} elements in a tensor"
        if objection := self.solver.last_objection:
            return f"it refuses every reduced shape that was tried. The last: {objection}"
        return "it is too large, and none of its sizes can be reduced"

    @cached_property
    def larger_samples(self) -> list[Sample]:
        return self.solver.solve(_LARGE, _LONGER)

    @cached_property
    def regular_samples(self) -> list[Sample]:
        return [replace(sample, values="signed") for sample in self.solver.solve(_REGULAR)]

    @cached_property
    def native_samples(self) -> list[Sample]:
        if self.case.most_elements <= USUAL.elements:
            return []
        if self.case.most_elements <= NATIVE.elements and self.case.matrix_flops <= _NATIVE_FLOPS:
            samples = [] if self.solver.objection(self.real()) else [self.real(), self.real("signed")]
        else:
            samples = [replace(sample, values="signed") for sample in self.solver.solve(_NEAR_REAL)]
        return [replace(sample, native=True) for sample in samples]

    def _with_other_values(self, sample: Sample) -> list[Sample]:
        kinds: list[Values] = ["signed", "large", "small", "special"]
        kinds += ["zeros"] if self.case.backward else []
        has_integers = any(tensor.dtype.startswith("int") for tensor in self.case.inputs)
        # On a device, an index that the reference refuses would end its process. Only a trace finds them all.
        if has_integers and (self.overload.traced or not self.solver.on_device):
            kinds.append("negative")
        if any(tensor.marks for tensor in self.overload.tensors):
            kinds.append("marked")
        return [replace(sample, values=kind) for kind in kinds]

    def _with_other_backwards(self, sample: Sample) -> list[Sample]:
        if not self.case.backward:
            return []
        alone = len(self.case.backward.wanted) == len(self.case.outputs) == 1
        orders = [order for order in ORDERS if not (alone and order in ("first", "last"))]
        return [replace(sample, values="signed", backward=order) for order in orders]

    def _within_the_real_sizes(self, shaped: list[Sample]) -> list[Sample]:
        """Past its real sizes a kernel may take another path. If the first is there, another gets values."""
        reals = self.solver.real_sizes
        within = [sample for sample in shaped if all(sample.sizes[name] <= reals[name] for name in reals)]
        if not within or within[0] is shaped[0] or self.solver.windowed:
            return []
        return self._with_other_values(_with_longest_rows(within))

    def _masked(self, shaped: list[Sample]) -> list[Sample]:
        has_softmax = any(call.op.endswith(("softmax", "logsumexp")) for call in self.case.calls)
        if self.case.matrix_flops or not has_softmax:
            return []
        return [replace(_with_longest_rows(shaped), values="masked")]

    def _with_other_strides(self, sample: Sample) -> list[Sample]:
        """The kinds that make a difference to these tensors."""
        floats_read = [
            (tensor.dtype, shape)
            for tensor, shape in zip(self.overload.tensors, sample.shapes, strict=True)
            if "float" in tensor.dtype and not tensor.written
        ]
        kinds: dict[Strides, bool] = {
            "strided": True,
            "sliced": True,
            "transposed": max(map(len, sample.shapes)) > 1,
            "expanded": bool(floats_read),
            "aliased": len(set(floats_read)) < len(floats_read),
        }
        return [replace(sample, strides=kind) for kind, matters in kinds.items() if matters]


def _with_longest_rows(samples: list[Sample]) -> Sample:
    return max(samples, key=lambda sample: sample.shapes[0][-1:])
