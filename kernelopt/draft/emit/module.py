"""Writes a candidate: tunable constants, kernels, the function that launches them, and `ModelNew`."""

import builtins
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from kernelopt.draft.config import KernelConfig, Launch, Tunable
from kernelopt.draft.emit.constructor import Inherited
from kernelopt.draft.emit.dialect import LIBDEVICE, Dialect, literal
from kernelopt.draft.emit.function import parameter_names, without_self
from kernelopt.draft.emit.helpers import CORE_COUNT, HELPERS, ON_HOST, TEMPLATES, block_constants
from kernelopt.draft.emit.host import HostWriter
from kernelopt.draft.emit.kernel import KernelWriter
from kernelopt.draft.emit.launch import (
    LAUNCH_OPTIONS,
    arguments_for,
    offset_checks,
    programs_of,
    write_launch,
)
from kernelopt.draft.emit.parts import Part, write_parts
from kernelopt.draft.ir.graph import TensorGraph
from kernelopt.draft.ir.kernel import FusedKernel
from kernelopt.draft.ir.order import postorder
from kernelopt.draft.ir.tensor import TemplateCall
from kernelopt.draft.text import Names, indent, wrapped
from kernelopt.records.graph import Graph, Outline

_LONGEST_STEM = 32
_CUSTOM_OPS = (
    "# For torch.compile. Each takes tensors, then integers, then floats, and gives a tuple of new tensors."
)


@dataclass(frozen=True)
class Branch:
    """Of `forward`: the kernels for the calls that one graph serves."""

    exported: Graph
    graph: TensorGraph
    launches: list[Launch]

    @property
    def kernels(self) -> dict[FusedKernel, KernelConfig]:
        return {kernel: config for launch in self.launches for kernel, config in launch.items()}

    @property
    def templates(self) -> list[TemplateCall]:
        return [value for value in self.graph.values() if isinstance(value, TemplateCall)]


def write_module(name: str, branches: list[Branch], inherited: Inherited, dialect: Dialect) -> str:
    numbered = sum(len(branch.kernels) for branch in branches if branch.exported.timed) > 1
    writer = _ModuleWriter(name, inherited, dialect, numbered)
    function, arguments = writer.function(
        writer.stem, parameter_names(inherited.signature), branches, inherited
    )
    return writer.file(wrapped(f"return {function}(", arguments, ")", depth=2))


def write_outlined(
    name: str, outline: Outline, blocks: list[list[Branch]], inherited: Inherited, dialect: Dialect
) -> str:
    """`forward` keeps its loops and tests, and calls a function for each block."""
    writer, body = _ModuleWriter(name, inherited, dialect, numbered=True), outline.body
    for number, (block, branches) in enumerate(zip(outline.blocks, blocks, strict=True)):
        scope, wish = (
            replace(inherited, parameters=set(block.parameters)),
            f"{writer.stem}_block_{number + 1}",
        )
        function, arguments = writer.function(wish, list(block.parameters), branches, scope, block.graph.when)
        body = body.replace(Outline.mark(number), f"{function}({', '.join(arguments)})")
    return writer.file(body.split("\n"))


class Differentiable(Protocol):
    """A `torch.autograd.Function`, but for its functions that launch kernels."""

    exported: Graph

    @property
    def definitions(self) -> list[str]: ...
    @property
    def custom_ops(self) -> list[str]: ...
    def call(self) -> list[str]: ...


