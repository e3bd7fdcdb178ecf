"""The free sizes of a trace, and its guards, as plain Python."""

import ast
import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._sympy.printers import PythonPrinter

from kernelopt.records.domain import Operand, Overload, Shapes, Size, names_in, substituted
from kernelopt.worker.reference.declared import Place
from kernelopt.worker.reference.probe import Probe
from kernelopt.worker.trees import tensors

ABOUT_UNIT_SIZES = re.compile(r".* (>= 2|> 1)|(2 <=|1 <) .*|.* != .*")
_INSIDE_TORCH = re.compile(r"(^|/torch/)(_|nn/modules/|utils/|fx/|autograd/|export/)")
_MOST_TRIES = 64
_TAKE_A_MASK = ("aten.nonzero.default", "aten.masked_select.default", "aten.index.Tensor")


class Symbols:
    """Each is named after its place, and read from the first argument that shows it."""

    def __init__(self, program: ExportedProgram, paths: list[str]) -> None:
        """`paths` are those of the tensor arguments."""
        self.paths = paths
        values = {node.name: node.meta.get("val") for node in program.graph.nodes}
        specs = [spec for spec in program.graph_signature.input_specs if spec.kind == InputKind.USER_INPUT]
        self._inputs = tensors([values.get(spec.arg.name) for spec in specs])
        self._results = tensors([values.get(str(node)) for node in program.graph.output_node().args[0]])
        self._nodes = program.graph.nodes
        self._names: dict[str, str] = {}
        self.sizes: list[Size] = []
        self._environment: Any = None
        free: list[tuple[str, Any]] = [
            (f"{path}.shape[{axis}]", size.node)  # type: ignore[attr-defined]
            for path, tensor in zip(paths, self._inputs, strict=True)
            for axis, size in enumerate(tensor.shape)
            if isinstance(size, torch.SymInt)
        ]
        for source, node in sorted(free, key=lambda item: not item[1].expr.is_Symbol):
            self._environment = node.shape_env
            for symbol in (symbol for symbol in node.expr.free_symbols if str(symbol) not in self._names):
                self._read(symbol, source, node)
        self._counts: dict[Any, int] = {}
        for picking in (node for node in self._nodes if str(node.target) in _TAKE_A_MASK):
            self._count(picking)

    def _count(self, node: torch.fx.Node) -> None:
        """Takes a mask to pick every element, as the floors and estimates do."""
        given = [each.meta["val"] for each in node.all_input_nodes]
        if node.target is torch.ops.aten.index.Tensor:
            given = [index for index in given[1:] or given if index.dtype in (torch.bool, torch.uint8)]
        most = max((self.example(tensor.numel()) or 0 for tensor in given), default=0)
        for size in node.meta["val"].shape:
            if most and self.example(size) is None and size.node.expr.is_Symbol:
                # A size of 1 would be taken to broadcast.
                self._counts[size.node.expr] = max(most, 2)

    def example(self, size: int | torch.SymInt) -> int | None:
        """None if it depends on other values than those of masks."""
        if isinstance(size, int):
            return size
        if size.node.hint is not None:
            return int(size.node.hint)
        value = size.node.expr.subs(self._counts)
        return None if free_unbacked_symbols(value) else int(size.node.shape_env.size_hint(value))

    def _read(self, symbol: Any, source: str, node: Any) -> None:
        example = int(self._environment.size_hint(symbol))
        factor, offset = node.expr.coeff(symbol), node.expr.coeff(symbol, 0)
        if not (factor.is_Integer and factor > 0 and offset.is_Integer):
            # No one dimension gives it.
            self._names[str(symbol)] = str(example)
            return
        source = f"({source} - {offset})" if offset else source
        self._names[str(symbol)] = name = f"s{len(self.sizes)}"
        self.sizes.append(Size(name, f"({source} // {factor})" if factor > 1 else source, example))

    def text(self, value: Any) -> str:
        """Of a number, a symbolic one or a sympy expression."""
        expression = value.node.expr if hasattr(value, "node") else value
        printed = str(expression) if isinstance(expression, int) else PythonPrinter().doprint(expression)
        printed = re.sub(r"torch\._sym_", "math.", printed).replace("torch.sym_", "")
        return ast.unparse(ast.parse(substituted(printed, self._names), mode="eval"))

    def python(self, value: Any) -> str:
        return substituted(self.text(value), {size.name: size.source for size in self.sizes})

    def is_known(self, value: Any) -> bool:
        """A size that depends on values is not."""
        return set(names_in(self.text(value))) <= {size.name for size in self.sizes}

    def overload(self, operands: list[Operand]) -> Overload:
        pairs = zip(operands, self._inputs, strict=True)
        typed = tuple(replace(given, dims=tuple(map(self.text, tensor.shape))) for given, tensor in pairs)
        counts = (math.prod(tensor.shape) for tensor in (*self._inputs, *self._results))
        extents = dict.fromkeys(self.text(count) for count in counts if self.is_known(count))
        return Overload(
            typed, tuple(self.sizes), tuple(self._guards()), extents=tuple(filter(names_in, extents))
        )

    def own_guards(self) -> list[str]:
        """As Python: the tests of sizes that the operator's own code made, and not torch."""
        guards = self._environment.guards if self._environment else []
        own = (guard.expr for guard in guards if not _INSIDE_TORCH.search(str(guard.sloc.framework_loc)))
        return [self.python(guard) for guard in own if self.is_known(guard)]

    def _guards(self) -> Iterator[str]:
        for node in self._nodes:
            if node.kwargs.get("enable_gqa"):
                # Only torch's slowest attention takes keys and values with different numbers of heads.
                yield " == ".join(self.text(heads.meta["val"].shape[-3]) for heads in node.args[1:3])
            if str(node.target) == "aten._grouped_mm.default" and node.args[1].meta["val"].dim() == 3:
                # On a CPU torch does not check that each group has an end.
                yield " == ".join(self.text(each.meta["val"].shape[0]) for each in node.all_input_nodes[1:3])
        environment = self._environment
        if environment is None:
            return
        recorded = [(guard.expr, str(guard.sloc.framework_loc)) for guard in environment.guards]
        for checks in environment.deferred_runtime_asserts.values():
            recorded += [(check.expr, "") for check in checks]
        for expression, place in recorded:
            guard = environment.simplify(expression)
            for part in guard.args if type(guard).__name__ == "And" else [guard]:
                if not (part.free_symbols and self.is_known(part)):
                    continue
                text = self.text(part)
                # These only tell torch whether a tensor is contiguous, or could be broadcast.
                about_strides = _INSIDE_TORCH.search(place) and ABOUT_UNIT_SIZES.fullmatch(text)
                if not (about_strides and len(part.free_symbols) > 1):
                    yield text


