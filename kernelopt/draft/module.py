"""Writes the whole candidate file: tunable constants, kernels, and the `forward` that launches them."""

import re

from kernelopt.draft.addressing import is_static
from kernelopt.draft.constructor import Inherited
from kernelopt.draft.host import EXPECT, Host
from kernelopt.draft.kernel import KernelWriter
from kernelopt.draft.lower import Program
from kernelopt.draft.poly import product
from kernelopt.draft.schedule import Walk, schedule
from kernelopt.draft.terms import Kernel
from kernelopt.draft.text import Names, indent, tidy, wrapped
from kernelopt.draft.tiles import ROW_ALIGNMENT, SHORTEST_SIDE, Knob, block_name, knobs_for

_CORES = """\
@functools.cache
def {name}_cores(device):
    return triton.runtime.driver.active.utils.get_device_properties(device.index)["num_{kind}core"]"""


def write_module(
    name: str, returns: str, program: Program, kernels: list[Kernel], inherited: Inherited
) -> str:
    names, context = Names(inherited.names), program.context
    host = Host(returns, program, inherited)
    knobs: dict[str, Knob] = {}
    sources = []
    stem = re.sub(r"^[\d_]+", "", re.sub(r"[^a-z0-9]+", "_", name.lower()))[:32].strip("_") or "fused"
    for number, kernel in enumerate(kernels, 1):
        suffix = f"_{number}" if len(kernels) > 1 else ""
        plan = schedule(kernel, context)
        own = knobs_for(kernel, plan, context)
        constants = {knob: names.fresh(knob + suffix) for knob in own}
        knobs |= {constants[knob]: options for knob, options in own.items()}
        host.require(kernel.ties)
        tensors = {term.value: host.tensor(term.value) for term in kernel.accesses}
        writer = KernelWriter(names.fresh(f"{stem}_kernel{suffix}"), kernel, plan, tensors, context.ascend)
        sources.append("\n".join(writer.source()))
        host.lines += _launch(writer, constants, host)
    imports = [*inherited.imports, "import torch", "import triton", "import triton.language as tl"]
    if any("libdevice." in source for source in sources):
        imports.append(f"from triton.language.extra{'.ascend' * context.ascend} import libdevice")
    forward = [f"def forward({inherited.signature}):", *indent(host.body())]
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


def _launch(writer: KernelWriter, constants: dict[str, str], host: Host) -> list[str]:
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
        tiles = f"min({tiles}, {'cube' if plan.products else 'vector'}_cores({host.device}))"
    arguments = [
        *map(host.tensor, writer.pointers),
        *map(host.size, writer.sizes),
        *map(host.constant, writer.scalars),
    ]
    arguments += [
        f"{block_name(walk)}={_covering(walk, writer, host)}" for walk in writer.at.lanes if walk.whole
    ]
    arguments += [
        f"{knob if 'BLOCK' in knob else knob.lower()}={constant}" for knob, constant in constants.items()
    ]
    return [*lines, f"grid = ({tidy(tiles)},)", *wrapped(f"{writer.name}[grid](", arguments, ")", depth=2)]


def _covering(walk: Walk, writer: KernelWriter, host: Host) -> str:
    size = host.size(walk.size)
    if writer.ascend:
        return f"triton.cdiv({size}, {ROW_ALIGNMENT}) * {ROW_ALIGNMENT}"
    return (
        f"max(triton.next_power_of_2({size}), {SHORTEST_SIDE})"
        if writer.plan.products
        else f"triton.next_power_of_2({size})"
    )
