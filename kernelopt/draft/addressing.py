"""Where a kernel's lines go, and the indices, masks and offsets that they share."""

from dataclasses import dataclass, field

from kernelopt.draft.fusion import Axis, Kernel, Placement
from kernelopt.draft.schedule import Schedule
from kernelopt.draft.text import Names, indent, tidy
from kernelopt.draft.values import Value, gaps_of

Axes = frozenset[Axis]


@dataclass
class Block:
    lines: list[str] = field(default_factory=list)
    known: dict[str, str] = field(default_factory=dict)
    """The variable that already holds each expression."""


class Addressing:
    """A line goes as far out as it can: before the tile loop, in it, or in a pass over a row."""

    def __init__(self, kernel: Kernel, schedule: Schedule, names: Names) -> None:
        self._kernel, self._schedule, self.names = kernel, schedule, names
        outer = [axis for axis in kernel.axes if axis not in schedule.tiled]
        labels = {axis: f"outer{index}" for index, axis in enumerate(outer)} | schedule.tiled
        self.index = {axis: names.fresh(label) for axis, label in labels.items()}
        self.size = {axis: names.fresh(f"n_{labels[axis]}") for axis in kernel.axes}
        self.spread = [axis for axis in kernel.axes if not axis.reduced]
        self.looped = [axis for axis in kernel.axes if axis.reduced and axis is not schedule.whole]
        self._tile_loop = schedule.persistent and bool(self.spread)
        self.strides: dict[tuple[Value, int], str] = {}
        """Strides that the host has to pass, by tensor and dimension."""
        self.top, self.tile, self.row_pass = Block(), Block(), Block()
        self._tile_name, self._start = names.fresh("tile"), names.fresh("start")
        self._variables: dict[str, str] = {}
        if schedule.whole:
            self.top.lines.append(f"{self.index[schedule.whole]} = {self._lanes(schedule.whole, '')}")
        self._decode_tile()

    def block_size(self, axis: Axis) -> str:
        return f"BLOCK_{self._schedule.tiled[axis].upper()}"

    def tile_counts(self, divide: str) -> list[str]:
        return [
            f"{divide}({self.size[axis]}, {self.block_size(axis)})"
            if axis in self._schedule.tiled
            else self.size[axis]
            for axis in self.spread
        ]

    def block_for(self, axes: Axes) -> Block:
        if axes & set(self.looped):
            return self.row_pass
        return self.top if self._tile_loop and not axes & set(self.spread) else self.tile

    def let(self, wish: str, expression: str, axes: Axes) -> str:
        block, expression = self.block_for(axes), tidy(expression)
        if expression not in block.known:
            # Every pass over a row uses the same name for the same thing.
            if expression not in self._variables:
                self._variables[expression] = self.names.fresh(wish)
            block.known[expression] = self._variables[expression]
            block.lines.append(f"{block.known[expression]} = {expression}")
        return block.known[expression]

    def mask(self, axes: Axes) -> str:
        tiled = [axis for axis in self._schedule.tiled if axis in axes]
        parts = [
            self.let(
                f"{self._schedule.tiled[axis][:-1]}_mask",
                f"{self.index[axis]} < {self.size[axis]}",
                frozenset([axis]),
            )
            for axis in tiled
        ]
        return self.let("mask", " & ".join(parts), frozenset(tiled)) if len(parts) > 1 else "".join(parts)

    def offsets(self, value: Value, placement: Placement) -> str:
        """Empty for a tensor of one element."""
        own = [(dim, axis) for dim, axis in enumerate(placement) if axis in self._kernel.axes]
        parts = []
        for position, (dim, axis) in enumerate(own):
            if any(gap >= dim for gap in gaps_of(value)):
                if (value, dim) not in self.strides:
                    self.strides[value, dim] = self.names.fresh(f"{value.name}_stride")
                factors = [self.strides[value, dim]]
            else:
                factors = [self.size[later] for _, later in own[position + 1 :]]
            # Tensors can have more than 2**31 elements.
            index = f"{self.index[axis]}.to(tl.int64)" if factors else self.index[axis]
            parts.append(" * ".join([index, *factors]))
        if len(parts) > 1:
            return self.let("offsets", " + ".join(parts), frozenset(axis for _, axis in own))
        return "".join(parts)

    def open_pass(self) -> None:
        axis = self.looped[-1]
        self.row_pass = Block([f"{self.index[axis]} = {self._lanes(axis, f'{self._start} + ')}"])

    def close_pass(self) -> None:
        *outer, inner = self.looped
        lines = [f"for {self._start} in range(0, {self.size[inner]}, {self.block_size(inner)}):"]
        lines += indent(self.row_pass.lines)
        for axis in reversed(outer):
            lines = [f"for {self.index[axis]} in range({self.size[axis]}):", *indent(lines)]
        self.tile.lines += lines

    def body(self) -> list[str]:
        if not self._tile_loop:
            return self.top.lines + self.tile.lines
        tiles = " * ".join(self.tile_counts("tl.cdiv"))
        loop = f"for {self._tile_name} in range(tl.program_id(0), {tiles}, tl.num_programs(0)):"
        return [*self.top.lines, loop, *indent(self.tile.lines)]

    def _decode_tile(self) -> None:
        """Only scalars are divided: `//` and `%` on index vectors become scalar loops on Ascend."""
        rest = self._tile_name
        if self.spread and not self._schedule.persistent:
            self.tile.lines.append(f"{rest} = tl.program_id(0)")
        lines = []
        for axis, count in reversed(list(zip(self.spread, self.tile_counts("tl.cdiv"), strict=True))):
            if axis is not self.spread[0] and axis in self._schedule.tiled:
                count = self.let(f"{self._schedule.tiled[axis][:-1]}_tiles", count, frozenset())
            position = rest if axis is self.spread[0] else f"{rest} % {count}"
            if axis in self._schedule.tiled:
                # A single flat axis can itself be longer than 2**31.
                wide = (
                    ".to(tl.int64)" if len(self._kernel.axes) == 1 and not self._schedule.persistent else ""
                )
                position = self._lanes(axis, f"({position}){wide} * {self.block_size(axis)} + ")
            lines.append(f"{self.index[axis]} = {tidy(position)}")
            rest = f"{rest} // {count}"
        self.tile.lines += reversed(lines)

    def _lanes(self, axis: Axis, start: str) -> str:
        shape = (
            ""
            if len(self._schedule.tiled) == 1
            else "[:, None]"
            if self._schedule.tiled[axis] == "rows"
            else "[None, :]"
        )
        return f"{start}tl.arange(0, {self.block_size(axis)}){shape}"
