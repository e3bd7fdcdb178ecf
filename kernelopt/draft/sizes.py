"""Turns the graph's dimensions into sizes that the draft reads from its tensors."""

import ast
import re

from kernelopt.draft.poly import ONE, Formula, Poly, Size, Variable, as_size, formula, poly
from kernelopt.errors import NoDraft
from kernelopt.records.graph import Dim, Graph, Input

_IMAGE_OPERATIONS = re.compile(r"convolution|pool|(batch|group|instance)_norm")
_SPATIAL = ("depth", "height", "width")
_FORMULAS = {"Max": "max({0}, {1})", "Min": "min({0}, {1})", "Mod": "{0} % {1}", "PythonMod": "{0} % {1}"}
_LEAST_VARIABLE = 32


def spatial_names(count: int) -> tuple[str, ...]:
    return ("length",) if count == 1 else _SPATIAL[3 - count :]


def tensor_name(path: str) -> str:
    return "_".join(re.findall(r"\w+", path.removeprefix("self.")))


class Sizes:
    """Fixed sizes are read too, one variable for each value, so that other constructor arguments work."""

    def __init__(self, graph: Graph) -> None:
        self.pinned = list(graph.pinned)
        self.settings: dict[Size, str] = {}
        """Sizes that come from a module, with their Python."""
        self.required: dict[Poly, Poly] = {}
        """What each of these has to be equal to."""
        self._known: dict[str, Poly] = {}
        self._sources: dict[Variable, str] = {}
        images = any(_IMAGE_OPERATIONS.search(node.op) for node in graph.nodes)
        self.inputs = sorted(graph.inputs, key=lambda each: each.path.startswith("self."))
        for index, given in enumerate(self.inputs):
            for position, dim in enumerate(given.type.dims):
                if dim.size != 1 and dim.symbol.isalnum() and not _is_tap(given, position):
                    name = _name(given, position, images and index == 0)
                    self._known.setdefault(dim.symbol, self._read(given, position, name))
        # A size such as 2*s0 has no tensor that gives s0 itself.
        for given in self.inputs:
            for position, dim in enumerate(given.type.dims):
                found = re.fullmatch(r"(\d+)\*(s\d+)", dim.symbol)
                if found and found[2] not in self._known:
                    self._known[dim.symbol] = self._read(given, position, _name(given, position, False))
                    self._known[found[2]] = self._known[dim.symbol] // int(found[1])

    def _read(self, given: Input, position: int, name: str) -> Poly:
        dim = given.type.dims[position]
        size = Size(name, dim.size, dim.symbol.isdigit())
        self._sources[size] = f"{given.path}.shape[{position}]"
        return poly(size)

    def python(self, size: Poly) -> str:
        """From the arguments alone, before any size has been read."""

        def source(variable: Variable) -> str:
            if isinstance(variable, Formula):
                arguments = (f"({self.python(each)})" for each in variable.arguments)
                return f"({variable.template.format(*arguments)})"
            return self._sources.get(variable, str(variable.value))

        return size.code(source)

    def shape_of(self, given: Input) -> tuple[Poly, ...]:
        dims = enumerate(given.type.dims)
        return tuple(poly(dim.size) if _is_tap(given, position) else self.of(dim) for position, dim in dims)

    def of(self, dim: Dim | int) -> Poly:
        dim = Dim.fixed(dim) if isinstance(dim, int) else dim
        if dim.symbol in self._known:
            return self._known[dim.symbol]
        return self.checked(self._parse(ast.parse(dim.symbol, mode="eval").body, dim))

    def count(self, value: Dim | int) -> Poly:
        """A number of groups or heads, which a module may hold."""
        size = self.of(value)
        holders = [each for each in self.pinned if type(each.value) is int and each.value == size.constant]
        if holders and size.value >= _LEAST_VARIABLE:
            variable = Size(holders[0].path.rpartition(".")[2], size.value, True)
            self.settings[variable] = holders[0].path
            self.pinned = [each for each in self.pinned if each not in holders]
            size = self._known[str(size.value)] = poly(variable)
        return size

    def checked(self, size: Poly, name: str = "") -> Poly:
        """A size of 1 broadcasts, so the draft holds only where it stays 1."""
        if size.value != 1 or size == ONE:
            return as_size(size, name)
        self.required[as_size(size, name)] = ONE
        return ONE

    def _parse(self, node: ast.expr, dim: Dim) -> Poly:
        match node:
            case ast.Constant(int(value)):
                return poly(value)
            case ast.Name(name) if name in self._known:
                return self._known[name]
            case ast.UnaryOp(ast.USub(), operand):
                return self._parse(operand, dim) * -1
            case ast.BinOp(left, ast.Pow(), ast.Constant(2)):
                return self._parse(left, dim) * self._parse(left, dim)
            case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() | ast.FloorDiv() as sign, right):
                method = {"Mult": "mul"}.get(type(sign).__name__, type(sign).__name__.lower())
                return poly(getattr(self._parse(left, dim), f"__{method}__")(self._parse(right, dim)))
            case ast.Call(ast.Name(name), [left, right]) if name in _FORMULAS:
                return formula(_FORMULAS[name], self._parse(left, dim), self._parse(right, dim))
        raise NoDraft(f"the draft cannot compute the size {dim.symbol}")


def _is_tap(given: Input, position: int) -> bool:
    """The extent of a filter, which is written out as a number."""
    return (
        given.path.endswith("weight") and position >= 2 and given.type.dims[position].size < _LEAST_VARIABLE
    )


def _name(given: Input, position: int, image: bool) -> str:
    rank, name = len(given.type.dims), tensor_name(given.path)
    if image and 2 <= rank <= 5:
        return ("batch", "channels", *spatial_names(rank - 2))[position]
    if given.path.endswith("weight") and rank >= 2 and position < 2:
        return "out_channels" if rank > 2 else f"{name.removesuffix('weight')}features"
    return f"{name}_size{position}"