def with_ties(overload: Overload, guards: list[str]) -> Overload:
    """A size that a guard sets equal to an expression of others is replaced by that."""
    waiting, kept = [*overload.guards, *guards], []
    while waiting:
        guard = waiting.pop(0)
        sides = guard.split(" == ")
        if len(set(sides)) == 1 < len(sides) or not names_in(guard):
            continue
        tie = _tie(sides) if isinstance(ast.parse(guard, mode="eval").body, ast.Compare) else None
        if not tie:
            kept.append(guard)
            continue

        def tied(text: str, tie: dict[str, str] = tie) -> str:
            return ast.unparse(ast.parse(substituted(text, tie), mode="eval"))

        waiting, kept = list(map(tied, kept + waiting)), []
        overload = replace(
            overload,
            tensors=tuple(replace(given, dims=tuple(map(tied, given.dims))) for given in overload.tensors),
            sizes=tuple(size for size in overload.sizes if size.name not in tie),
            extents=tuple(filter(names_in, dict.fromkeys(map(tied, overload.extents)))),
        )
    return replace(overload, guards=tuple(dict.fromkeys(kept)))


def _tie(sides: list[str]) -> dict[str, str] | None:
    if len(sides) != 2:
        return None
    # Of two plain sizes, the later goes.
    for name, other in sorted((sides, sides[::-1]), reverse=True):
        if name.isidentifier() and name not in names_in(other):
            return {name: f"({other})"}
    return None


def guessed(operands: list[Operand], probe: Probe, free: list[Place], patient: bool) -> Overload:
    """With no trace, equal sizes are tied only where the reference refuses to have them differ."""
    dims = [list(operand.dims) for operand in operands]
    sizes: list[Size] = []
    for real in dict.fromkeys(probe.sizes[place] for place in free):
        left = [place for place in free if probe.sizes[place] == real]

        def may_change(places: tuple[Place, ...], real: int = real) -> bool:
            tried = (resized(probe.shapes, dict.fromkeys(places, size)) for size in (real * 2, real // 2))
            return any(map(probe.does_the_same, tried))

        while left:
            subsets = (subset for n in range(1, len(left)) for subset in itertools.combinations(left, n))
            tries = [*itertools.islice(subsets, _MOST_TRIES if patient else 0), tuple(left)]
            if not (group := next(filter(may_change, tries), None)):
                break
            source = f"{operands[group[0][0]].path}.shape[{group[0][1]}]"
            sizes.append(Size(f"s{len(sizes)}", source, real))
            for at, axis in group:
                dims[at][axis] = sizes[-1].name
                left.remove((at, axis))
    typed = tuple(replace(given, dims=tuple(shape)) for given, shape in zip(operands, dims, strict=True))
    extents = dict.fromkeys(" * ".join(shape) for shape in dims)
    return Overload(typed, tuple(sizes), extents=tuple(filter(names_in, extents)))


def resized(shapes: Shapes, sizes: dict[Place, int]) -> Shapes:
    return tuple(
        tuple(sizes.get((at, axis), size) for axis, size in enumerate(shape))
        for at, shape in enumerate(shapes)
    )


def at_example(overload: Overload, arguments: dict[str, Any]) -> Overload | None:
    """With these arguments as its example, if they are inside it."""
    scope = {"torch": torch, "math": math, **arguments}
    try:
        if not all(eval(test, scope) for test, _ in overload.assumptions()):
            return None
    except (ArithmeticError, AttributeError, LookupError, TypeError):
        return None
    return replace(
        overload, sizes=tuple(replace(size, example=eval(size.source, scope)) for size in overload.sizes)
    )
