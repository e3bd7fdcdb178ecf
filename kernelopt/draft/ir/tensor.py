"""The tensor IR: a few kinds of value that every operation is lowered to."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from kernelopt.draft.ir.dtypes import HALVES, QUANTISED, is_float
from kernelopt.draft.ir.ops import IDENTITY, Body
from kernelopt.draft.ir.order import postorder
from kernelopt.draft.ir.poly import Poly, SizeVar, Variable, is_static, product
from kernelopt.records.graph import Scalar

Shape = tuple[Poly, ...]
Dims = tuple[int, ...]
Combiner = Literal["sum", "max", "min"]

_MOST_WRITTEN_OUT = 4


@dataclass(frozen=True)
class SizePower:
    """Such as `head_size ** -0.5`. The host works it out."""

    size: Poly
    exponent: float


Constant = bool | int | float | Scalar | SizePower | Poly


@dataclass(eq=False)
class Value:
    stem: str
    """What the draft calls it."""
    dtype: str
    shape: Shape
    label: str = field(default="", kw_only=True)
    """What the operator's author calls it."""
    origin: str = field(default="", kw_only=True)
    """The ATen operation that it finishes."""
    named: bool = field(default=False, kw_only=True)
    """Worth a line of its own in a kernel."""

    @property
    def name(self) -> str:
        return self.label or self.stem

    @property
    def is_float(self) -> bool:
        return is_float(self.dtype)

    @property
    def is_half(self) -> bool:
        return self.dtype in HALVES

    def set_label(self, label: str) -> None:
        """A copy or a reshape has no line in a kernel, so the label goes to what it passes on."""
        value = self
        while inner := same_elements(value):
            value.stem = label
            if isinstance(inner, Placeholder) or inner.label:
                return
            value = inner
        if not isinstance(value, Placeholder):
            value.label, value.named = label, True


HostCode = tuple["str | Value | Constant", ...]
"""Python for `forward`, in pieces."""


@dataclass(eq=False)
class Placeholder(Value):
    """An argument, a parameter or a buffer."""

    path: str


@dataclass(eq=False)
class Extern(Value):
    """A contiguous tensor that torch makes: packed weights, or the result of a library call."""

    code: HostCode


@dataclass(eq=False)
class Strided(Extern):
    """The memory that an argument spans, as one dimension. `code` is its path."""

    order: Dims
    """Its dimensions, from the innermost out."""
    free: dict[int, SizeVar]
    """The strides that are read from it. Along other dimensions it has to be dense, or is copied."""


@dataclass(eq=False)
class TorchCall(Extern):
    """Of an operation that the draft does not lower. Only an `Extern` that picks one result may use it."""

    lacks: str
    """What the draft would have to cover."""


@dataclass(frozen=True, eq=False)
class Count(Variable):
    """A size that only the result of a call to torch tells, as of `x[mask]`. It may be 0."""

    call: TorchCall
    axis: int


def counts_in(*sizes: Poly) -> list[Count]:
    return [leaf for size in sizes for leaf in size.leaves if isinstance(leaf, Count)]


@dataclass(eq=False)
class TemplateCall(Extern):
    """Of a function in `templates/`, which launches kernels. `code` has its first arguments."""

    template: str
    blocks: dict[str, int]
    unit: Literal["vector", "cube"]
    programs_per_core: int


@dataclass(eq=False)
class Pointwise(Value):
    body: Body
    operands: tuple[Value | Constant, ...]
    implicit: bool = False
    """A cast to the dtype that the graph gives a result. It stays below reshapes, where memory is."""


class Packed(Pointwise):
    """A copy in another layout, which is meant to go through memory."""


class Stored(Pointwise):
    """A copy that fusion has to send through memory."""


@dataclass(eq=False)
class Iota(Value):
    """A function of the element's own indices, as from arange."""

    index: Poly


@dataclass(frozen=True)
class Bound:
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
    bounds: tuple[Bound, ...] = ()
    fill: Value | Constant = 0
    """The element wherever a bound fails."""
    method: HostCode | None = None
    """The same as a torch view, where there is one."""


@dataclass(eq=False)
class Scatter(Value):
    """The base, with each element of the source written to its place. Its kernel runs over the source."""

    base: Value
    indices: tuple[Poly | Value, ...]
    """For each dimension of the base: a function of the source's slots, or a tensor of indices."""
    source: Value
    adds: bool
    in_place: bool = False
    """It takes over the base's memory."""


@dataclass(eq=False)
class Reshape(Value):
    operand: Value


@dataclass(eq=False)
class Reduce(Value):
    """The reduced dimensions are kept, with size 1."""

    kind: Combiner
    operand: Value
    dims: Dims
    may_skip_nan: bool = False
    """Of a maximum whose NaN would reach the result by another way too."""
    gives_index: bool = False
    """As argmax and argmin do."""


