"""Writes the whole candidate file: tunable constants, kernels, and the `forward` that launches them."""

import re
from dataclasses import dataclass

from kernelopt.draft.constructor import Inherited
from kernelopt.draft.helpers import HELPERS
from kernelopt.draft.host import EXPECT, Host
from kernelopt.draft.kernel import KernelWriter
from kernelopt.draft.lower import Program
from kernelopt.draft.poly import Size, is_static, product
from kernelopt.draft.schedule import Walk, schedule
from kernelopt.draft.step import Context
from kernelopt.draft.terms import Kernel
from kernelopt.draft.text import Names, indent, tidy, wrapped
from kernelopt.draft.tiles import ROW_ALIGNMENT, SHORTEST_SIDE, Knob, block_name, knobs_for
from kernelopt.records.graph import Graph

_LAUNCH_OPTIONS = ("NUM_WARPS", "NUM_STAGES", "MULTIBUFFER")
_CORES = """\
@functools.cache
def {name}_cores(device):
    return triton.runtime.driver.active.utils.get_device_properties(device.index)["num_{kind}core"]"""


@dataclass(frozen=True)
class Form:
    """The draft for the cases of one graph."""

    graph: Graph
    program: Program
    kernels: list[Kernel]


class _Definitions:
    """The kernels and their constants. Forms that need the same kernel share it."""

    def __init__(self, name: str, inherited: Inherited, several: bool) -> None:
        self.knobs: dict[str, Knob] = {}
        self.sources: list[str] = []
        self._names, self._several = Names(inherited.names), several
        stem = re.sub(r"^[\d_]+", "", re.sub(r"[^a-z0-9]+", "_", name.lower()))[:32].strip("_")
        self._stem = f"{stem or 'fused'}_kernel"
        self._known: dict[str, tuple[str, dict[str, str]]] = {}

    def launch(self, kernel: Kernel, host: Host, context: Context, timed: bool) -> list[str]:
        plan = schedule(kernel, context)
        own = knobs_for(kernel, plan, context)
        host.require(kernel.ties)
        tensors = {term.value: host.tensor(term.value) for term in kernel.accesses}
        writer = KernelWriter(kernel, plan, tensors, context.ascend)
        key = repr((writer.source(""), own))
        if key not in self._known:
            suffix = f"_{len(self._known) + 1}" * self._several
            constants = {knob: self._names.fresh(knob + suffix) for knob in own}
            self._known[key] = self._names.fresh(self._stem + suffix), constants
            # No trial could tell one option from another in a kernel that no case launches.
            self.knobs |= {
                constants[knob]: each if timed else Knob(each.default, ()) for knob, each in own.items()
            }
            self.sources.append("\n".join(writer.source(self._known[key][0])))
        return _launch(writer, *self._known[key], host)


def rows_fit(form: Form) -> list[str]:
    """Tests of the arguments: that no row which is held whole, and can grow, is longer than its tile."""
    context = form.program.context
    plans = [schedule(kernel, context) for kernel in form.kernels]
    rows = [walk.size for plan in plans if not plan.products for walk in plan.reduced if walk.whole]
    # No sample of the gate's would reach the looping kernel for a count of pieces, or a product of sizes.
    growing = (size for size in dict.fromkeys(rows) if isinstance(size.sole, Size) and not is_static(size))
    return [f"{tidy(context.sizes.python(size))} <= {size.value}" for size in growing]


def write_module(name: str, forms: list[Form], inherited: Inherited) -> str:
    defined = _Definitions(name, inherited, sum(len(form.kernels) for form in forms if form.graph.timed) > 1)
    knobs, sources, context = defined.knobs, defined.sources, forms[0].program.context
    body = []
    for form in forms:
        host = Host(form.graph.returns, form.program, inherited)
        for kernel in form.kernels:
            launch = defined.launch(kernel, host, form.program.context, form.graph.timed)
            host.lines += launch
        last = form is forms[-1]
        body += host.body() if last else [f"if {form.graph.when}:", *indent(host.body())]
    sources[:0] = [code for name, code in HELPERS.items() if any(f"{name}(" in each for each in sources)]
    imports = [*inherited.imports, "import torch", "import triton", "import triton.language as tl"]
    if any("libdevice." in source for source in sources):
        imports.append(f"from triton.language.extra{'.ascend' * context.ascend} import libdevice")
    forward = [f"def forward({inherited.signature}):", *indent(body)]
    if any(re.search(r"\bmath\.", line) for line in body):
        imports.append("import math")
    for unit, kind in (("vector", "vector"), ("cube", "ai")):
        if any(f"{unit}_cores(" in line for line in forward):
            imports.append("import functools")
            sources.append(_CORES.format(name=unit, kind=kind))
    sources += [EXPECT] * any("expect(" in line for line in forward)
    imports = sorted(set(imports), key=lambda line: ("__future__" not in line, line.startswith("from"), line))
    space = [f'"{knob}": {list(each.options)}' for knob, each in knobs.items() if len(each.options) > 1]
    settings = [
        *(f"{knob} = {each.default}" for knob, each in knobs.items()),
        *wrapped("SEARCH_SPACE = {", space, "}"),
    ]
    top = "\n\n".join(["\n".join(imports), "\n".join(settings)])
    return (
        "\n\n\n".join([top, *inherited.definitions, *sources, "\n".join(inherited.header + indent(forward))])
        + "\n"
    )


def _launch(writer: KernelWriter, name: str, constants: dict[str, str], host: Host) -> list[str]:
    plan, lines = writer.plan, []
    if writer.narrow:
        growing = {product(value.shape): value for value in writer.pointers}
        tests = [
            f"{host.tensor(value)}.numel() < 2**31" for size, value in growing.items() if not is_static(size)
        ]
        lines += [f'expect("32-bit offsets", {" and ".join(tests)}, True)'] * bool(tests)
    counts = [
        f"triton.cdiv({host.size(walk.size)}, {constants[block_name(walk)]})"
        if walk.lane
        else f"({host.size(walk.size)})"
        for walk in plan.spread
    ]
    tiles = " * ".join(counts) or "1"
    if writer.ascend and plan.spread:
        # An NPU refuses a launch with no programs, as an empty tensor would give.
        tiles = f"min({tiles}, {'cube' if plan.products else 'vector'}_cores({host.device})) or 1"
    arguments = [
        *map(host.tensor, writer.pointers),
        *map(host.size, writer.sizes),
        *map(host.constant, writer.scalars),
    ]
    arguments += [
        f"{block_name(walk)}={_covering(walk, writer, host)}" for walk in writer.at.lanes if walk.whole
    ]
    arguments += [
        f"{knob.lower() if knob in _LAUNCH_OPTIONS else knob}={constant}"
        for knob, constant in constants.items()
    ]
    return [*lines, f"grid = ({tidy(tiles)},)", *wrapped(f"{name}[grid](", arguments, ")", depth=2)]


def _covering(walk: Walk, writer: KernelWriter, host: Host) -> str:
    size = host.size(walk.size)
    if writer.ascend:
        return f"triton.cdiv({size}, {ROW_ALIGNMENT}) * {ROW_ALIGNMENT}"
    return (
        f"max(triton.next_power_of_2({size}), {SHORTEST_SIDE})"
        if writer.plan.products
        else f"triton.next_power_of_2({size})"
    )
