"""The draft's own form of a graph: a few kinds of value that every operation is lowered to."""

from dataclasses import dataclass, field

from kernelopt.draft.poly import ONE, ZERO, Poly, slot
from kernelopt.records.graph import Scalar

Shape = tuple[Poly, ...]


@dataclass(frozen=True)
class Power:
    """Of a size. The host works it out."""

    size: Poly
    exponent: float


Constant = bool | int | float | Scalar | Power | Poly
WIDE = "float"
"""The dtype of the draft's own intermediate results: float32, whatever the inputs are."""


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


Python = tuple["str | Value | Constant", ...]
"""Host code in pieces."""


@dataclass(eq=False)
class Given(Value):
    """An argument, a parameter or a buffer."""

    path: str


@dataclass(eq=False)
class Hosted(Value):
    """A contiguous tensor that torch makes: packed weights, or the result of a library call."""

    python: Python


@dataclass(eq=False)
class Pointwise(Value):
    template: str
    """Triton, with `{0}`, `{1}` and so on for the operands."""
    operands: tuple[Value | Constant, ...]
    named: bool = False
    """Worth a line of its own."""


class Packed(Pointwise):
    """A copy in another layout, which is meant to go through memory."""


@dataclass(eq=False)
class Position(Value):
    """A function of the element's own indices, as from arange."""

    index: Poly


@dataclass(frozen=True)
class Guard:
    """Holds where `index` is below `limit`, if there is one, and with `low` not negative."""

    index: Poly
    limit: Poly | None
    low: bool


@dataclass(eq=False)
class Reindex(Value):
    """Each element comes from another place in the operand. Inside a kernel that costs nothing."""

    operand: Value
    indices: tuple[Poly | Value, ...]
    """For each dimension of the operand: a function of the result's slots, or a tensor of indices."""
    guards: tuple[Guard, ...] = ()
    fill: Value | Constant = 0
    """The element wherever a guard fails."""
    method: Python | None = None
    """The same as a torch view, where there is one."""


@dataclass(eq=False)
class Reshape(Value):
    operand: Value


@dataclass(eq=False)
class Reduce(Value):
    """The reduced dimensions are kept, with size 1."""

    kind: str
    operand: Value
    axes: tuple[int, ...]
    may_skip_nan: bool = False
    """Of a maximum whose NaN would reach the result by another way too."""


@dataclass(eq=False)
class Scan(Value):
    kind: str
    operand: Value
    axis: int


@dataclass(eq=False)
class Fold(Value):
    """Each element runs a loop of its own. The operands have the loop's dimensions after the result's."""

    operands: tuple[Value, ...]
    loop: dict[str, Poly]
    whole: Value | None = field(default=None, kw_only=True)
    """What to store in its place if it cannot be fused."""


@dataclass(eq=False)
class Window(Fold):
    """A sum or a maximum over a few taps."""

    kind: str
    overlapping: bool


@dataclass(eq=False)
class Contract(Fold):
    """The sum of the products of two operands, on the matrix unit."""

    tf32: bool
    softmax: bool = False
    """Attention: the first operand goes through a softmax along the loop."""
    causal: bool = False
    empty_rows_give_zero: bool = False
    """Where every key is masked, torch's attention gives 0, and a softmax gives NaN."""


def operands_of(value: Value) -> list[Value]:
    found: tuple[object, ...] = ()
    if isinstance(value, Pointwise | Fold):
        found = value.operands
    elif isinstance(value, Hosted):
        found = value.python
    elif isinstance(value, Reindex):
        found = (value.operand, *value.indices, value.fill)
    elif isinstance(value, Reshape | Reduce | Scan):
        found = (value.operand,)
    return [each for each in found if isinstance(each, Value)]


def is_copy(value: Value) -> bool:
    return type(value) is Pointwise and value.template == "{0}" and isinstance(value.operands[0], Value)


def storage_of(value: Value) -> Value:
    """The value whose tensor holds this one."""
    return storage_of(value.operand) if isinstance(value, Reshape) else value


def broadcast(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes), default=0)
    aligned = [(ONE,) * (rank - len(shape)) + shape for shape in shapes]
    return tuple(next((size for size in sizes if size != ONE), ONE) for sizes in zip(*aligned, strict=True))


def pointwise(
    name: str, template: str, *operands: Value | Constant, dtype: str = "", named: bool = True
) -> Pointwise:
    tensors = [each for each in operands if isinstance(each, Value)]
    dtype = dtype or (WIDE if tensors[0].is_float else tensors[0].dtype)
    return Pointwise(name, dtype, broadcast(*(each.shape for each in tensors)), template, operands, named)


def packed(value: Value) -> Packed:
    return Packed(f"{value.name}_packed", value.dtype, value.shape, "{0}", (value,))


def reduce(name: str, kind: str, operand: Value, axes: tuple[int, ...], may_skip_nan: bool = False) -> Value:
    axes = tuple(axis for axis in axes if operand.shape[axis] != ONE)
    shape = tuple(ONE if axis in axes else size for axis, size in enumerate(operand.shape))
    dtype = WIDE if operand.is_float else operand.dtype
    return Reduce(name, dtype, shape, kind, operand, axes, may_skip_nan) if axes else operand


def reshape(value: Value, shape: Shape) -> Value:
    base = storage_of(value)
    return base if base.shape == shape else Reshape(value.name, value.dtype, shape, base)


def placed(value: Value, shape: Shape, places: list[int], method: Python | None = None) -> Reindex:
    """`value` with each of its dimensions at a place in `shape`, and repeated along the others."""
    indices = tuple(ZERO if size == ONE else slot(at) for size, at in zip(value.shape, places, strict=True))
    shape = tuple(
        value.shape[places.index(at)] if slot(at) in indices else size for at, size in enumerate(shape)
    )
    return Reindex(value.name, value.dtype, shape, value, indices, method=method)


def expanded(value: Value, shape: Shape) -> Value:
    if value.shape == shape:
        return value
    places = list(range(len(shape) - len(value.shape), len(shape)))
    return placed(value, shape, places, (".expand(", *listed(shape), ")"))


def along(value: Value, axis: int, size: Poly, index: Poly | Value) -> Reindex:
    """`value` with one dimension indexed in another way."""
    indices = tuple(index if at == axis else slot(at) for at in range(len(value.shape)))
    return Reindex(
        value.name, value.dtype, (*value.shape[:axis], size, *value.shape[axis + 1 :]), value, indices
    )


def listed(items: tuple[Poly, ...]) -> Python:
    return tuple(piece for item in items for piece in (", ", item))[1:] or ("()",)


def on_host(value: Value) -> Python:
    """`value` as torch views of a tensor in memory."""
    if isinstance(value, Reindex) and value.method:
        return (*on_host(value.operand), *value.method)
    if isinstance(value, Reshape):
        return (*on_host(value.operand), ".reshape(", *listed(value.shape), ")")
    if is_copy(value) and (inner := operands_of(value)[0]).dtype == value.dtype:
        return on_host(inner)
    return (value,)
