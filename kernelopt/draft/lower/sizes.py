"""Turns the graph's dimensions into sizes that the draft reads from its tensors."""

import operator
import re
from collections.abc import Callable

from kernelopt.draft.ir.build import pointwise
from kernelopt.draft.ir.graph import Assumptions
from kernelopt.draft.ir.ops import Op
from kernelopt.draft.ir.poly import Poly, SizeVar, formula, poly
from kernelopt.draft.ir.tensor import Count, TorchCall, Value
from kernelopt.draft.ir.views import spatial_names
from kernelopt.errors import NoDraft
from kernelopt.records.expr import Apply, Expr, Name, free_names, parse, to_python
from kernelopt.records.graph import Dim, Graph, Input

_IMAGE_OPERATIONS = re.compile(r"convolution|pool|(batch|group|instance)_norm")
_BINARY: dict[str, Callable[[Poly, Poly], Poly]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": lambda a, b: formula("a % b", a, b),
    "max": lambda a, b: formula("max(a, b)", a, b),
    "min": lambda a, b: formula("min(a, b)", a, b),
}
# The gate halves no smaller size of a constructor's, so smaller ones may be built in.
LEAST_VARIABLE = 32


def tensor_name(path: str) -> str:
    return "_".join(re.findall(r"\w+", path.removeprefix("self.")))


class SizeTable:
    """Fixed sizes are read too, one variable for each value, so that other constructor arguments work."""

    def __init__(self, graph: Graph) -> None:
        self.assumptions = Assumptions()
        self.pinned = list(graph.pinned)
        self.settings: list[SizeVar] = []
        self.inputs = sorted(graph.inputs, key=lambda tensor: tensor.role == "state")
        self._known: dict[Expr, Poly] = {}
        self._places: dict[tuple[Value, Poly], Value] = {}
        images = any(_IMAGE_OPERATIONS.search(node.op) for node in graph.nodes)
        dims = [(tensor, at, dim) for tensor in self.inputs for at, dim in enumerate(tensor.type.dims)]
        for tensor, at, dim in dims:
            if dim.size != 1 and not isinstance(dim.expr, Apply) and not _is_tap(tensor, at):
                self._known.setdefault(dim.expr, _read(tensor, at, images and tensor is self.inputs[0]))
        for name, dim in graph.sizes.items():
            self.settings.append(SizeVar(name, dim.size, name, dim.static))
            self._known[dim.expr] = poly(self.settings[-1])
        for tensor, at, dim in dims:
            match dim.expr:
                case Apply("*", (int(factor), Name() as symbol)) if symbol not in self._known:
                    # No tensor gives s0 itself where the size is 2*s0.
                    self._known[dim.expr] = _read(tensor, at, image=False)
                    self._known[symbol] = self._known[dim.expr] // factor

    def shape_of(self, tensor: Input) -> tuple[Poly, ...]:
        dims = enumerate(tensor.type.dims)
        return tuple(poly(dim.size) if _is_tap(tensor, at) else self.of(dim) for at, dim in dims)

    def of(self, dim: Dim | int) -> Poly:
        dim = Dim.fixed(dim) if isinstance(dim, int) else dim
        if dim.expr in self._known:
            return self._known[dim.expr]
        return self.assumptions.dimension(self._as_poly(dim.expr, dim))

    def read_from(self, call: TorchCall, dims: tuple[Dim, ...]) -> bool:
        """Takes new counts from the shape of the call's result. Tells whether there were any."""
        new = [at for at, dim in enumerate(dims) if dim.counted and isinstance(dim.expr, Name)]
        new = [at for at in new if dims[at].expr not in self._known]
        self._known |= {dims[at].expr: poly(Count("picked", dims[at].size, call, at)) for at in new}
        return bool(new)

    def from_the_front(self, index: Value, size: Poly) -> Value:
        """Indices may count from the end. One value serves all uses, so that fusion sees them agree."""
        place = pointwise("place", lambda i, n: Op.WHERE(i < 0, i + n, i), index, size)
        return self._places.setdefault((index, size), place)

    def count(self, dim: Dim | Poly | int) -> Poly:
        """A number of groups or heads, which a module may hold."""
        size = dim if isinstance(dim, Poly) else self.of(dim)
        holders = [held for held in self.pinned if type(held.value) is int and held.value == size.constant]
        if holders and size.hint >= LEAST_VARIABLE:
            path = holders[0].path
            self.settings.append(SizeVar(path.rpartition(".")[2], size.hint, path, static=True))
            self.pinned = [held for held in self.pinned if held not in holders]
            size = self._known[size.hint] = poly(self.settings[-1])
        return size

    def _as_poly(self, expr: Expr, dim: Dim) -> Poly:
        match expr:
            case int(number):
                return poly(number)
            case Name() if expr in self._known:
                return self._known[expr]
            case Apply("negative", (operand,)):
                return self._as_poly(operand, dim) * -1
            case Apply("**", (base, 2)):
                return self._as_poly(base, dim) * self._as_poly(base, dim)
            case Apply(function, (left, right)) if function in _BINARY:
                return _BINARY[function](self._as_poly(left, dim), self._as_poly(right, dim))
            case Apply("int" | "math.floor" | "math.ceil") if (
                len(names := list(dict.fromkeys(free_names(expr)))) < 5
            ):
                # The host does this arithmetic on floats.
                sizes = [self._as_poly(Name(name), dim) for name in names]
                return formula(parse(to_python(expr, dict(zip(names, "abcd", strict=False)))), *sizes)
        raise NoDraft(f"the draft cannot compute the size {dim.symbol}")


def _is_tap(tensor: Input, at: int) -> bool:
    """A fixed extent of a filter, which is written out as a number."""
    dim = tensor.type.dims[at]
    return tensor.is_filter and at >= 2 and dim.static and dim.size < LEAST_VARIABLE


def _read(tensor: Input, at: int, image: bool) -> Poly:
    dim, rank, stem = tensor.type.dims[at], len(tensor.type.dims), tensor_name(tensor.path)
    if image and 2 <= rank <= 5:
        name = ("batch", "channels", *spatial_names(rank - 2))[at]
    elif tensor.is_filter and tensor.role == "state" and at < 2:
        name = "out_channels"
    elif rank == 2 and stem.endswith("weight"):
        name = f"{stem.removesuffix('weight')}features"
    else:
        name = f"{stem}_size{at}"
    return poly(SizeVar(name, dim.size, f"{tensor.path}.shape[{at}]", dim.static))
