"""Writes the whole candidate file: tunable constants, kernels, and the `forward` that launches them."""

import re

from kernelopt.draft.constructor import Inherited
from kernelopt.draft.fusion import Kernel
from kernelopt.draft.host import Host
from kernelopt.draft.kernel import KernelWriter
from kernelopt.draft.lower import Program
from kernelopt.draft.schedule import ROW_ALIGNMENT, Knob, Schedule, Style, schedule
from kernelopt.draft.text import Names, indent, wrapped
from kernelopt.draft.values import product
from kernelopt.records.graph import Dim, Graph
from kernelopt.records.target import Target

_VECTOR_CORES = """\
@functools.cache
def vector_cores(device):
    return triton.runtime.driver.active.utils.get_device_properties(device.index)["num_vectorcore"]"""


def write_module(
    name: str,
    graph: Graph,
    program: Program,
    kernels: list[Kernel],
    inherited: Inherited,
    target: Target,
    style: Style,
) -> str:
    names = Names(inherited.names)
    host = Host(graph, program, inherited)
    knobs: dict[str, Knob] = {}
    sources = []
    stem = re.sub(r"^[\d_]+", "", re.sub(r"[^a-z0-9]+", "_", name.lower())).strip("_")[:32] or "fused"
    for number, kernel in enumerate(kernels, 1):
        suffix = f"_{number}" if len(kernels) > 1 else ""
        plan = schedule(kernel, target, style)
        constants = {knob: names.fresh(knob + suffix) for knob in plan.knobs}
        knobs |= {constants[knob]: options for knob, options in plan.knobs.items()}
        writer = KernelWriter(names.fresh(f"{stem}_kernel{suffix}"), kernel, plan, host.tensors_for(kernel))
        sources.append("\n".join(writer.source()))
        host.lines += _launch(writer, plan, constants, host)
    ascend = target.vendor == "ascend"
    imports = [*inherited.imports, "import torch", "import triton", "import triton.language as tl"]
    if any("libdevice." in source for source in sources):
        imports.append(f"from triton.language.extra{'.ascend' * ascend} import libdevice")
    forward = [f"def forward({inherited.signature}):", *indent(host.body())]
    if any("vector_cores(" in line for line in forward):
        imports.append("import functools")
        sources.append(_VECTOR_CORES)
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


def _launch(writer: KernelWriter, plan: Schedule, constants: dict[str, str], host: Host) -> list[str]:
    at = writer.at
    lines = [f"{name} = {host.size(product(axis.dims))}" for axis, name in at.size.items()]
    tiles = " * ".join(at.tile_counts("triton.cdiv")) or "1"
    tiles = re.sub(r"BLOCK_\w+", lambda found: constants[found[0]], tiles)
    if plan.persistent and at.spread:
        tiles = f"min({tiles}, vector_cores({host.device}))"
    arguments = [*writer.pointers, *at.size.values()]
    arguments += [f"{host.tensor(value)}.stride({dim})" for value, dim in at.strides]
    arguments += [host.size(each) if isinstance(each, Dim) else host.number(each) for each in writer.scalars]
    if plan.whole:
        row = at.size[plan.whole]
        aligned = f"triton.cdiv({row}, {ROW_ALIGNMENT}) * {ROW_ALIGNMENT}"
        size = aligned if plan.persistent else f"triton.next_power_of_2({row})"
        arguments.append(f"{at.block_size(plan.whole)}={size}")
    arguments += [
        f"{knob if 'BLOCK' in knob else knob.lower()}={constant}" for knob, constant in constants.items()
    ]
    return [*lines, f"grid = ({tiles},)", *wrapped(f"{writer.name}[grid](", arguments, ")", depth=2)]
