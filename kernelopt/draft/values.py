"""The draft's own form of a graph: a few kinds of value that every operation is lowered to."""

from dataclasses import dataclass, field

from kernelopt.records.graph import Dim, Scalar

Shape = tuple[Dim, ...]
Constant = bool | int | float | Scalar | Dim
ONE = Dim.fixed(1)


@dataclass(eq=False)
class Value:
    name: str
    dtype: str
    shape: Shape
    labelled: bool = field(default=False, kw_only=True)
    """The name is the one that the operator's author chose."""

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype


@dataclass(eq=False)
class Given(Value):
    """An argument, a parameter or a buffer."""

    path: str


@dataclass(eq=False)
class View(Value):
    """Made on the host from a tensor in memory."""

    base: Value
    method: str
    """Python that follows the base's name, with `{}` for each of `sizes`."""
    sizes: tuple[Dim | int, ...]
    gaps: frozenset[int]
    """Dimensions whose step skips some of the base's elements."""


@dataclass(eq=False)
class Pointwise(Value):
    template: str
    """Triton, with `{0}`, `{1}` and so on for the operands."""
    operands: tuple[Value | Constant, ...]
    named: bool = False
    """Worth a line of its own."""


@dataclass(eq=False)
class Reduce(Value):
    """The reduced dimensions are kept, with size 1."""

    kind: str
    operand: Value
    axes: tuple[int, ...]


@dataclass(eq=False)
class Remap(Value):
    """A squeeze, unsqueeze, permute or expand, which costs nothing inside a kernel."""

    operand: Value
    places: tuple[int | None, ...]
    """Where each dimension of the operand goes; None for one of size 1."""


def operands_of(value: Value) -> list[Value]:
    if isinstance(value, Pointwise):
        return [each for each in value.operands if isinstance(each, Value)]
    return [value.operand] if isinstance(value, Reduce | Remap) else []


def gaps_of(value: Value) -> frozenset[int]:
    return value.gaps if isinstance(value, View) else frozenset()


def pointwise(
    name: str, template: str, *operands: Value | Constant, dtype: str = "", named: bool = True
) -> Pointwise:
    tensors = [each for each in operands if isinstance(each, Value)]
    rank = max((len(each.shape) for each in tensors), default=0)
    aligned = [(ONE,) * (rank - len(each.shape)) + each.shape for each in tensors]
    shape = tuple(max(dims, key=lambda dim: dim.size) for dims in zip(*aligned, strict=True))
    return Pointwise(name, dtype or tensors[0].dtype, shape, template, operands, named)


def reduce(name: str, kind: str, operand: Value, axes: tuple[int, ...]) -> Value:
    axes = tuple(axis for axis in axes if operand.shape[axis].size > 1)
    shape = tuple(ONE if axis in axes else dim for axis, dim in enumerate(operand.shape))
    return Reduce(name, operand.dtype, shape, kind, operand, axes) if axes else operand


def reshape(value: Value, shape: Shape) -> Value:
    before = [axis for axis, dim in enumerate(value.shape) if dim.size != 1]
    after = [axis for axis, dim in enumerate(shape) if dim.size != 1]
    if [value.shape[axis].size for axis in before] == [shape[axis].size for axis in after]:
        moved = dict(zip(before, after, strict=True))
        return Remap(value.name, value.dtype, shape, value, tuple(map(moved.get, range(len(value.shape)))))
    return view(value, shape, f".view({', '.join(['{}'] * len(shape))})", shape, None)


def view(
    value: Value, shape: Shape, method: str, sizes: tuple[Dim | int, ...], gaps: set[int] | None
) -> Value:
    """`gaps` are those that a selection leaves; None for a reshape."""
    # A view of a result is the result of views where it can be, which saves a trip through memory.
    if isinstance(value, Pointwise) and all(_fits(each, value) for each in operands_of(value)):
        operands = tuple(
            view(each, shape, method, sizes, gaps) if isinstance(each, Value) and each.shape else each
            for each in value.operands
        )
        return Pointwise(value.name, value.dtype, shape, value.template, operands, value.named)
    if gaps_of(value) and gaps is None:
        method = f".contiguous(){method}"
    elif gaps_of(value):
        gaps = set(range(len(shape)))
    return View(value.name, value.dtype, shape, value, method, sizes, frozenset(gaps or ()))


def product(dims: list[Dim]) -> Dim:
    size = 1
    for dim in dims:
        size *= dim.size
    factors = [dim.symbol if dim.symbol.isalnum() else f"({dim.symbol})" for dim in dims if dim.size != 1]
    return Dim(size, " * ".join(factors) or "1")


def _fits(operand: Value, result: Value) -> bool:
    """Whether `operand` is cheap to view too: a scalar, or at most one step from same-shaped tensors."""
    if not operand.shape:
        return True
    if operand.shape != result.shape:
        return False
    return isinstance(operand, Given | View) or (
        isinstance(operand, Pointwise)
        and all(isinstance(each, Given | View) and _fits(each, result) for each in operands_of(operand))
    )