def write_training(
    name: str,
    functions: Sequence[Differentiable],
    parts: dict[str, tuple[list[str], list[Branch]]],
    inherited: Inherited,
    dialect: Dialect,
) -> str:
    """`parts` has the parameters and the branches of each function that launches kernels."""
    writer = _ModuleWriter(name, inherited, dialect, numbered=True)
    for wish, (parameters, branches) in parts.items():
        writer.function(wish, parameters, branches, replace(inherited, parameters=set(parameters)))
    body: list[str] = []
    for function in functions:
        graph, lines = function.exported, function.call()
        writer.launchers += function.definitions
        for scalar in graph.pinned:
            writer.needs.add("expect")
            lines.insert(0, f"expect({json.dumps(scalar.path)}, {scalar.path}, {literal(scalar.value)})")
        body += lines if function is functions[-1] else [f"if {graph.when}:", *indent(lines)]
    if re.search(r"\bmath\.", "\n".join(body)):
        writer.needs.add("math")
    if ops := [json.dumps(op) for function in functions for op in function.custom_ops]:
        writer.launchers.append("\n".join([_CUSTOM_OPS, *wrapped("CUSTOM_OPS = [", ops, "]")]))
    weights = {
        each.path for function in functions for each in function.exported.inputs if each.role == "state"
    }
    call, arguments = writer.define(
        writer.stem, parameter_names(inherited.signature), body, weights, inherited
    )
    return writer.file(wrapped(f"return {call}(", arguments, ")", depth=2))


