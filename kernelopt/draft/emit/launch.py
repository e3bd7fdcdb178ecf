"""Writes the lines of `forward` that launch one kernel."""

from kernelopt.draft.config import SHORTEST_DOT_SIDE, LoopAxis
from kernelopt.draft.emit.host import HostWriter
from kernelopt.draft.emit.kernel import KernelWriter
from kernelopt.draft.ir.poly import is_static, product
from kernelopt.draft.ir.tensor import Strided
from kernelopt.draft.text import tidy, wrapped

_LAUNCH_OPTIONS = ("NUM_WARPS", "NUM_STAGES", "MULTIBUFFER")


def write_launch(writer: KernelWriter, name: str, constants: dict[str, str], host: HostWriter) -> list[str]:
    """`constants` has the file's name for each of the kernel's tunables."""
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
    lines.append(f"{host.grid} = ({tidy(_programs(writer, constants, host))},)")
    arguments = [
        *map(host.tensor, writer.pointers),
        *map(host.size, writer.at.parameters),
        *map(host.constant, writer.scalars),
        *(f"{loop.block}={_covering(loop, writer, host)}" for loop in writer.loops.tiled if loop.whole),
        *(f"{key.lower() if key in _LAUNCH_OPTIONS else key}={value}" for key, value in constants.items()),
    ]
    return [*lines, *wrapped(f"{name}[{host.grid}](", arguments, ")", depth=2)]


def _programs(writer: KernelWriter, constants: dict[str, str], host: HostWriter) -> str:
    counts = [
        host.call("cdiv", host.size(loop.size), constants[loop.block])
        if loop.tile
        else f"({host.size(loop.size)})"
        for loop in writer.nest.grid
    ]
    if not (counts and writer.config.persistent):
        return " * ".join(counts) or "1"
    host.needs.add(unit := "cube" if writer.nest.dots else "vector")
    # A device may refuse a launch with no programs, as an empty tensor would give.
    return f"min({' * '.join(counts)}, {unit}_cores({host.device})) or 1"


def _covering(loop: LoopAxis, writer: KernelWriter, host: HostWriter) -> str:
    size = host.size(loop.size)
    is_height = loop is writer.nest.tile[0] and len(writer.nest.tile) == 2 and not writer.nest.dots
    if (multiple := writer.config.row_multiple) and not is_height:
        return f"{host.call('cdiv', size, str(multiple))} * {multiple}"
    power = host.call("next_power_of_2", size)
    return f"max({power}, {SHORTEST_DOT_SIDE})" if writer.nest.dots else power
