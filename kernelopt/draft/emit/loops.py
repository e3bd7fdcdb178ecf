"""Opens a kernel's loops, and sets their index variables."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from kernelopt.draft.config import KernelConfig, LoopAxis, LoopNest
from kernelopt.draft.emit.addressing import Addressing
from kernelopt.draft.emit.scopes import Scopes
from kernelopt.draft.ir.poly import is_static
from kernelopt.draft.text import tidy

_TAPS_AT_ONCE = 4


class LoopWriter:
    def __init__(self, nest: LoopNest, config: KernelConfig, at: Addressing, scopes: Scopes) -> None:
        self._nest, self._config, self._at, self._scopes = nest, config, at, scopes
        self.tiled = [loop for loop in nest.loops if loop.tile]
        self.first: dict[LoopAxis, str] = {}
        """The first index in the present tile of each side that is shared out."""
        sides = dict.fromkeys(loop.tile for loop in self.tiled)
        self._starts = {side: scopes.names.fresh(f"{side}_start") for side in sides}
        self.number = scopes.names.fresh("tile")
        for loop in (*self.tiled, *nest.grid):
            at.declare(loop)
        for loop in self.tiled:
            if loop.whole:
                scopes.write(f"{at.variables[loop]} = tl.arange(0, {loop.block})")

    @contextmanager
    def grid(self, is_part: bool) -> Iterator[None]:
        """A part is given the number of its program."""
        grid, scopes, number = self._nest.grid, self._scopes, self.number
        with ExitStack() as stack:
            if grid and self._config.persistent:
                total = " * ".join(map(self.count, grid))
                steps = f"range(tl.program_id(0), {total}, tl.num_programs(0))"
                if "STAGES" in self._config.tunables:
                    steps = f"tl.{steps[:-1]}, num_stages=STAGES)"
                axes = frozenset(axis for loop in grid for axis in loop.axes)
                stack.enter_context(scopes.inside(f"for {number} in {steps}:", axes))
            elif grid:
                # A single flat axis can itself be longer than 2**31.
                long = self._at.wide and len(self._nest.loops) == 1
                given = number if is_part else "tl.program_id(0)"
                if long or not is_part:
                    scopes.write(f"{number} = {given}{'.to(tl.int64)' if long else ''}")
            self._set_variables(grid, number)
            yield

    @contextmanager
    def steps(self, loops: list[LoopAxis], first: str, stop: str) -> Iterator[None]:
        """One loop for them all, so that it can be pipelined. `first` and `stop` are the outermost's."""
        number = self._scopes.names.fresh("step")
        within = "".join(f" * {self.count(loop)}" for loop in loops[1:])
        ends = [tidy(f"({end}){within}") for end in (first, stop) if end != "0"]
        axes = frozenset(axis for loop in loops for axis in loop.axes)
        with self._scopes.inside(f"for {number} in range({', '.join(ends)}):", axes):
            self._set_variables(loops, number)
            yield

    def _set_variables(self, loops: list[LoopAxis], number: str) -> None:
        """Only scalars are divided here: `//` and `%` on index vectors may become scalar loops."""
        lines, grouped = [], dict[LoopAxis, str]()
        if loops is self._nest.grid and "GROUP" in self._config.tunables:
            grouped, number = self._grouped(loops[-2], loops[-1], number, alone=len(loops) == 2)
        for loop in reversed(loops):
            position = grouped.get(loop, number)
            if loop is not loops[0] and loop not in grouped:
                count = self.count(loop)
                if loop.tile:
                    count = self._scopes.let(f"{loop.tile.removesuffix('s')}_tiles", count, frozenset())
                position, number = f"{number} % {count}", f"{number} // {count}"
            if self._config.longest_first and loop is self._nest.tile[0]:
                last = f"{self.count(loop)} - 1 - {position}"
                position = self._scopes.let("row_tile", last, frozenset(loop.axes))
            if loop.tile:
                self.first[loop] = f"({position}) * {loop.block}"
                position = f"{self.first[loop]} + tl.arange(0, {loop.block})"
            lines.append(f"{self._at.variables[loop]} = {tidy(position)}")
        self._scopes.write(*reversed(lines))

    def _grouped(
        self, slow: LoopAxis, fast: LoopAxis, number: str, alone: bool
    ) -> tuple[dict[LoopAxis, str], str]:
        """Tiles that run together lie in a block, so that they share operands in L2. Also what is left."""

        def let(wish: str, code: str) -> str:
            return self._scopes.let(wish, code, frozenset(slow.axes))

        slows, fasts = (
            let(f"{side.tile.removesuffix('s')}_tiles", self.count(side)) for side in (slow, fast)
        )
        within = number if alone else let("within", f"{number} % ({slows} * {fasts})")
        start = let("group_start", f"{within} // (GROUP * {fasts}) * GROUP")
        size = let("group_size", f"tl.minimum({slows} - {start}, GROUP)")
        place = let("in_group", f"{within} % (GROUP * {fasts})")
        positions = {slow: f"{start} + {place} % {size}", fast: f"{place} // {size}"}
        return positions, f"{number} // ({slows} * {fasts})"

    def _is_open_depth(self, loop: LoopAxis) -> bool:
        """It is a dot's K, and the compiler does not know its size."""
        return any(loop in self._nest.inner[dot] for dot in self._nest.dots) and not is_static(loop.size)

    @contextmanager
    def over(self, loops: list[LoopAxis], unroll: bool = False) -> Iterator[None]:
        """Nested, the first outermost. A side that one tile covers needs none."""
        with ExitStack() as stack:
            for loop in (loop for loop in loops if not loop.whole):
                name, axes, size = self._at.variables[loop], frozenset(loop.axes), self._at.size(loop)
                if loop.tile:
                    axes = frozenset(
                        axis for same in self.tiled if same.tile == loop.tile for axis in same.axes
                    )
                    start, steps = self._starts[loop.tile], f"range(0, {size}, {loop.block})"
                    if loop in self._nest.reduction and "UNROLL" in self._config.tunables:
                        steps = f"tl.range(0, {size}, {loop.block}, loop_unroll_factor=UNROLL)"
                    elif self._config.enters_dot_loops and self._is_open_depth(loop):
                        steps = f"range(0, tl.maximum({size}, 1), {loop.block})"
                    stack.enter_context(self._scopes.inside(f"for {start} in {steps}:", axes))
                    self._scopes.write(f"{name} = {start} + tl.arange(0, {loop.block})")
                elif unroll and loop.size.constant and loop.size.hint <= self._config.unrolled_taps:
                    self._at.unrolled |= axes
                    stack.enter_context(self._scopes.inside(f"for {name} in tl.static_range({size}):", axes))
                elif unroll and self._config.unrolled_taps and len(loops) == 1 and not loop.size.constant:
                    # Otherwise each load would wait for the one before.
                    header = f"for {name} in tl.range({size}, loop_unroll_factor={_TAPS_AT_ONCE}):"
                    stack.enter_context(self._scopes.inside(header, axes))
                else:
                    stack.enter_context(self._scopes.inside(f"for {name} in range({size}):", axes))
            yield

    def start_of(self, loop: LoopAxis) -> str:
        """The first index in its present tile."""
        return self.first.get(loop) or self._starts[loop.tile]

    def count(self, loop: LoopAxis) -> str:
        """Of its steps."""
        return f"tl.cdiv({self._at.size(loop)}, {loop.block})" if loop.tile else self._at.size(loop)
