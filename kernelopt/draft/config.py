"""A kernel's whole schedule as plain data, and its loops once that is bound to the kernel."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from kernelopt.draft.ir.kernel import Axes, Axis, DotTerm, FusedKernel, LoopTerm
from kernelopt.draft.ir.poly import Poly, product

SHORTEST_DOT_SIDE = 16
"""Triton takes no smaller tile."""
TILE_SIDES = ("rows", "cols")


@dataclass(frozen=True)
class Tunable:
    default: int | bool
    options: tuple[int | bool, ...]


@dataclass(frozen=True)
class LoopSpec:
    """A `LoopAxis`, with its axes by their places in the kernel's `all_axes`."""

    axes: tuple[int, ...]
    tile: str = ""
    whole: bool = False


@dataclass(frozen=True)
class KernelConfig:
    grid: tuple[LoopSpec, ...]
    reduction: tuple[LoopSpec, ...]
    inner: tuple[tuple[LoopSpec, ...], ...]
    """For each window or dot, in the order of the kernel's terms."""
    tunables: dict[str, Tunable]
    """Block sizes and launch options, by the names of their constants."""
    offset_bits: Literal[32, 64] = 64
    """With 32, the host checks that they suffice."""
    constexpr: Literal["none", "static", "heads", "all_but_batch"] = "none"
    """The sizes for which the kernel is compiled anew."""
    persistent: bool = False
    """One program for each core, with a loop over tiles. Otherwise one program for each tile."""
    row_multiple: int | None = None
    """A tile that covers its axis is rounded up to a multiple of this, or else to a power of two."""
    unrolled_taps: int = 0
    """An innermost window of up to this many taps along an axis is unrolled."""
    rectangular_masks: bool = False
    """Write masks as plain bounds on one index. Where one cannot be, also set the masked offsets to 0."""
    transpose_on_chip: bool = False
    """Read a dot's operand as it lies in memory, and turn the tile afterwards."""
    moves_pairs: bool = False
    """Where a tile has every other element, load or store whole pairs."""
    gathers_spans: bool = False
    """Where its columns lie further apart, or in a window, load all between and gather them on chip."""
    split_strides: bool = False
    """Pass the fixed part of a stride by itself, so that the compiler sees its alignment."""
    ravel_strided: bool = False
    """Flatten a tile's addresses where the compiler cannot see along which side memory runs."""
    specializes_rows: bool = False
    """Compile again by the alignment of any size along a tile's rows, since wide loads depend on it."""
    loads_first: bool = False
    """Start all plain loads before any loop or reduction, so that their waits overlap."""
    longest_first: bool = False
    """Start with the last tiles of rows, which under a causal mask have the most keys."""
    skips_masks: bool = False
    """Attention masks its scores only in the steps where some may be hidden."""
    enters_dot_loops: bool = False
    """Make one masked step even where K is 0. If a loop may have none, ptxas can serialise its wgmmas."""
    halves_int64: bool = False
    """Work on a tile of int64 as two of int32."""
    descriptors: tuple[int, ...] = ()
    """The loads that go through a tensor descriptor, by their places in the kernel's `accesses`."""
    tables: tuple[int, ...] = ()
    """The lookups that gather on chip, likewise."""


Launch = dict[FusedKernel, KernelConfig]
"""Each kernel in it takes a range of the programs. The first gives the launch options."""


@dataclass(eq=False)
class LoopAxis:
    """Axes that one loop or one index vector covers."""

    axes: list[Axis]
    tile: str = ""
    """Its name if it runs along a tile. Otherwise it goes one index at a time."""
    whole: bool = False
    """One tile covers it."""

    @property
    def size(self) -> Poly:
        return product(axis.size for axis in self.axes)

    @property
    def block(self) -> str:
        """The constant for the tile's length along it."""
        return f"BLOCK_{self.tile.upper()}"

    def touches(self, axes: Axes) -> bool:
        return not axes.isdisjoint(self.axes)


TileShape = tuple[LoopAxis, ...]
"""The axes of a tile: none, one, or its rows and its columns."""


@dataclass
class LoopNest:
    grid: list[LoopAxis]
    """Shared out among the programs, the slowest first."""
    reduction: list[LoopAxis]
    inner: dict[LoopTerm, list[LoopAxis]] = field(default_factory=dict)

    @property
    def loops(self) -> list[LoopAxis]:
        return [*self.grid, *self.reduction, *(loop for loops in self.inner.values() for loop in loops)]

    @property
    def tile(self) -> TileShape:
        outer = [*self.grid, *self.reduction]
        return tuple(loop for side in TILE_SIDES for loop in outer if loop.tile == side)

    @property
    def dots(self) -> list[DotTerm]:
        return [term for term in self.inner if isinstance(term, DotTerm)]

    @property
    def loops_over_rows(self) -> bool:
        return bool(self.reduction) and not self.reduction[-1].whole


def config_for(kernel: FusedKernel, nest: LoopNest, tunables: dict[str, Tunable]) -> KernelConfig:
    """With the choices on which all vendors agree."""
    axes = kernel.all_axes

    def specs(loops: list[LoopAxis]) -> tuple[LoopSpec, ...]:
        return tuple(LoopSpec(tuple(map(axes.index, loop.axes)), loop.tile, loop.whole) for loop in loops)

    # Inner loops are faster with 32-bit offsets and with sizes that the compiler knows.
    small = all(product(access.value.shape).hint < 2**31 for access in kernel.accesses)
    return KernelConfig(
        specs(nest.grid),
        specs(nest.reduction),
        tuple(map(specs, nest.inner.values())),
        tunables,
        offset_bits=32 if nest.inner and small else 64,
        constexpr="static" if nest.inner else "none",
    )


def bind(config: KernelConfig, kernel: FusedKernel) -> LoopNest:
    axes = kernel.all_axes

    def loops(specs: tuple[LoopSpec, ...]) -> list[LoopAxis]:
        return [LoopAxis([axes[at] for at in spec.axes], spec.tile, spec.whole) for spec in specs]

    inner = dict(zip(kernel.loops, map(loops, config.inner), strict=True))
    return LoopNest(loops(config.grid), loops(config.reduction), inner)


def config_faults(config: KernelConfig, kernel: FusedKernel) -> Iterator[str]:
    """What keeps the config from being a schedule of this kernel."""
    axes = kernel.all_axes
    free = [axis for axis in kernel.axes if axis not in kernel.reduced]
    wanted = [free, list(kernel.reduced), *(term.inner for term in kernel.loops)]
    given = [config.grid, config.reduction, *config.inner]
    covered = [sorted(at for spec in specs for at in spec.axes) for specs in given]
    if covered != [sorted(map(axes.index, group)) for group in wanted]:
        yield "its loops do not cover each axis once, where that axis belongs"
        return
    for loop in bind(config, kernel).loops:
        if loop.tile and not loop.whole and loop.block not in config.tunables:
            yield f"it has no {loop.block}"
