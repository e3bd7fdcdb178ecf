"""How a kernel's axes are tiled on a target, and which tile sizes are worth trying."""

import math
from dataclasses import dataclass

from kernelopt.draft.fusion import Axis, Kernel
from kernelopt.draft.lower import BYTES
from kernelopt.records.rounds import Setting
from kernelopt.records.target import Target

# Rows up to the first length are always held whole, and past the second never. Between, the gate decides.
_WHOLE_ROWS = {"ascend": (4096, 16384), "gpu": (8192, 32768)}
# Ascend takes a tile of any length, but wants its rows to be multiples of 32 bytes.
ROW_ALIGNMENT = 32


@dataclass(frozen=True)
class Style:
    """One way to schedule a whole operator."""

    whole_rows: bool
    """Hold a reduced row in one tile, instead of looping over it."""
    halvings: int = 0
    """How often the default tiles have been halved to make them fit."""


@dataclass(frozen=True)
class Knob:
    default: Setting
    options: tuple[Setting, ...]


@dataclass(frozen=True)
class Schedule:
    tiled: dict[Axis, str]
    """At most two axes, outer first, named `rows` and `cols`. The rest are walked one index at a time."""
    whole: Axis | None
    """A reduced axis that one tile covers."""
    persistent: bool
    """One program for each core, with a loop over tiles inside."""
    knobs: dict[str, Knob]


def length(axis: Axis) -> int:
    return math.prod(dim.size for dim in axis.dims)


def styles(kernels: list[Kernel], target: Target) -> list[Style]:
    always, never = _limits(target)
    rows = [length(axis) for kernel in kernels if (axis := _sole_reduced(kernel))]
    return [Style(True), Style(False)] if any(always < row <= never for row in rows) else [Style(True)]


def schedule(kernel: Kernel, target: Target, style: Style) -> Schedule:
    spread = [axis for axis in kernel.axes if not axis.reduced]
    reduced = [axis for axis in kernel.axes if axis.reduced]
    chosen = [*spread[-1:], reduced[-1]] if reduced else spread[-2:]
    ordered = [axis for axis in kernel.axes if axis in chosen]
    tiled = dict(zip(ordered, ("rows", "cols")[2 - len(ordered) :], strict=True))
    always, never = _limits(target)
    whole = _sole_reduced(kernel)
    if whole and length(whole) > (never if style.whole_rows else always) >> style.halvings:
        whole = None
    ascend = target.vendor == "ascend"
    room = max(_tile_elements(kernel, target) >> style.halvings, 64)
    if reduced and not whole:
        # A pass keeps a tile of partial results, which costs UB. On a GPU it wants more loads in flight.
        room = room * 3 // 4 if ascend else room * 2
    knobs = {}
    held = 1
    for axis in reversed(ordered):
        most = _power_of_two(length(axis))
        if axis is whole:
            held = -(-length(axis) // ROW_ALIGNMENT) * ROW_ALIGNMENT if ascend else most
            continue
        if not axis.reduced and axis is not ordered[-1]:
            # Leave enough tiles for every core.
            others = math.prod(length(each) for each in spread if each is not axis)
            most = min(most, _power_of_two(length(axis) * others // target.cores))
        # A reduction down the columns needs some height.
        share = 16 if reduced and not axis.reduced and axis is ordered[-1] else 1
        size = max(min(most, 1 << max((room // held // share).bit_length() - 1, 0)), 1)
        held *= size
        options = {size << 2, size << 1, size, size >> 1, size >> 2}
        knobs[f"BLOCK_{tiled[axis].upper()}"] = Knob(
            size, tuple(sorted(each for each in options if 1 <= each <= max(most, size)))
        )
    if ascend:
        knobs["MULTIBUFFER"] = Knob(True, (True, False))
    else:
        warps = min(max(held // 512, 2), 16)
        most = 16 if target.vendor == "amd" else 32
        knobs["NUM_WARPS"] = Knob(
            warps, tuple(each for each in (warps // 4, warps // 2, warps, warps * 2) if 1 <= each <= most)
        )
    return Schedule(tiled, whole, ascend, knobs)


def _limits(target: Target) -> tuple[int, int]:
    return _WHOLE_ROWS["ascend" if target.vendor == "ascend" else "gpu"]


def _sole_reduced(kernel: Kernel) -> Axis | None:
    reduced = [axis for axis in kernel.axes if axis.reduced]
    return reduced[0] if len(reduced) == 1 and reduced[0] is kernel.axes[-1] else None


def _tile_elements(kernel: Kernel, target: Target) -> int:
    if target.vendor != "ascend":
        return 2048
    # Each tensor that streams through UB is double-buffered, and a few float32 temporaries live beside them.
    streamed = sum(
        BYTES[value.dtype] for value, placement in kernel.accesses if set(kernel.axes) <= set(placement)
    )
    return target.on_chip_kib["UB"] * 1024 // (2 * streamed + 12)


def _power_of_two(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()
