"""Finds the axes that each reduction or scan of a kernel runs along, and says which may share a kernel."""

from kernelopt.draft.fusion.cuts import Cut, CutReason
from kernelopt.draft.fusion.indices import IndexSpace, Indices
from kernelopt.draft.ir.kernel import Axes, Axis, FusedKernel, axes_of
from kernelopt.draft.ir.poly import Poly, is_static, product
from kernelopt.draft.ir.tensor import Bound, Reduce, Scan, Value, counts_in
from kernelopt.draft.policy import PassContext

_LONGEST_SHARED_SCAN = 1024
# Of a matrix that is reduced both ways. Each takes a program, so very many are better done in steps.
_LONGEST_SIDE, _MOST_MATRICES = 64, 1 << 15


def is_long_scan(value: Value) -> bool:
    """Each sweep over the row would run it again."""
    return isinstance(value, Scan) and value.shape[value.dim].hint > _LONGEST_SHARED_SCAN


class ReducedAxes:
    def __init__(
        self, kernel: FusedKernel, space: IndexSpace, context: PassContext, axes: list[Axis]
    ) -> None:
        """`axes` are the kernel's first ones, with any that is written out."""
        self._kernel, self._space, self._context, self._axes = kernel, space, context, axes
        self._short = next((axis for axis in axes if axis not in kernel.axes), None)
        self._both_ways = self._has_rows = False
        self._incidental: Value | None = None
        """A reduction that lacks some of the kernel's axes. It may only ride along with one that has all."""

    def add(self, value: Reduce | Scan, place: Indices, bounds: tuple[Bound, ...]) -> tuple[Indices, Axes]:
        """The place of its operand, and the axes that it runs along. Raises Cut."""
        kernel, at = self._kernel, list(place)
        dims = value.dims if isinstance(value, Reduce) else (value.dim,)
        kept = axes_of(*(index for dim, index in enumerate(at) if dim not in dims))
        indices = self._indices(value, place, [axis for axis in kernel.axes if axis not in kept])
        over = axes_of(*indices) - {self._short}
        if not over or over & axes_of(*(bound.index for bound in (*bounds, *self._space.bounds))):
            raise Cut(value, CutReason.OTHER_AXES)
        has_all = (kept | over).issuperset(kernel.axes)
        if not self._may_reduce(over) or (self._both_ways and (self._incidental or not has_all)):
            raise Cut(value if self._has_rows else self._incidental or value, CutReason.OTHER_AXES)
        self._has_rows |= has_all
        self._incidental = self._incidental or (None if has_all else value)
        for dim, index in zip(dims, indices, strict=True):
            at[dim] = index
        if has_all and not kernel.reduced:
            kernel.axes = [axis for axis in self._space.axes_in(tuple(at)) if axis is not self._short]
        kernel.reduced |= over
        return tuple(at), over

    def finish(self) -> None:
        if self._incidental and not self._has_rows:
            raise Cut(self._incidental, CutReason.OTHER_AXES)

    def _indices(self, value: Reduce | Scan, at: Indices, spare: list[Axis]) -> list[Poly]:
        """Made of the `spare` axes of the kernel, or of new ones. Empty if neither can be."""
        reduced = self._kernel.reduced
        if isinstance(value, Scan):
            shares = not self._both_ways and not (reduced and is_long_scan(value))
            return [at[value.dim]] if [at[value.dim].sole] == spare and shares else []
        sizes = {dim: value.operand.shape[dim] for dim in value.dims}
        if not spare:
            fresh = (self._space.new((value, dim), size, exact=True) for dim, size in sizes.items())
            return [] if reduced or self._short else list(fresh)
        choices = [spare]
        if not self._short:
            choices += [[axis] for axis in spare if axis in (reduced or spare)]
        elif value.is_float and not value.gives_index:
            choices.append([axis for axis in self._axes if axis in (*spare, self._short)])
        return next(filter(None, (self._space.joined(axes, list(sizes.values())) for axes in choices)), [])

    def _may_reduce(self, over: Axes) -> bool:
        """A small matrix lies whole in a tile, which can be reduced both ways."""
        kernel, context = self._kernel, self._context
        if not kernel.reduced or (over == kernel.reduced and not self._both_ways):
            return True
        sides = kernel.reduced | over
        if len(sides) != 2 or len(over) != 1 or (len(kernel.reduced) == 2 and not self._both_ways):
            return False
        if any(isinstance(value, Scan) for value in kernel.computed):
            return False
        sizes = [axis.size for axis in sides]
        count = product(axis.size for axis in kernel.axes if axis not in sides).hint
        grows = counts_in(*sizes) or (context.style.any_sizes and not all(map(is_static, sizes)))
        small = max(size.hint for size in sizes) <= _LONGEST_SIDE and count <= _MOST_MATRICES
        self._both_ways = context.policy.reduces_both_ways and small and not grows
        return self._both_ways
