"""An operator, its cases, and the samples that the gate draws from them."""

import hashlib
import json
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, Literal

from kernelopt.records.domain import Domain, IndexRange, Overload, Shapes, Sizes
from kernelopt.records.graph import TAKE_A_MASK, Arrangement, Graph, Outline, TensorType
from kernelopt.records.library import Work

LanguageName = Literal["triton", "tilelang", "pypto", "pypto-pl"]
Precision = Literal["default", "ieee", "tf32"]
Values = Literal["given", "signed", "large", "small", "special", "masked", "negative", "marked", "zeros"]
"""`special` has NaN, infinities, zeros and ties, and `masked` has rows that are -inf up to their last few.

`negative` has integers of both signs, and `marked` those that the operator looks for, as `ignore_index`.
`zeros` is `special` with only finite values.
"""
Order = Literal["", "summed", "first", "last", "interleaved", "repeated", "overwritten", "second"]
ORDERS: dict[Order, str] = {
    "summed": "a cotangent with strides of 0, as from sum()",
    "first": "only the first gradient, from the last result",
    "last": "only the last gradient, from the first result",
    "interleaved": "other forwards before its backward",
    "repeated": "a second backward of one forward",
    "overwritten": "tensors overwritten before its backward",
    "second": "a second derivative, which has to be right or raise, as with @once_differentiable",
}
"""The unusual ways in which a backward is called."""
Strides = Literal["contiguous", "strided", "sliced", "transposed", "expanded", "aliased"]
"""`strided` has a gap after each element and `sliced` after each row. `aliased` passes one tensor twice."""

INT32_LIMIT = 2**31
"""In a tensor of this many elements, 32-bit offsets overflow."""
_DEFAULT_LANGUAGE = "triton"
_LEAST_SHRUNK = 16
_CASES_SHOWN = 8


@dataclass(frozen=True)
class Tolerance:
    atol: float
    rtol: float


@dataclass(frozen=True)
class Rules:
    """What the user has chosen about how candidates are judged."""

    precision: Precision = "default"
    strict: bool = False
    eval: bool = False
    fixed_shapes: bool = False
    tolerance: Tolerance | None = None
    """Replaces the bound that the gate derives."""
    language: str = _DEFAULT_LANGUAGE
    """`triton`, `tilelang`, `pypto` (CANN's) or `pypto-pl` (the `@pl.jit` dialect)."""
    grad: bool = False
    """A candidate is a forward and its backward."""

    def __str__(self) -> str:
        """As flags; empty for the defaults."""
        flags = [] if self.precision == "default" else [f"--precision {self.precision}"]
        switches = {"--strict": self.strict, "--eval": self.eval, "--fixed-shapes": self.fixed_shapes}
        switches["--grad"] = self.grad
        flags += [flag for flag, given in switches.items() if given]
        if self.tolerance:
            flags.append(f"--atol {self.tolerance.atol:g} --rtol {self.tolerance.rtol:g}")
        if self.language != _DEFAULT_LANGUAGE:
            flags.append(f"--language {self.language.replace('-pl', ' (@pl.jit)')}")
        return " ".join(flags)


def language_of(settings: Mapping[str, Any]) -> str:
    """`Rules.language`, from a run's settings, which store the `@pl.jit` dialect as two values."""
    language: str = settings.get("language", _DEFAULT_LANGUAGE)
    return "pypto-pl" if language == "pypto" and settings.get("pypto_python") else language


@dataclass(frozen=True)
class Source:
    path: str
    text: str
    """With whatever had to be added for a plain function or for --input."""
    function: str = ""
    generated: bool = False
    """The inputs come from --input, whatever else the file offers."""
    saved: tuple[str, ...] = ()
    """Files of tensors, each one more case."""

    @property
    def name(self) -> str:
        return self.function or PurePath(self.path).stem

    def __str__(self) -> str:
        return f"{self.path}:{self.function}" if self.function else self.path


@dataclass(frozen=True)
class Call:
    """One ATen operation that moves data."""

    op: str
    dtype: str
    bytes: int
    matrix_flops: int
    written: int = 0
    """Of those bytes."""
    elements: int = 0
    """Of its largest tensor."""
    work: Work = field(default_factory=Work)


@dataclass(frozen=True)
class Backward:
    """What `--grad` adds to a case."""

    wanted: tuple[str, ...]
    """The tensors that get a gradient, as `input[0]` or `state['weight']`."""
    first_call: int
    """Of the case's calls, those from here on are the backward's."""
    peak_bytes: int
    """Eager's."""