def stem_of(name: str) -> str:
    return (
        re.sub(r"^[\d_]+", "", re.sub(r"[^a-z0-9]+", "_", name.lower()))[:_LONGEST_STEM].strip("_") or "fused"
    )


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
        self.stem, self._names = stem_of(name), Names(inherited.names | inherited.parameters)
        self.needs: set[str] = set()
        self._tunables: dict[str, Tunable] = {}
        self._sources: list[str] = []
        self.launchers: list[str] = []
        self._count = 0
        self._defined: dict[object, tuple[str, dict[str, str]]] = {}

    def function(
        self, wish: str, given: list[str], branches: list[Branch], scope: Inherited, guard: str = ""
    ) -> tuple[str, list[str]]:
        """Adds one that launches the branches' kernels. Gives its name, and what `forward` passes to it."""
        body: list[str] = []
        for branch in branches:
            host = HostWriter(branch.graph, scope, self.needs)
            if guard and not body:
                body.append(host.expect(guard, host.quoted(guard), "True"))
            body += self._branch(branch, host, last=branch is branches[-1])
        weights = {
            each.path for branch in branches for each in branch.exported.inputs if each.role == "state"
        }
        return self.define(wish, given, body, weights, scope)

    def define(
        self, wish: str, given: list[str], body: list[str], weights: set[str], scope: Inherited
    ) -> tuple[str, list[str]]:
        body, aliases = _unhidden(body, scope.parameters)
        body, state = without_self(body, weights, scope.names | scope.parameters)
        taken = {*scope.names, *scope.parameters, *state.values(), *re.findall(r"\w+", "\n".join(body))}
        name = Names({*taken, *self._inherited.parameters, *dir(builtins)}).fresh(wish)
        lines = [*wrapped(f"def {name}(", [*given, *state.values()], "):"), *indent(body)]
        self.launchers += [*aliases, "\n".join(lines)]
        return name, [*given, *state]

    def file(self, forward: list[str]) -> str:
        inherited = self._inherited
        model = inherited.header + indent([f"def forward({inherited.signature}):", *indent(forward)])
        top = "\n\n".join(["\n".join(self._imports()), "\n".join(self._constants())])
        parts = [top, *inherited.definitions, *self._functions(), *self.launchers, "\n".join(model)]
        return "\n\n\n".join(parts) + "\n"

    def _branch(self, branch: Branch, host: HostWriter, last: bool) -> list[str]:
        for launch in branch.launches:
            self._launch(launch, host, branch.exported.timed)
        for name, size in (item for call in branch.templates for item in block_constants(call).items()):
            self._tunables.setdefault(name, Tunable(size, (size // 2, size, size * 2) if size > 32 else ()))
        body = host.body(branch.exported.returns)
        return body if last else [f"if {host.quoted(branch.exported.when)}:", *indent(body)]

    def _imports(self) -> list[str]:
        lines = {*self._inherited.imports, "import torch", "import triton", "import triton.language as tl"}
        optional = {LIBDEVICE: f"from {self._dialect.libdevice} import libdevice", "math": "import math"}
        optional["in_blocks"] = "from triton.tools.tensor_descriptor import TensorDescriptor"
        optional |= dict.fromkeys(self._dialect.core_counts, "import functools")
        lines |= {line for need, line in optional.items() if need in self.needs}
        return sorted(lines, key=lambda line: ("__future__" not in line, line.startswith("from"), line))

    def _constants(self) -> list[str]:
        tunables = self._tunables.items()
        space = [
            f'"{name}": {list(tunable.options)}' for name, tunable in tunables if len(tunable.options) > 1
        ]
        defaults = [f"{name} = {tunable.default}" for name, tunable in tunables]
        return [*defaults, *wrapped("SEARCH_SPACE = {", space, "}")]

    def _functions(self) -> list[str]:
        counts = self._dialect.core_counts
        on_host = {unit: CORE_COUNT.format(unit=unit, key=key) for unit, key in counts.items()}
        on_host |= ON_HOST
        helpers = {**HELPERS, **self._dialect.helpers}

        def called_by(source: str) -> list[str]:
            return [helpers[name] for name in re.findall(r"(?<![\w.])(\w+)\(", source) if name in helpers]

        needed = [code for name, code in helpers.items() if name in self.needs]
        used = postorder([*needed, *self._sources], called_by)
        templates = "".join(code for name, code in TEMPLATES.items() if name in self.needs)
        self.needs |= {name for name in ON_HOST if re.search(rf"(?<![\w.]){name}\(", templates)}
        return [
            *(code for code in helpers.values() if code in used),
            *(code for name, code in TEMPLATES.items() if name in self.needs),
            *self._sources,
            *(code for name, code in on_host.items() if name in self.needs),
        ]

    def _launch(self, launch: Launch, host: HostWriter, timed: bool) -> None:
        parts: list[Part] = []
        options: dict[str, str] = {}
        for kernel, config in launch.items():
            host.equalities |= kernel.ties
            tensors = {term.value: host.tensor(term.value) for term in kernel.accesses}
            writer = KernelWriter(kernel, config, self._dialect, tensors)
            writer.write_body(is_part=len(launch) > 1)
            tunables = {
                name: each
                for name, each in config.tunables.items()
                if not parts or name not in LAUNCH_OPTIONS
            }
            name, constants = self._define(writer, tunables, len(launch) > 1, timed)
            host.lines += offset_checks(writer, host)
            programs, options = programs_of(writer, constants, host), options or constants
            parts.append(Part(name, arguments_for(writer, constants, host), programs))
        whole = parts[0] if len(parts) == 1 else self._joined(parts, host)
        host.lines += write_launch(whole.name, whole.programs, whole.arguments, options, host)

    def _joined(self, parts: list[Part], host: HostWriter) -> Part:
        ends: list[str] = []
        for part in parts:
            ends.append(host.let("programs", " + ".join([*ends[-1:], part.programs])))
        key, arguments = write_parts("", parts, ends)
        if key not in self._defined:
            self._defined[key] = self._names.fresh(parts[0].name.replace("_part_", "_kernel_")), {}
            self._sources.append(write_parts(self._defined[key][0], parts, ends)[0])
        return Part(self._defined[key][0], arguments, ends[-1])

    def _define(
        self, writer: KernelWriter, tunables: dict[str, Tunable], is_part: bool, timed: bool
    ) -> tuple[str, dict[str, str]]:
        """The kernel's name, and that of each of its tunables."""
        key = writer.source("", is_part), *tunables.items()
        if key not in self._defined:
            self._count += 1
            suffix = f"_{self._count}" if self._numbered or is_part else ""
            constants = {name: self._names.fresh(name + suffix) for name in tunables}
            kind = "part" if is_part else "kernel"
            self._defined[key] = self._names.fresh(f"{self.stem}_{kind}{suffix}"), constants
            for name, tunable in tunables.items():
                # No trial could tell one option from another in a kernel that no case launches.
                self._tunables[constants[name]] = tunable if timed else Tunable(tunable.default, ())
            self._sources.append(writer.source(self._defined[key][0], is_part))
            self.needs |= writer.needs
        return self._defined[key]
