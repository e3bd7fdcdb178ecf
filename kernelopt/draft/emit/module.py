"""Writes a candidate: tunable constants, kernels, the function that launches them, and `ModelNew`."""

import builtins
import re
from dataclasses import dataclass

from kernelopt.draft.config import KernelConfig, Tunable
from kernelopt.draft.emit.constructor import Inherited
from kernelopt.draft.emit.dialect import LIBDEVICE, Dialect
from kernelopt.draft.emit.function import parameter_names, without_self
from kernelopt.draft.emit.helpers import CORE_COUNT, HELPERS, ON_HOST, TEMPLATES, block_constants
from kernelopt.draft.emit.host import HostWriter
from kernelopt.draft.emit.kernel import KernelWriter
from kernelopt.draft.emit.launch import write_launch
from kernelopt.draft.ir.graph import TensorGraph
from kernelopt.draft.ir.kernel import FusedKernel
from kernelopt.draft.ir.tensor import TemplateCall
from kernelopt.draft.text import Names, indent, wrapped
from kernelopt.records.graph import Graph

_LONGEST_STEM = 32


@dataclass(frozen=True)
class Branch:
    """Of `forward`: the kernels for the calls that one graph serves."""

    exported: Graph
    graph: TensorGraph
    kernels: dict[FusedKernel, KernelConfig]

    @property
    def templates(self) -> list[TemplateCall]:
        return [value for value in self.graph.values() if isinstance(value, TemplateCall)]


def write_module(name: str, branches: list[Branch], inherited: Inherited, dialect: Dialect) -> str:
    numbered = sum(len(branch.kernels) for branch in branches if branch.exported.timed) > 1
    writer, body = _ModuleWriter(name, inherited, dialect, numbered), []
    for branch in branches:
        body += writer.branch(branch, last=branch is branches[-1])
    body, aliases = _unhidden(body, inherited.parameters)
    weights = {each.path for branch in branches for each in branch.exported.inputs if each.role == "state"}
    body, state = without_self(body, weights, inherited.names | inherited.parameters)
    taken = {*inherited.names, *inherited.parameters, *state.values(), *re.findall(r"\w+", "\n".join(body))}
    name, given = Names({*taken, *dir(builtins)}).fresh(writer.stem), parameter_names(inherited.signature)
    function = [*wrapped(f"def {name}(", [*given, *state.values()], "):"), *indent(body)]
    call = wrapped(f"return {name}(", [*given, *state], ")", depth=2)
    model = inherited.header + indent([f"def forward({inherited.signature}):", *indent(call)])
    top = "\n\n".join(["\n".join(writer.imports()), "\n".join(writer.constants())])
    parts = [
        top,
        *inherited.definitions,
        *writer.functions(),
        *aliases,
        "\n".join(function),
        "\n".join(model),
    ]
    return "\n\n\n".join(parts) + "\n"


def _unhidden(body: list[str], parameters: set[str]) -> tuple[list[str], list[str]]:
    """A parameter such as `min` or `top_k` hides the function of its name, which then gets a second name."""
    text, aliases = "\n".join(body), []
    names = Names({*parameters, *re.findall(r"\w+", text)})
    for name in sorted(parameters):
        alias = names.fresh(f"{name}_function")
        text, calls = re.subn(rf"(?<![\w.]){name}\(", f"{alias}(", text)
        if calls:
            aliases.append(f"{alias} = {name}")
    return text.split("\n"), aliases


class _ModuleWriter:
    """Collects the kernels and what they need. Branches that need the same kernel share it."""

    def __init__(self, name: str, inherited: Inherited, dialect: Dialect, numbered: bool) -> None:
        self._inherited, self._dialect, self._numbered = inherited, dialect, numbered
        stem = re.sub(r"^[\d_]+", "", re.sub(r"[^a-z0-9]+", "_", name.lower()))[:_LONGEST_STEM].strip("_")
        self.stem, self._names = stem or "fused", Names(inherited.names | inherited.parameters)
        self._needs: set[str] = set()
        self._tunables: dict[str, Tunable] = {}
        self._sources: list[str] = []
        self._defined: dict[object, tuple[str, dict[str, str]]] = {}

    def branch(self, branch: Branch, last: bool) -> list[str]:
        host = HostWriter(branch.graph, self._inherited, self._needs)
        for kernel, config in branch.kernels.items():
            host.equalities |= kernel.ties
            tensors = {term.value: host.tensor(term.value) for term in kernel.accesses}
            writer = KernelWriter(kernel, config, self._dialect, tensors)
            writer.write_body()
            host.lines += write_launch(writer, *self._define(writer, branch.exported.timed), host)
        for name, size in (item for call in branch.templates for item in block_constants(call).items()):
            self._tunables.setdefault(name, Tunable(size, (size // 2, size, size * 2) if size > 32 else ()))
        body = host.body(branch.exported.returns)
        return body if last else [f"if {host.quoted(branch.exported.when)}:", *indent(body)]

    def imports(self) -> list[str]:
        lines = {*self._inherited.imports, "import torch", "import triton", "import triton.language as tl"}
        optional = {LIBDEVICE: f"from {self._dialect.libdevice} import libdevice", "math": "import math"}
        optional |= dict.fromkeys(self._dialect.core_counts, "import functools")
        lines |= {line for need, line in optional.items() if need in self._needs}
        return sorted(lines, key=lambda line: ("__future__" not in line, line.startswith("from"), line))

    def constants(self) -> list[str]:
        tunables = self._tunables.items()
        space = [
            f'"{name}": {list(tunable.options)}' for name, tunable in tunables if len(tunable.options) > 1
        ]
        defaults = [f"{name} = {tunable.default}" for name, tunable in tunables]
        return [*defaults, *wrapped("SEARCH_SPACE = {", space, "}")]

    def functions(self) -> list[str]:
        counts = self._dialect.core_counts
        on_host = {unit: CORE_COUNT.format(unit=unit, key=key) for unit, key in counts.items()}
        on_host |= ON_HOST
        return [
            *(
                code
                for name, code in {**HELPERS, **self._dialect.helpers, **TEMPLATES}.items()
                if name in self._needs
            ),
            *self._sources,
            *(code for name, code in on_host.items() if name in self._needs),
        ]

    def _define(self, writer: KernelWriter, timed: bool) -> tuple[str, dict[str, str]]:
        """The kernel's name, and that of each of its tunables."""
        tunables = writer.config.tunables
        key = writer.source(""), *tunables.items()
        if key not in self._defined:
            suffix = f"_{len(self._defined) + 1}" if self._numbered else ""
            constants = {name: self._names.fresh(name + suffix) for name in tunables}
            self._defined[key] = self._names.fresh(f"{self.stem}_kernel{suffix}"), constants
            for name, tunable in tunables.items():
                # No trial could tell one option from another in a kernel that no case launches.
                self._tunables[constants[name]] = tunable if timed else Tunable(tunable.default, ())
            self._sources.append(writer.source(self._defined[key][0]))
            self._needs |= writer.needs
        return self._defined[key]