@dataclass(frozen=True)
class Case:
    """One set of arguments at its real size."""

    inputs: tuple[TensorType, ...]
    weights: tuple[TensorType, ...]
    outputs: tuple[TensorType, ...]
    calls: tuple[Call, ...]
    """What eager runs."""
    bytes: int
    """Every input and weight read once, and every output written once."""
    constructor: str
    arguments: str = ""
    """Their outline, as JSON: the dtype and shape of each tensor, and the other values."""
    overload: Overload = field(default=Overload(()))
    """The calls on which the operator does the same as on this one."""
    touched: int = 0
    """The bytes that have to move. Of a cache or a table, that is only the rows that are used."""
    arrangements: tuple[Arrangement | None, ...] = ()
    """Of its tensor arguments."""
    backward: Backward | None = None

    @property
    def tensors(self) -> tuple[TensorType, ...]:
        return (*self.inputs, *self.weights, *self.outputs)

    @property
    def most_elements(self) -> int:
        return max(tensor.elements for tensor in self.tensors)

    @property
    def matrix_flops(self) -> int:
        return sum(call.matrix_flops for call in self.calls)

    def may_run(self, ops: Container[str]) -> bool:
        """Also in place, or inside an operator of torch_npu, whose parts are not listed."""
        return any(call.op.removesuffix("_") in ops or call.op.startswith("npu_") for call in self.calls)

    @property
    def outputs_known(self) -> bool:
        """Whether the shapes of the results follow from those of the inputs alone."""
        return not any(call.op in TAKE_A_MASK for call in self.calls)

    def __str__(self) -> str:
        return ", ".join(map(str, self.inputs))


@dataclass(frozen=True)
class Layout:
    """A case, as whoever uses or tests its kernel needs to know it."""

    arguments: str
    weights: tuple[str, ...]
    tf32: bool
    """Whether its products may be rounded to TF32."""
    small_shapes: tuple[tuple[int, ...], ...]
    """At which a CPU can run it. Empty if there are none."""
    small_sizes: tuple[tuple[int, int], ...]
    """What the constructor's numbers then become."""

    @property
    def shapes(self) -> Shapes:
        found = []

        def note(outline: dict[str, Any]) -> None:
            if outline.keys() == {"dtype", "shape"} and isinstance(outline["shape"], list):
                found.append(tuple(outline["shape"]))

        json.loads(self.arguments, object_hook=note)
        return tuple(found)


@dataclass(frozen=True)
class Description:
    """What a worker learns from an operator file."""

    cases: tuple[Case, ...]
    graphs: tuple[Graph, ...]
    untraced: str
    """Why there is no graph."""
    notes: tuple[str, ...]
    domain: Domain = field(default=Domain((), ""))
    """What a kernel should serve. The gate narrows it to what one does."""
    wider: tuple[Case, ...] = ()
    """Made from the cases, with more rows or past a guard. They are checked and not timed."""
    traces: tuple[Graph, ...] = ()
    """One for each overload, with Python values built in. They are there without `graphs` too."""
    takes_objects: bool = False
    """Their classes may be the operator file's own."""
    outline: Outline | None = None
    """Where some case has no trace."""


@dataclass(frozen=True)
class Operator:
    source: Source
    description: Description

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def cases(self) -> tuple[Case, ...]:
        return self.description.cases

    @property
    def operations(self) -> list[str]:
        return sorted({call.op for case in self.cases for call in case.calls})

    @property
    def signature(self) -> str:
        """Equal for operators made of the same operations, whatever their names and sizes."""
        return digest(" ".join(op for op in self.operations if op != "_to_copy"))

    @property
    def uses(self) -> list[str]:
        """How a kernel for it is built and called, for the first few cases."""
        return [f"ModelNew({case.constructor}) on {case}" for case in self.cases[:_CASES_SHOWN]]

    @property
    def identity(self) -> str:
        """Equal for one source at the same shapes."""
        return digest(self.source.text + "".join(map(str, self.cases)))

    @property
    def dtype(self) -> str:
        return self.cases[0].inputs[0].dtype


@dataclass(frozen=True)
class Sample:
    """A case at some size, filled with some kind of values."""

    case: int
    name: str
    shapes: tuple[tuple[int, ...], ...]
    values: Values = "given"
    shrink: int = 1
    """The factor by which large constructor arguments are divided."""
    strides: Strides = "contiguous"
    native: bool = False
    """Too large for the interpreter to be quick."""
    varied: str = ""
    """A float that gets another value: an argument, or an attribute such as `self.eps`."""
    config: tuple[str, int] | None = None
    """A kernel, and the config of its autotune list to use in place of the chosen one."""
    backward: Order = ""
    sizes: Sizes = field(default_factory=dict, compare=False)
    indices: tuple[IndexRange, ...] = field(default=(), compare=False)

    def __str__(self) -> str:
        shapes = " ".join(str(list(shape)) for shape in self.shapes)
        layout = {"contiguous": "", "strided": ", not contiguous"}.get(self.strides, f", {self.strides}")
        layout += f", another {self.varied}" if self.varied else ""
        layout += f", config {self.config[1] + 1} of {self.config[0]}" if self.config else ""
        layout += f", {ORDERS[self.backward]}" if self.backward else ""
        shrunk = f", constructor sizes divided by up to {self.shrink}" if self.shrink > 1 else ""
        return f"{self.name} {shapes}, {self.values} values{layout}{shrunk}"


def shrunk(size: int, factor: int) -> int:
    """`size` divided by up to `factor`, a power of two, as long as it stays whole and not too small."""
    while factor > 1 and size % 2 == 0 and size // 2 >= _LEAST_SHRUNK:
        size, factor = size // 2, factor // 2
    return size


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]
