"""The calls for which a kernel is valid. Tests and expressions are Python, over `forward`'s parameters."""

import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Literal

from kernelopt.records.expr import evaluator, free_names, parse

Sizes = dict[str, int]
Shapes = tuple[tuple[int, ...], ...]
Origin = Literal["case", "rows", "guess", "branch"]
"""A case of the operator's; one with more rows; one of two readings of that; the far side of a guard."""

_NAME = re.compile(r"(?<![\w.])[A-Za-z_]\w*")
_NEAR = 16
_OVERLOADS_SHOWN = 8
_MODES = {True: "training", False: "eval"}


@dataclass(frozen=True)
class Size:
    """A size that may change from call to call."""

    name: str
    source: str
    """How it is read, such as `x.shape[0]`."""
    example: int = field(compare=False)
    low: int = 1
    high: int | None = None
    multiple: int = 1
    declared: bool = False
    """The user gave its range, so a kernel has to serve all of it."""

    def snapped(self, value: int) -> int:
        """The next value of its range, or the last."""
        value = -(-max(value, self.low) // self.multiple) * self.multiple
        return value if self.high is None else min(value, self.high // self.multiple * self.multiple)

    def tests(self) -> list[str]:
        if self.low == self.high:
            return [f"{self.name} == {self.low}"]
        bounds = f"{self.name} >= {self.low}"
        if self.high is not None:
            bounds = f"{self.low} <= {self.name} <= {self.high}"
        return [bounds, f"{self.name} % {self.multiple} == 0"] if self.multiple > 1 else [bounds]


@dataclass(frozen=True)
class Operand:
    """A tensor argument, or a weight."""

    path: str
    dtype: str
    dims: tuple[str, ...]
    written: bool = False
    """The operator changes it in place. An argument may then overlap neither itself nor another."""
    marks: tuple[int, ...] = field(default=(), compare=False)
    """The integers that the operator compares its elements with."""
    grad: bool = False
    """It may need a gradient."""

    def __str__(self) -> str:
        return f"{self.path}: {self.dtype}[{', '.join(self.dims)}]"


@dataclass(frozen=True)
class Plain:
    """An argument or an attribute that is no tensor."""

    path: str
    literal: str
    free: bool = False
    """A float that may take any other value of its sign."""

    @property
    def test(self) -> str:
        """2 and 2.0 are equal, but give results of different dtypes."""
        if re.fullmatch(r"-?\d+", self.literal):
            return f"isinstance({self.path}, int) and {self}"
        if re.match(r"-?\d|float", self.literal):
            return f"isinstance({self.path}, float) and {self}"
        return str(self)

    def __str__(self) -> str:
        if self.free:
            return f"{self.path} {'>' if float(self.literal) > 0 else '<'} 0"
        same = self.literal in ("None", "True", "False", "...")
        return f"{self.path} {'is' if same else '=='} {self.literal}"


@dataclass(frozen=True)
class IndexRange:
    """Every element of `indices` lies in [low, end)."""

    indices: str
    low: str
    end: str
    text: str

    @property
    def test(self) -> str:
        """It gives a tensor, so that the host need not wait for the device."""
        return f"(((_index := ({self.indices}).long()) >= {self.low}) & (_index < {self.end})).all()"


@dataclass(frozen=True)
class Results:
    """What a call gives, as a custom operator has to declare it."""

    structure: str
    """As Python, with `$0`, `$1` and so on for the tensors."""
    tensors: tuple[Operand, ...]
    """One that is an argument has its path. A size is Python, or empty where it follows values."""


@dataclass(frozen=True)
class Overload:
    """One kind of call: its ranks, dtypes and plain arguments, with a range for each free size."""

    tensors: tuple[Operand, ...]
    sizes: tuple[Size, ...] = ()
    guards: tuple[str, ...] = ()
    """What else the trace took for granted about the sizes."""
    lengths: dict[str, int] = field(default_factory=dict, hash=False)
    """Of the arguments that are lists, tuples or dicts."""
    plain: tuple[Plain, ...] = ()
    indices: tuple[IndexRange, ...] = ()
    extents: tuple[str, ...] = ()
    """The number of elements of each argument and result that grows with a size."""
    case: int = field(default=0, compare=False)
    origin: Origin = field(default="case", compare=False)
    edges: tuple[Sizes, ...] = field(default=(), compare=False)
    """Sizes just inside a guard."""
    traced: bool = field(default=True, compare=False)
    """Otherwise its sizes were found by trying them, and `indices` may lack some."""
    results: Results | None = field(default=None, compare=False)
    autocast: tuple[str, ...] = field(default=(), compare=False)
    """The kinds of autocast that leave the operator as it is, such as `cuda bfloat16`."""

    @property
    def example(self) -> Sizes:
        return {size.name: size.example for size in self.sizes}

    @property
    def inner(self) -> set[str]:
        """The sizes that count features and not tokens: the last of a matrix of floats, and never a first."""
        matrices = [tensor for tensor in self.tensors if len(tensor.dims) > 1]
        last = {name for matrix in matrices if "float" in matrix.dtype for name in names_in(matrix.dims[-1])}
        return last - set(names_in(matrices[0].dims[0])) if matrices else set()

    def read_sizes(self, shapes: Shapes) -> Sizes:
        read = {
            f"{tensor.path}.shape[{axis}]": str(size)
            for tensor, shape in zip(self.tensors, shapes, strict=True)
            for axis, size in enumerate(shape)
        }
        place = re.compile("|".join(map(re.escape, read)))
        return {size.name: size_at(place.sub(lambda at: read[at[0]], size.source), {}) for size in self.sizes}

    def sizes_of(self, shapes: Shapes) -> Sizes | None:
        """None if tensors of these shapes lie outside."""
        if [len(shape) for shape in shapes] != [len(tensor.dims) for tensor in self.tensors]:
            return None
        sizes = self.read_sizes(shapes)
        return sizes if self.shapes(sizes) == shapes and not self.broken(sizes) else None

    def shapes(self, sizes: Sizes) -> Shapes:
        return tuple(tuple(size_at(dim, sizes) for dim in tensor.dims) for tensor in self.tensors)

    def elements(self, sizes: Sizes) -> int:
        return max((size_at(extent, sizes) for extent in self.extents), default=0)

    def broken(self, sizes: Sizes) -> list[str]:
        return [test for test in self.size_tests() if not holds(test, sizes)]

    def size_tests(self) -> list[str]:
        return [*(test for size in self.sizes for test in size.tests()), *self.guards]

    def nearest(self, wish: Sizes, keep: Collection[str] = ()) -> Sizes | None:
        """Sizes that are inside, with those in `keep` as wished if their ranges allow."""
        sizes = {size.name: size.snapped(wish[size.name]) for size in self.sizes}
        while broken := len(self.broken(sizes)):
            better = [moved for moved in self._moves(sizes, keep) if len(self.broken(moved)) < broken]
            if not better:
                return None
            sizes = min(better, key=lambda moved: (len(self.broken(moved)), math.prod(moved.values())))
        return sizes

    def _moves(self, sizes: Sizes, keep: Collection[str]) -> Iterator[Sizes]:
        named = {name for test in self.broken(sizes) for name in names_in(test)} - set(keep)
        for size in (size for size in self.sizes if size.name in named):
            now = sizes[size.name]
            near = (now + step * size.multiple for step in range(1, _NEAR))
            for value in {*near, *(now << step for step in range(1, _NEAR)), *sizes.values(), size.example}:
                yield sizes | {size.name: size.snapped(value)}

    def with_range(self, name: str, **bounds: Any) -> "Overload":
        sizes = (replace(size, **bounds) if size.name == name else size for size in self.sizes)
        return replace(self, sizes=tuple(sizes))

    def pinned(self, names: Collection[str]) -> "Overload":
        """With those sizes as in the example."""
        fixed = {size.name: str(size.example) for size in self.sizes if size.name in names}

        def folded(expression: str) -> str:
            text = substituted(expression, fixed)
            return text if names_in(text) else str(evaluate(text, {}))

        return replace(
            self,
            tensors=tuple(replace(given, dims=tuple(map(folded, given.dims))) for given in self.tensors),
            sizes=tuple(size for size in self.sizes if size.name not in fixed),
            guards=tuple(filter(names_in, (substituted(guard, fixed) for guard in self.guards))),
            extents=tuple(filter(names_in, map(folded, self.extents))),
            edges=tuple(edge for edge in self.edges if fixed.keys().isdisjoint(edge)),
        )

    def as_python(self, expression: str) -> str:
        """With each size read from its tensor."""
        return substituted(expression, {size.name: size.source for size in self.sizes})

    def assumptions(self) -> Iterator[tuple[str, str]]:
        """Each test of a call, and the same in words. A test may rely on those before it."""
        for path, length in self.lengths.items():
            test = f"len({path}) == {length}"
            yield f"isinstance({path}, (list, tuple, dict)) and {test}", test
        for plain in self.plain:
            yield plain.test, str(plain)
        for tensor in self.tensors:
            path, rank = tensor.path, len(tensor.dims)
            test = f"torch.is_tensor({path}) and {path}.dtype == torch.{tensor.dtype}"
            yield f"{test} and {path}.dim() == {rank}", str(tensor)
        for tensor in self.tensors:
            for axis, dim in enumerate(tensor.dims):
                if (size := f"{tensor.path}.shape[{axis}]") != self.as_python(dim):
                    yield (test := f"{size} == {self.as_python(dim)}"), test
        for test in map(self.as_python, self.size_tests()):
            yield test, test

    def __str__(self) -> str:
        written = [tensor.path for tensor in self.tensors if tensor.written]
        parts = [", ".join(map(str, self.tensors)), *self.size_tests(), *map(str, self.plain)]
        parts += [index.text for index in self.indices]
        parts += _gradients(self.tensors)
        return "; ".join([*parts, *(f"{path} overlaps nothing" for path in written)])


@dataclass(frozen=True)
class Domain:
    overloads: tuple[Overload, ...]
    parameters: str
    """Of `forward`. A default that is no literal is `...`."""
    constructor: str = ""
    """Its parameters, likewise."""
    built_with: tuple[Plain, ...] = ()
    weights: tuple[Operand, ...] = ()
    attributes: tuple[Plain, ...] = ()
    """That `forward` reads, by names such as `conv.stride`."""
    modes: dict[str, bool] = field(default_factory=dict)
    """What `training` has to be, for each submodule where it matters. The whole model is the empty name."""
    dropout: bool = False
    """The operator has dropout, which these modes switch off."""
    contiguous: bool = False
    most_elements: int | None = None
    """In an argument or a result."""

    def for_cases_alone(self, overloads: Collection[Overload]) -> "Domain":
        """`overloads` has one for each case."""
        exact = (replace(case.pinned(case.example), plain=fixed(case.plain)) for case in overloads)
        return replace(
            self,
            overloads=tuple(dict.fromkeys(exact)),
            built_with=fixed(self.built_with),
            attributes=fixed(self.attributes),
        )

    def takes(self, shapes: Shapes) -> bool:
        return any(overload.sizes_of(shapes) is not None for overload in self.overloads)

    def lines(self) -> tuple[str, ...]:
        """For people and prompts."""
        shown = list(map(str, self.overloads[:_OVERLOADS_SHOWN]))
        if len(self.overloads) > _OVERLOADS_SHOWN:
            shown.append(f"and {len(self.overloads) - _OVERLOADS_SHOWN} more kinds of call")
        layout = "contiguous tensors" if self.contiguous else "any strides"
        if self.most_elements:
            layout += f", and up to {self.most_elements:,} elements in a tensor"
        modes = [f"{name or 'the model'} in {_MODES[mode]} mode" for name, mode in self.modes.items()]
        built = [f"built with {', '.join(map(str, self.built_with))}"] if self.built_with else []
        return (*shown, "; ".join([layout, *built, *modes, *_gradients(self.weights)]))

    @property
    def has_backward(self) -> bool:
        arguments = (tensor for overload in self.overloads for tensor in overload.tensors)
        return any(tensor.grad for tensor in (*arguments, *self.weights))


def _gradients(tensors: tuple[Operand, ...]) -> list[str]:
    paths = [tensor.path for tensor in tensors if tensor.grad]
    return [f"gradients for {', '.join(paths)}"] if paths else []


def fixed(values: tuple[Plain, ...], but: Collection[str] = ()) -> tuple[Plain, ...]:
    return tuple(plain if plain.path in but else replace(plain, free=False) for plain in values)


def literal(value: Any) -> str:
    """Empty if there is none."""
    if isinstance(value, list | tuple):
        items = list(map(literal, value))
        comma = "," if len(items) == 1 else ""
        return f"({', '.join(items)}{comma})" if all(items) else ""
    if isinstance(value, float):
        return repr(float(value)) if math.isfinite(value) else f"float('{value}')"
    if value is ...:
        return "..."
    return repr(value) if type(value).__name__ in ("bool", "int", "str", "NoneType", "dtype") else ""


def names_in(expression: str) -> list[str]:
    """Of sizes."""
    return list(free_names(parse(expression)))


def substituted(expression: str, values: Mapping[str, str]) -> str:
    """Works on the text, so that the rest of it stays as it is stored."""
    return _NAME.sub(lambda name: values.get(name[0], name[0]), expression)


def evaluate(expression: str, sizes: Sizes) -> Any:
    return _compiled(expression)(sizes)


def size_at(expression: str, sizes: Sizes) -> int:
    """0 where it would divide by a size that has come to 0."""
    with suppress(ZeroDivisionError):
        return int(evaluate(expression, sizes))
    return 0


def holds(test: str, sizes: Sizes) -> bool:
    try:
        return bool(evaluate(test, sizes))
    except (ArithmeticError, ValueError):
        return False


@cache
def _compiled(expression: str) -> Callable[[Sizes], Any]:
    return evaluator(parse(expression))
