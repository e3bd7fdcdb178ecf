"""A forward and its backward, over plain names. Any part of that can be taken out as a graph of its own."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from math import prod
from typing import Any, cast

from kernelopt.draft.lower.coverage import refs_in
from kernelopt.draft.lower.graph import to_round
from kernelopt.draft.lower.sizes import LEAST_VARIABLE, tensor_name
from kernelopt.draft.text import Names, as_tuple
from kernelopt.errors import NoDraft
from kernelopt.records.expr import Apply, Expr, Name, free_names, to_python
from kernelopt.records.graph import Dim, Graph, Input, Node, Ref, Root, Scalar, TensorType

_RESULTS = {
    "sum_exp": ("peak", "total"),
    "var_mean": ("variance", "mean"),
    "attention": ("attended", "log_total"),
}


@dataclass(frozen=True)
class Part:
    graph: Graph
    tensors: tuple[str, ...]
    numbers: tuple[str, ...]
    """With the tensors, its parameters."""
    results: tuple[str, ...]

    @property
    def parameters(self) -> list[str]:
        return [*self.tensors, *self.numbers]


class Joint:
    def __init__(self, graph: Graph, taken: Collection[str]) -> None:
        """`taken` are the names at the top of the file."""
        assert graph.derivative
        self.exported, self.fresh = graph, Names(set(taken) | {"ctx"}).fresh
        self.given: dict[str, str] = {}
        """For each tensor or number that it is given, the code that gives it in the module's forward."""
        self.sizes: dict[Expr, tuple[str, Dim]] = {}
        self.inputs = {Ref(each.name, 0): self._input(each) for each in graph.inputs}
        self.types = {ref: each.type for ref, each in self.inputs.items()}
        self.types |= {
            Ref(node.name, at): kind for node in graph.nodes for at, kind in enumerate(node.results) if kind
        }
        self._names = {ref: each.path for ref, each in self.inputs.items()}
        self._scalars: dict[str, Scalar] = {}
        self.cotangents = graph.derivative.cotangents
        local = {code: name for name, code in self.given.items()}
        self.gradients = {local[path]: ref for path, ref in graph.derivative.gradients.items()}
        self.updates = {local[path]: ref for path, ref in graph.updates.items()}
        self.nodes: dict[str, Node] = {}
        for node in graph.nodes:
            self._add(node)
        self.forward = {node.name for node in self.needed([*graph.outputs, *self.updates.values()], ())}
        self.nodes = {name: self._with_sizes(node) for name, node in self.nodes.items()}
        self.rounded = to_round(graph, ())
        for ref, cotangent in zip(graph.outputs, self.cotangents, strict=True):
            name = self.name(ref, "result")
            if cotangent:
                self.name(cotangent, f"grad_{name}")
        for name, ref in self.gradients.items():
            self.name(ref, f"grad_{name}")

    def name(self, ref: Ref, wish: str = "") -> str:
        if ref not in self._names:
            op = "" if wish else self.nodes[ref.node].op.strip("_")
            own = _RESULTS[op][ref.index] if op in _RESULTS else f"saved_{op}"
            self._names[ref] = self.fresh(wish or own)
        return self._names[ref]

    def operands(self, node: Node) -> list[Ref]:
        return list(refs_in(list(node.args.values())))

    def needed(self, results: Iterable[Ref], given: Collection[Ref]) -> list[Node]:
        """In order."""
        wanted = {ref.node for ref in results if ref not in given}
        for node in reversed(self.nodes.values()):
            if node.name in wanted:
                wanted |= {ref.node for ref in self.operands(node) if ref not in given}
        return [node for node in self.nodes.values() if node.name in wanted]

    def part(self, results: list[Ref], given: Collection[Ref], updates: dict[str, Ref] | None = None) -> Part:
        """It computes whatever is not `given`, from that and from the inputs."""
        every = [*results, *(updates or {}).values()]
        nodes = self.needed(every, given)
        used = [*(ref for node in nodes for ref in self.operands(node)), *every]
        used += [ref for ref, each in self.inputs.items() if each.path in (updates or {})]
        read = [ref for ref in self.types if ref in used and (ref in given or ref in self.inputs)]
        # The device comes from a tensor.
        read = read or list(self.inputs)[:1]
        renamed = {ref: Ref(f"given_{at}", 0) for at, ref in enumerate(read)}
        inputs = [
            replace(
                self.inputs.get(ref) or Input("", self.name(ref), self.types[ref], "argument", False),
                name=new.node,
            )
            for ref, new in renamed.items()
        ]
        labels = {
            ref.node: self.name(ref)
            for ref in results
            if ref not in read and len(self.nodes[ref.node].results) == 1
        }
        nodes = [
            replace(
                node.with_arguments(lambda each: renamed.get(each, each) if isinstance(each, Ref) else each),
                label=labels.get(node.name, ""),
            )
            for node in nodes
        ]
        graph = Graph(
            tuple(inputs),
            tuple(nodes),
            tuple(renamed.get(ref, ref) for ref in results),
            as_tuple([f"${at}" for at in range(len(results))]),
            {name: renamed.get(ref, ref) for name, ref in (updates or {}).items()},
            pinned=(),
            timed=self.exported.timed,
            sizes=self._sizes_lacking(nodes, inputs),
            rounded=tuple(node.name for node in nodes if node.name in self.rounded),
        )
        scalars = dict.fromkeys(
            each.path for node in nodes for each in _atoms(node) if isinstance(each, Scalar)
        )
        tensors = tuple(each.path for each in inputs)
        return Part(graph, tensors, (*graph.sizes, *scalars), tuple(map(self.name, results)))

    def _input(self, tensor: Input) -> Input:
        name = self.fresh(tensor_name(tensor.path))
        self.given[name] = tensor.path
        for axis, dim in enumerate(tensor.type.dims):
            code = f"{tensor.path}.shape[{axis}]"
            match dim.expr:
                case Apply("*", (int(factor), Name() as symbol)):
                    self._size(
                        Dim(dim.size // factor, to_python(symbol, {})),
                        f"{name}_size{axis}",
                        f"{code} // {factor}",
                    )
                case Name() | int() if not dim.static or dim.size >= LEAST_VARIABLE:
                    self._size(dim, f"{name}_size{axis}", code)
        return replace(tensor, path=name)

    def _size(self, dim: Dim, wish: str, code: str) -> None:
        if dim.expr not in self.sizes:
            self.sizes[dim.expr] = (name := self.fresh(wish)), dim
            self.given[name] = code

    def _code_of(self, dim: Dim) -> str:
        if dim.expr in self.sizes:
            return self.given[self.sizes[dim.expr][0]]
        if any(Name(name) not in self.sizes for name in free_names(dim.expr)):
            raise NoDraft(f"the draft cannot compute the size {dim.symbol}")
        return to_python(
            dim.expr, {name: f"({self.given[self.sizes[Name(name)][0]]})" for name in free_names(dim.expr)}
        )

    def _add(self, node: Node) -> None:
        ref = Ref(node.name, 0)
        if node.op == "keep_mask":
            # Drawn before the kernels, so that they stay plain functions of their arguments.
            shape = as_tuple(list(map(self._code_of, self.types[ref].dims)))
            blank = f"torch.empty({shape}, dtype=torch.bool, device={self.exported.inputs[0].path}.device)"
            self.given[self._names.setdefault(ref, self.fresh("kept"))] = (
                f"{blank}.bernoulli_({node.args['keep']})"
            )
            self.inputs[ref] = Input(node.name, self._names[ref], self.types[ref], "argument", False)
        else:
            self.nodes[node.name] = node.with_arguments(self._as_given)

    def _as_given(self, atom: Any) -> Any:
        if isinstance(atom, Root):
            dim = self.types[atom.of].dims[atom.axis]
            atom = Scalar(f"({self._code_of(dim)}) ** {atom.exponent}", dim.size**atom.exponent)
        if not isinstance(atom, Scalar):
            return atom
        if atom.path not in self._scalars:
            plain = atom.path.replace(".", "").isidentifier()
            self._scalars[atom.path] = Scalar(
                self.fresh(tensor_name(atom.path) if plain else "factor"), atom.value
            )
            self.given[self._scalars[atom.path].path] = atom.path
        return self._scalars[atom.path]

    def _with_sizes(self, node: Node) -> Node:
        """The derivative of a mean has its count as a number, which would not follow a constructor's size."""
        count = node.args.get("other")
        if node.op not in ("mul", "div") or node.name in self.forward or type(count) not in (int, Dim):
            return node
        if any(self.nodes[name].args.get("other") == count for name in self.forward):
            # The user wrote it.
            return node
        count = count if isinstance(count, Dim) else Dim.fixed(cast(int, count))
        if count.expr in self.sizes:
            return replace(node, args=node.args | {"other": count})
        for kind in (node.results[0], *self.types.values()):
            if factors := kind and self._factors(count, kind.dims):
                product = Scalar(" * ".join(f"({self._code_of(dim)})" for dim in factors), count.size)
                return replace(node, args=node.args | {"other": self._as_given(product)})
        return node

    def _factors(self, count: Dim, dims: tuple[Dim, ...]) -> tuple[Dim, ...]:
        """Some of `dims` that have it as their product, with a constructor's size among them."""
        for some in (each for length in range(2, len(dims) + 1) for each in combinations(dims, length)):
            names = {name for dim in some for name in free_names(dim.expr)}
            agrees = prod(dim.size for dim in some) == count.size and names == set(free_names(count.expr))
            if agrees and any(dim.static and dim.expr in self.sizes for dim in some):
                return some
        return ()

    def _sizes_lacking(self, nodes: list[Node], inputs: list[Input]) -> dict[str, Dim]:
        kinds: list[TensorType] = [each.type for each in inputs]
        shown = {dim.expr for kind in kinds for dim in kind.dims}
        dims = [
            dim
            for kind in (*kinds, *(kind for node in nodes for kind in node.results if kind))
            for dim in kind.dims
        ]
        dims += [atom for node in nodes for atom in _atoms(node) if isinstance(atom, Dim)]
        used = [expr for dim in dims for expr in (dim.expr, *map(Name, free_names(dim.expr)))]
        return dict(sized for expr, sized in self.sizes.items() if expr in used and expr not in shown)


def _atoms(node: Node) -> Iterator[Any]:
    for given in node.args.values():
        yield from given if isinstance(given, list) else [given]
