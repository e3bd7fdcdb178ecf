"""The Python side of a draft: checks on its arguments, views, allocations and results."""

import json
import re
from string import Template

from kernelopt.draft.constructor import Inherited
from kernelopt.draft.fusion import Kernel
from kernelopt.draft.lower import Program
from kernelopt.draft.text import Names, tidy
from kernelopt.draft.values import Given, Value, View
from kernelopt.errors import NoDraft
from kernelopt.records.graph import Dim, Graph, Scalar

_SIZE_NAMES = ("n_rows", "n_cols", *(f"n_outer{index}" for index in range(8)))


class Host:
    def __init__(self, graph: Graph, program: Program, inherited: Inherited) -> None:
        self._graph, self._program = graph, program
        self._names = Names({*inherited.names, *re.findall(r"\w+", inherited.signature), *_SIZE_NAMES})
        self._tensors: dict[Value, str] = {}
        self._views: dict[str, str] = {}
        self.lines: list[str] = []
        # The graph's symbols, and its fixed sizes too, are read from the tensors.
        self._sizes: dict[str, str] = {}
        self._reads: list[str] = []
        self._ties: list[tuple[Given, list[str]]] = []
        self._equal: dict[str, str] = {}
        self._literal_sizes = False
        self._arguments = sorted(program.inputs, key=lambda given: given.path.startswith("self."))
        for given in self._arguments:
            self._read_sizes(given)
        self.device = f"{self._arguments[0].path}.device"

    def size(self, dim: Dim | int) -> str:
        if isinstance(dim, int):
            return str(dim)

        def named(found: re.Match[str]) -> str:
            if found[0] in self._sizes:
                return self._sizes[found[0]]
            if not found[0].isdigit():
                raise NoDraft(f"the draft cannot compute the size {dim.symbol}")
            return found[0]

        self._literal_sizes |= any(
            part.isdigit() and part not in self._sizes and int(part) > 1 for part in dim.symbol.split(" * ")
        )
        python = dim.symbol.replace("Max(", "max(").replace("Min(", "min(")
        # In torch's expressions (`2*s0`) a number is a factor. In ours (`s0 * 4096`) it is a fixed size.
        return tidy(re.sub(r"\b(?!max|min)[A-Za-z]\w*|(?<![\w*/+-])(?<![/+-] )\d+\b(?!\*)", named, python))

    def number(self, scalar: Scalar) -> str:
        if scalar.value is None:
            raise NoDraft("the draft does not cover arithmetic on sizes in floating point")
        return f"float({scalar.path})"

    def tensors_for(self, kernel: Kernel) -> dict[Value, str]:
        self._equal |= {self.size(one): self.size(other) for one, other in kernel.ties}
        return {value: self.tensor(value) for value, _ in kernel.accesses}

    def tensor(self, value: Value) -> str:
        """The variable that holds `value`, made on first use."""
        if value not in self._tensors:
            self._tensors[value] = self._make(value)
        return self._tensors[value]

    def body(self) -> list[str]:
        updated = {value: path for path, value in self._program.updates.items()}
        updates = [f"{path}.copy_({self.tensor(value)})" for path, value in self._program.updates.items()]
        outputs = [
            updated.get(value) or (value.path if isinstance(value, Given) else self.tensor(value))
            for value in self._program.outputs
        ]
        returned = Template(re.sub(r"\$(\d+)", r"${_\1}", self._graph.returns))
        result = tidy(returned.substitute({f"_{index}": name for index, name in enumerate(outputs)}))
        result = result[1:-1] if result.startswith("(") and len(outputs) > 1 else result
        return [*self._reads, *self._checks(), *self.lines, *updates, f"return {result}"]

    def _make(self, value: Value) -> str:
        if isinstance(value, Given):
            plain = value.path.isidentifier() and value.path not in self._program.updates
            name = value.path if plain else self._names.fresh(value.name)
            code = f"{value.path}.contiguous()"
        elif isinstance(value, View):
            code = self.tensor(value.base) + value.method.format(*map(self.size, value.sizes))
            if code in self._views:
                return self._views[code]
            own = value.name != value.base.name
            name = self._views[code] = self._names.fresh(value.name if own else f"{value.name}_view")
        else:
            unnamed = value in self._program.outputs and not value.labelled
            name = self._names.fresh("out" if unnamed else f"{value.name}_out")
            like = next((given for given in self._arguments if given.dtype == value.dtype), None)
            shape = _tuple([self.size(dim) for dim in value.shape])
            extra = "" if like else f", dtype=torch.{value.dtype}"
            code = f"{(like or self._arguments[0]).path}.new_empty({shape}{extra})"
        self.lines.append(f"{name} = {code}")
        return name

    def _read_sizes(self, given: Given) -> None:
        names, tied = [], False
        for dim in given.shape:
            if dim.size != 1 and dim.symbol.isalnum() and dim.symbol not in self._sizes:
                self._sizes[dim.symbol] = self._names.fresh(f"size{len(self._sizes)}")
                names.append(self._sizes[dim.symbol])
            else:
                names.append("_")
                tied = True
        if set(names) - {"_"}:
            self._reads.append(
                f"{', '.join(names) if len(names) > 1 else _tuple(names)} = {given.path}.shape"
            )
        if tied or not names:
            self._ties.append((given, names))

    def _checks(self) -> list[str]:
        """The kernels trust these, so a call that breaks one must not reach them."""
        wanted = {
            f"{given.path}.shape": _tuple([self.size(dim) for dim in given.shape]) for given, _ in self._ties
        }
        wanted |= {one: other for one, other in self._equal.items() if one != other}
        if self._literal_sizes:
            wanted |= {name: symbol for symbol, name in self._sizes.items() if symbol.isdigit()}
        wanted |= {scalar.path: _literal(scalar.value) for scalar in self._graph.pinned}
        lines = []
        for what, value in wanted.items():
            test = "is not" if value == "None" else "!="
            shown = f"{{{value}}}" if "size" in value and what.endswith(".shape") else value
            message = f"this kernel needs {what} to be {shown}"
            lines += [
                f"if {what} {test} {value}:",
                f"    raise ValueError({'f' * (shown != value)}{_quoted(message)})",
            ]
        return lines


def _tuple(items: list[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def _literal(value: object) -> str:
    return (
        f"float('{value}')"
        if isinstance(value, float) and value in (float("inf"), -float("inf"))
        else repr(value)
    )


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
