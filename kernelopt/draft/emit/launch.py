"""Writes the lines of `forward` that launch one kernel."""

from kernelopt.draft.config import SHORTEST_DOT_SIDE, LoopAxis
from kernelopt.draft.descriptors import Descriptor
from kernelopt.draft.emit.host import HostWriter
from kernelopt.draft.emit.kernel import Given, KernelWriter, Parameter
from kernelopt.draft.ir.poly import is_static, product
from kernelopt.draft.ir.tensor import Strided, Value
from kernelopt.draft.text import tidy, wrapped

LAUNCH_OPTIONS = ("NUM_WARPS", "NUM_STAGES", "MULTIBUFFER")


def offset_checks(writer: KernelWriter, host: HostWriter) -> list[str]:
    lines = []
    if writer.config.offset_bits == 32:
        by_size = {product(value.shape): value for value in writer.pointers}
        growing = [
            host.size(size) if isinstance(value, Strided) else f"{host.tensor(value)}.numel()"
            for size, value in by_size.items()
            if not is_static(size)
        ]
        if test := " and ".join(f"{count} < 2**31" for count in growing):
            lines.append(host.expect("32-bit offsets", test, "True"))
    growing = sorted(host.size(size) for size in writer.at.short_sizes if not is_static(size))
    if test := " and ".join(f"{size} < 2**30" for size in growing):
        lines.append(host.expect("32-bit indices", test, "True"))
    return lines


def arguments_for(writer: KernelWriter, constants: dict[str, str], host: HostWriter) -> dict[Parameter, str]:
    """`constants` has the file's name for each of the kernel's tunables."""

    def code(parameter: Parameter, given: Given) -> str:
        if isinstance(given, Descriptor):
            return _described(given, writer, constants, host)
        if isinstance(given, LoopAxis):
            return _covering(given, writer, host)
        if given is None:
            return constants[parameter.name]
        return host.tensor(given) if isinstance(given, Value) else host.constant(given)

    return {parameter: code(parameter, given) for parameter, given in writer.parameters.items()}


def write_launch(
    name: str, programs: str, arguments: dict[Parameter, str], constants: dict[str, str], host: HostWriter
) -> list[str]:
    written = [f"{each.name}={code}" if each.kind == "block" else code for each, code in arguments.items()]
    written += [f"{key.lower()}={value}" for key, value in constants.items() if key in LAUNCH_OPTIONS]
    return [f"{host.grid} = ({programs},)", *wrapped(f"{name}[{host.grid}](", written, ")", depth=2)]


def programs_of(writer: KernelWriter, constants: dict[str, str], host: HostWriter) -> str:
    if partial_sums := writer.kernel.partial_sums:
        return host.size(partial_sums[0].value.shape[0])
    counts = [
        host.call("cdiv", host.size(loop.size), constants[loop.block])
        if loop.tile
        else f"({host.size(loop.size)})"
        for loop in writer.nest.grid
    ]
    if not (counts and writer.config.persistent):
        return tidy(" * ".join(counts) or "1")
    host.needs.add(unit := "cube" if writer.nest.dots else "vector")
    # A device may refuse a launch with no programs, as an empty tensor would give.
    return tidy(f"min({' * '.join(counts)}, {unit}_cores({host.device})) or 1")


def _described(given: Descriptor, writer: KernelWriter, constants: dict[str, str], host: HostWriter) -> str:
    *outer, first, second = given.loops
    sides = (
        _covering(side, writer, host) if side.whole else constants[side.block] for side in (first, second)
    )
    lists = (
        (host.size(loop.size) for loop in given.loops),
        map(host.size, given.strides),
        (*"1" * len(outer), *sides),
    )
    tensor = host.tensor(given.tensor)
    return host.let("blocks", host.call("in_blocks", tensor, *(f"[{', '.join(each)}]" for each in lists)))


def _covering(loop: LoopAxis, writer: KernelWriter, host: HostWriter) -> str:
    size = host.size(loop.size)
    is_height = loop is writer.nest.tile[0] and len(writer.nest.tile) == 2 and not writer.nest.dots
    if (multiple := writer.config.row_multiple) and not is_height:
        return f"{host.call('cdiv', size, str(multiple))} * {multiple}"
    power = host.call("next_power_of_2", size)
    return f"max({power}, {SHORTEST_DOT_SIDE})" if writer.nest.dots else power
