"""The Python side of a draft: checks on its arguments, sizes, allocations, library calls and results."""

import json
import math
import re
from string import Template

from kernelopt.draft.constructor import Inherited
from kernelopt.draft.lower import Program
from kernelopt.draft.poly import Formula, Poly, Size, Variable
from kernelopt.draft.text import Names, tidy
from kernelopt.draft.values import WIDE, Constant, Given, Hosted, Power, Reshape, Shape, Value, storage_of
from kernelopt.records.graph import Scalar

EXPECT = '''\
def expect(what, actual, wanted):
    """The kernels trust these, so a call that breaks one must not reach them."""
    if actual != wanted:
        raise ValueError(f"this kernel needs {what} to be {wanted}, not {actual}")'''


class Host:
    def __init__(self, returns: str, program: Program, inherited: Inherited) -> None:
        self._returns, self._program, self._sizes = returns, program, program.context.sizes
        self._names = Names({*inherited.names, *re.findall(r"\w+", inherited.signature)})
        self._tensors: dict[Value, str] = {}
        self._variables: dict[Variable, str] = {}
        self._derived: list[str] = []
        self._equal = dict(self._sizes.required)
        self.lines: list[str] = []
        self.device = f"{program.inputs[0].path}.device"

    def size(self, size: Poly) -> str:
        return tidy(size.code(self._variable))

    def constant(self, constant: Constant) -> str:
        if isinstance(constant, Power):
            return tidy(f"({self.size(constant.size)}) ** {constant.exponent}")
        if isinstance(constant, Scalar):
            return f"float({constant.path})"
        return self.size(constant) if isinstance(constant, Poly) else _literal(constant)

    def require(self, equal: dict[Poly, Poly]) -> None:
        self._equal |= equal

    def tensor(self, value: Value) -> str:
        """The variable that holds `value`, made on first use."""
        if isinstance(value, Reshape):
            return f"{self.tensor(value.operand)}.view({self._shape(value.shape)})"
        if value not in self._tensors:
            self._tensors[value] = self._make(value)
        return self._tensors[value]

    def body(self) -> list[str]:
        program = self._program
        updated = {value: path for path, value in program.updates.items()}
        updates = [f"{path}.copy_({self.tensor(value)})" for path, value in program.updates.items()]
        outputs = [
            updated.get(value) or (value.path if isinstance(value, Given) else self.tensor(value))
            for value in program.outputs
        ]
        returned = Template(re.sub(r"\$(\d+)", r"${_\1}", self._returns))
        result = tidy(returned.substitute({f"_{index}": name for index, name in enumerate(outputs)}))
        result = result[1:-1] if result.startswith("(") and len(outputs) > 1 else result
        equal = {self.size(one): self.size(other) for one, other in self._equal.items() if one != other}
        reads, shapes = self._reads()
        wanted = shapes | equal | {scalar.path: _literal(scalar.value) for scalar in self._sizes.pinned}
        checks = [
            f"expect({json.dumps(what, ensure_ascii=False)}, {what}, {value})"
            for what, value in wanted.items()
        ]
        return [*reads, *self._derived, *checks, *self.lines, *updates, f"return {result}"]

    def _variable(self, variable: Variable) -> str:
        if variable not in self._variables:
            if isinstance(variable, Formula):
                code = tidy(
                    variable.template.format(*(f"({self.size(each)})" for each in variable.arguments))
                )
                if not variable.name:
                    return f"({code})"
                self._variables[variable] = self._names.fresh(variable.name)
                self._derived.append(f"{self._variables[variable]} = {code}")
            else:
                self._variables[variable] = self._names.fresh(variable.name)
        return self._variables[variable]

    def _shape(self, shape: Shape) -> str:
        return _tuple(list(map(self.size, shape)))

    def _make(self, value: Value) -> str:
        program = self._program
        if isinstance(value, Given):
            plain = value.path.isidentifier() and value.path not in program.updates
            name, code = value.path if plain else self._names.fresh(value.name), f"{value.path}.contiguous()"
        elif isinstance(value, Hosted):
            code = "".join(
                each
                if isinstance(each, str)
                else self.tensor(each)
                if isinstance(each, Value)
                else self.constant(each)
                for each in value.python
            )
            name = self._names.fresh(value.name)
        else:
            unnamed = value in map(storage_of, program.outputs) and not value.labelled
            name = self._names.fresh("out" if unnamed else f"{value.name}_out")
            like = next((given for given in program.inputs if given.dtype == value.dtype), None)
            extra = "" if like else f", dtype=torch.{'float32' if value.dtype == WIDE else value.dtype}"
            code = f"{(like or program.inputs[0]).path}.new_empty({self._shape(value.shape)}{extra})"
        self.lines.append(f"{name} = {code}")
        return name

    def _reads(self) -> tuple[list[str], dict[str, str]]:
        """The lines that read the sizes, and the shapes that those lines alone do not settle."""
        lines = [f"{self._variable(size)} = {python}" for size, python in self._sizes.settings.items()]
        read: set[Variable] = set()
        shapes = {}
        for given in self._program.inputs:
            names = []
            for size in given.shape:
                new = size.sole if isinstance(size.sole, Size) and size.sole not in read else None
                names.append(self._variable(new) if new else "_")
                read |= {new} if new else set()
            if set(names) - {"_"}:
                lines.append(f"{', '.join(names) if len(names) > 1 else _tuple(names)} = {given.path}.shape")
            if "_" in names or not names:
                shapes[f"{given.path}.shape"] = self._shape(given.shape)
        return lines, shapes


def _tuple(items: list[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def _literal(value: object) -> str:
    return f'float("{value}")' if isinstance(value, float) and not math.isfinite(value) else repr(value)