@dataclass(eq=False)
class PartialSums(Value):
    """For each program of its kernel, the sum of the operand's rows that this program takes."""

    operand: Value


@dataclass(eq=False)
class Scan(Value):
    kind: Literal["cumsum", "cumprod"]
    operand: Value
    dim: int


@dataclass(eq=False)
class InnerLoop(Value):
    """Each element runs a loop of its own. The operands have the loop's dimensions after the result's."""

    operands: tuple[Value, ...]
    loop: dict[str, Poly]
    epilogue: Value | None = field(default=None, kw_only=True)
    """The value that finishes its operation, as by a bias. If it cannot be fused, that one is stored."""


@dataclass(eq=False)
class WindowReduce(InnerLoop):
    """A sum or a maximum over a few taps."""

    kind: Combiner
    overlapping: bool


@dataclass(eq=False)
class Dot(InnerLoop):
    """The sum of the products of two operands, on the matrix unit."""

    tf32: bool
    softmax: bool = False
    """Attention: the first operand goes through a softmax along the loop."""
    pieces: int | None = None
    """Each place along the first dimension takes a share of the keys. A third operand has that place."""
    empty_rows_give_zero: bool = False
    """Where every key is masked, torch's attention gives 0, and a softmax gives NaN."""
    unpacks: bool = False
    """The second operand is worked out from integers on its way in."""
    splits: bool = False
    """Its loop may become several: over groups of weights, or over pages."""

    @property
    def kind(self) -> Literal["attention", "half", "float32", "int8"]:
        if self.softmax:
            return "attention"
        if not self.is_float:
            return "int8"
        return "half" if self.is_half else "float32"

    @property
    def is_convolution(self) -> bool:
        return len(self.loop) > 1


@dataclass(eq=False)
class LogTotal(Value):
    """For each row of an attention, the logarithm of its softmax's divisor. It comes after the dot itself."""

    dot: Dot


_NO_OPERANDS = frozenset(Value.__dataclass_fields__) | {"epilogue"}


def attributes_of(value: Value) -> dict[str, object]:
    """The fields that its kind adds. Every value in one, or in a tuple in one, is an operand."""
    return {name: held for name, held in vars(value).items() if name not in _NO_OPERANDS}


def operands_of(value: Value) -> list[Value]:
    groups = (held if isinstance(held, tuple) else (held,) for held in attributes_of(value).values())
    return [item for group in groups for item in group if isinstance(item, Value)]


def needed_before(value: Value) -> list[Value]:
    """Its operands, and the calls that give its sizes."""
    written = [piece for piece in value.code if isinstance(piece, Poly)] if isinstance(value, Extern) else []
    calls = [count.call for count in counts_in(*value.shape, *written) if count.call is not value]
    return [*operands_of(value), *calls]


def replace_operands(value: Value, replacement: Callable[[Value], Value]) -> None:
    def replaced(item: object) -> object:
        return replacement(item) if isinstance(item, Value) else item

    for name, held in attributes_of(value).items():
        setattr(value, name, tuple(map(replaced, held)) if isinstance(held, tuple) else replaced(held))


def copied_by(value: Value) -> Value | None:
    """The operand, if `value` only passes its elements on."""
    if type(value) is Pointwise and value.body == IDENTITY and isinstance(value.operands[0], Value):
        return value.operands[0]
    return None


def same_elements(value: Value) -> Value | None:
    """The operand, if `value` is a copy or a reshape."""
    return value.operand if isinstance(value, Reshape) else copied_by(value)


def storage_of(value: Value) -> Value:
    """The value whose tensor holds this one."""
    return value.operand if isinstance(value, Reshape) else value


def is_short(size: Poly) -> bool:
    """A kernel may write out each of its places."""
    return is_static(size) and 1 < size.hint <= _MOST_WRITTEN_OUT


def has_few_rows(value: Reduce) -> bool:
    """Then it is written out, and needs no axis of the kernel's."""
    (dim, *more), shape = value.dims, value.operand.shape
    few = not more and is_short(shape[dim]) and product(shape[dim + 1 :]).hint > 1
    return few and value.is_float and not value.gives_index


def is_quantised(x: Value) -> bool:
    """Whether it is made element by element, and the largest tensor that goes into it holds integers."""
    parts = postorder([x], operands_of)
    inputs = [part for part in parts if isinstance(part, Placeholder | Strided)]
    largest = max(inputs, key=lambda tensor: product(tensor.shape).hint, default=x)
    plain = all(
        isinstance(part, Placeholder | Strided | Pointwise | Reindex | Reshape | Iota) for part in parts
    )
    return plain and largest.dtype in QUANTISED and (len(largest.shape) > 1 or isinstance(largest, Strided))
