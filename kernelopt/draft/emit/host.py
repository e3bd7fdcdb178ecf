"""The Python side of a draft: checks on its arguments, sizes, allocations, library calls and results."""

import json
import re

from kernelopt.draft.emit.constructor import Inherited
from kernelopt.draft.emit.dialect import literal
from kernelopt.draft.emit.helpers import block_constants
from kernelopt.draft.ir.dtypes import WIDE
from kernelopt.draft.ir.graph import TensorGraph
from kernelopt.draft.ir.poly import Formula, Poly, SizeVar, Variable, poly
from kernelopt.draft.ir.tensor import (
    Constant,
    Count,
    Extern,
    Placeholder,
    Reshape,
    Scatter,
    SizePower,
    Strided,
    TemplateCall,
    Value,
    counts_in,
    storage_of,
)
from kernelopt.draft.text import Names, as_tuple, indent, tidy
from kernelopt.errors import NoDraft
from kernelopt.records.graph import Scalar


class HostWriter:
    """Writes one branch of `forward`."""

    def __init__(self, graph: TensorGraph, inherited: Inherited, needs: set[str]) -> None:
        """Adds to `needs` what the file has to import or define."""
        self._graph, self.needs = graph, needs
        self._names = Names(inherited.names | inherited.parameters)
        self.grid = self._names.fresh("grid") if "grid" in inherited.parameters else "grid"
        self._tensors: dict[Value, str] = {}
        self._variables: dict[Variable, str] = {
            size: size.name for size in graph.settings if size.name == size.source
        }
        self._derived: list[str] = []
        self.equalities = graph.assumptions.equalities()
        self.lines: list[str] = []
        self.device = f"{graph.inputs[0].path}.device"

    def size(self, size: Poly) -> str:
        return tidy(size.code(self._variable))

    def constant(self, constant: Constant) -> str:
        if isinstance(constant, SizePower):
            return tidy(f"({self.size(constant.size)}) ** {constant.exponent}")
        if isinstance(constant, Scalar):
            return f"float({self.quoted(constant.path)})"
        return self.size(constant) if isinstance(constant, Poly) else literal(constant)

    def quoted(self, python: str) -> str:
        """Arithmetic on sizes as the graph has it, which may call on `math`."""
        if re.search(r"\bmath\.", python):
            self.needs.add("math")
        return python

    def tensor(self, value: Value) -> str:
        """The variable that holds `value`, made on first use."""
        if isinstance(value, Strided):
            return str(value.code[0])
        if isinstance(value, Reshape):
            return f"{self.tensor(value.operand)}.view({self._shape(value)})"
        if value not in self._tensors:
            self._tensors[value], code = self._make(value)
            self.lines.append(f"{self._tensors[value]} = {code}")
        return self._tensors[value]

    def let(self, wish: str, code: str) -> str:
        self.lines.append(f"{(name := self._names.fresh(wish))} = {code}")
        return name

    def expect(self, what: str, actual: str, wanted: str) -> str:
        return self.call("expect", json.dumps(what, ensure_ascii=False), actual, wanted)

    def call(self, helper: str, *arguments: str) -> str:
        self.needs.add(helper)
        return f"{helper}({', '.join(arguments)})"

    def body(self, returns: str) -> list[str]:
        """`returns` is the structure of the results, with `$0`, `$1` and so on."""
        graph = self._graph
        updated = {value: path for path, value in graph.updates.items()}
        updates = [line for path, value in graph.updates.items() for line in self._update(path, value)]
        outputs = [
            updated.get(value) or (value.path if isinstance(value, Placeholder) else self.tensor(value))
            for value in graph.outputs
        ]
        result = tidy(re.sub(r"\$(\d+)", lambda number: outputs[int(number[1])], returns))
        if returns.startswith("(") and len(outputs) > 1:
            result = result[1:-1]
        if any(counts_in(one, other) for one, other in self.equalities.items() if one != other):
            raise NoDraft("the draft would have to assume how many elements a mask picks")
        equal = {self.size(one): self.size(other) for one, other in self.equalities.items() if one != other}
        strides = [
            line for value in graph.values() if isinstance(value, Strided) for line in self._strides(value)
        ]
        reads, shapes = self._reads()
        wanted = shapes | equal | {scalar.path: literal(scalar.value) for scalar in graph.pinned}
        checks = [self.expect(actual, actual, value) for actual, value in wanted.items()]
        return [*reads, *strides, *self._derived, *checks, *self.lines, *updates, f"return {result}"]

    def _strides(self, memory: Strided) -> list[str]:
        """Copies the argument if it lies in another way than its example, and reads its strides."""
        path, order = self.tensor(memory), memory.order[::-1]
        # contiguous() would leave any stride to a dimension of size 1.
        copy = ".clone(memory_format=torch.contiguous_format)"
        if order != tuple(sorted(order)):
            copy = f".permute{order}{copy}.permute{tuple(map(order.index, range(len(order))))}"
        tests, span = [], "1"
        for dim in order[::-1]:
            if dim not in memory.free:
                tests.append(f"{path}.stride({dim}) != {span}")
            span = f"{path}.stride({dim}) * {path}.shape[{dim}]"
        lines = [f"if {' or '.join(tests)}:", *indent([f"{path} = {path}{copy}"])] if tests else []
        return [*lines, *(f"{self._variable(stride)} = {stride.source}" for stride in memory.free.values())]

    def _update(self, path: str, value: Value) -> list[str]:
        held, copy = storage_of(value), f"{path}.copy_({self.tensor(value)})"
        while isinstance(held, Scatter) and held.in_place:
            held = storage_of(held.base)
        held = self._graph.reused.get(held, held)
        if isinstance(held, Placeholder) and held.path == path:
            # The kernels have written to the tensor itself, unless it had to be copied.
            return [f"if not {path}.is_contiguous():", *indent([copy])]
        return [copy]

    def _variable(self, variable: Variable) -> str:
        if variable not in self._variables:
            code = self.quoted(tidy(variable.code(self.size))) if isinstance(variable, Formula) else ""
            if isinstance(variable, Count):
                code = f"{self.tensor(variable.call)}.shape[{variable.axis}]"
            if code and not variable.name:
                return f"({code})"
            self._variables[variable] = self._names.fresh(variable.name)
            if code:
                lines = self.lines if counts_in(poly(variable)) else self._derived
                lines.append(f"{self._variables[variable]} = {code}")
        return self._variables[variable]

    def _shape(self, value: Value) -> str:
        return as_tuple(list(map(self.size, value.shape)))

    def _make(self, value: Value) -> tuple[str, str]:
        """Its name, and the code that gives it."""
        graph = self._graph
        if isinstance(value, Placeholder):
            plain = value.path.isidentifier() and value.path not in graph.updates
            return value.path if plain else self._names.fresh(value.name), f"{value.path}.contiguous()"
        if isinstance(value, Extern):
            code = "".join(map(self._piece, value.code))
            if isinstance(value, TemplateCall):
                self.needs |= {value.template, value.unit}
                cores = f"{value.unit}_cores({self.device})"
                programs = f"{value.programs_per_core} * {cores}" if value.programs_per_core > 1 else cores
                code = f"{value.template}({code}, {programs}, {', '.join(block_constants(value))})"
            return self._names.fresh(value.name), code
        if isinstance(value, Scatter):
            base = self.tensor(value.base)
            return self._names.fresh(f"{value.name}_out"), base if value.in_place else f"{base}.clone()"
        if value in graph.reused:
            return self._names.fresh(
                f"{value.name}_out"
            ), f"{self.tensor(graph.reused[value])}.view({self._shape(value)})"
        unnamed = value in map(storage_of, graph.outputs) and not value.label
        name = self._names.fresh("out" if unnamed else f"{value.name}_out")
        like = next((tensor for tensor in graph.inputs if tensor.dtype == value.dtype), None)
        dtype = "" if like else f", dtype=torch.{'float32' if value.dtype == WIDE else value.dtype}"
        return name, f"{(like or graph.inputs[0]).path}.new_empty({self._shape(value)}{dtype})"

    def _piece(self, piece: str | Value | Constant) -> str:
        if isinstance(piece, str):
            return piece
        return self.tensor(piece) if isinstance(piece, Value) else self.constant(piece)

    def _reads(self) -> tuple[list[str], dict[str, str]]:
        """The lines that read the sizes, and the shapes that those lines alone do not settle."""
        if any("vector_cores(" in size.source for size in self._graph.settings):
            self.needs.add("vector")
        settings = [size for size in self._graph.settings if size.name != size.source]
        lines = [f"{self._variable(size)} = {size.source}" for size in settings]
        read: set[Variable] = set()
        shapes = {}
        for tensor in self._graph.inputs:
            names = []
            for size in tensor.shape:
                if isinstance(size.sole, SizeVar) and size.sole not in read:
                    read.add(size.sole)
                    names.append(self._variable(size.sole))
                else:
                    names.append("_")
            if set(names) - {"_"}:
                targets = ", ".join(names) if len(names) > 1 else as_tuple(names)
                lines.append(f"{targets} = {tensor.path}.shape")
            if "_" in names or not names:
                shapes[f"{tensor.path}.shape"] = self._shape(tensor)
        return lines, shapes
