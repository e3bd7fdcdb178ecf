"""A network as its regions, and what became of each."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kernelopt.records.domain import Shapes
from kernelopt.records.operator import Call, digest
from kernelopt.records.result import Result
from kernelopt.records.text import Table

_PLACES_SHOWN = 1
Calls = tuple[tuple[Call, int], ...]
"""What eager runs, each with how often."""


@dataclass(frozen=True)
class Use:
    """The calls of a region with one set of shapes and strides."""

    shapes: Shapes
    example: tuple[str, ...]
    """The Python that makes each argument."""
    count: int
    calls: Calls
    bytes: int
    """That have to move in one call."""


@dataclass(frozen=True)
class Region:
    """All the parts of a network that have one graph."""

    name: str
    model: str
    """The source of its `Model`. It follows from the graph alone."""
    uses: tuple[Use, ...]
    places: tuple[str, ...]
    """The modules that it lies in."""


@dataclass(frozen=True)
class Cut:
    """An operation that is in no region."""

    op: str
    reason: str
    count: int
    calls: Calls
    """Of all of them together."""
    places: tuple[str, ...]


@dataclass(frozen=True)
class Survey:
    regions: tuple[Region, ...]
    cuts: tuple[Cut, ...]
    notes: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    """The network's own, in words."""


@dataclass(frozen=True)
class Rehearsal:
    """The whole network, run with its kernels and without."""

    inserted: dict[str, int]
    """The places of each kernel, by its folder's name."""
    reasons: dict[str, str]
    """Why one was left out somewhere."""
    checked: tuple[str, ...]
    """The inputs on which its outputs were compared."""
    problem: str
    """How they differ, if they do."""
    note: str
    """On inputs that were left out."""


@dataclass(frozen=True, kw_only=True)
class RegionResult:
    """Times are in microseconds, for all of its calls."""

    operator: str
    calls: int
    share: float
    """Of the network's time before."""
    speedup: float | None = None
    kept: bool = False
    reason: str = ""
    """Why it is not kept."""
    before_us: float | None
    after_us: float | None
    floor_us: float
    places: tuple[str, ...]
    run: str | None = None


@dataclass(frozen=True)
class CutResult:
    op: str
    reason: str
    calls: int
    share: float
    places: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class NetworkResult(Result):
    regions: tuple[RegionResult, ...] = ()
    cuts: tuple[CutResult, ...] = ()
    report: str | None = None


def region_tables(network: Mapping[str, Any]) -> list[Table]:
    """Of a `NetworkResult` as JSON has it."""
    evidence, regions = network["evidence"], network["regions"]
    has_run = any(region["run"] for region in regions)

    def time(us: float | None) -> str:
        return "-" if us is None else f"{us:,.1f}"

    def row(region: Mapping[str, Any]) -> list[object]:
        before, speedup = region["before_us"], region["speedup"]
        figures = [region["operator"], region["calls"], f"{region['share']:.1%}", time(before)]
        figures.append(f"{before / region['floor_us']:.1f}" if before else "-")
        if has_run:
            figures += [time(region["after_us"]), f"{speedup:.2f}x" if speedup else "-"]
            figures.append("kept" if region["kept"] else region["reason"])
        return [*figures, ", ".join(region["places"][:_PLACES_SHOWN])]

    unit = "us" if evidence in ("measured", "none") else "us (estimated)"
    after = [f"after, {unit}", "speed-up", "outcome"] if has_run else []
    cuts = [
        [
            cut["op"],
            cut["calls"],
            f"{cut['share']:.1%}",
            cut["reason"],
            ", ".join(cut["places"][:_PLACES_SHOWN]),
        ]
        for cut in network["cuts"]
    ]
    tables = [
        Table(
            "Regions",
            ["region", "calls", "share", f"eager, {unit}", "times the floor", *after, "in"],
            list(map(row, regions)),
        ),
        Table("Left to torch", ["left to torch", "calls", "share", "because", "in"], cuts),
    ]
    return [table for table in tables if table.rows]


def graph_key(source: str) -> str:
    """Equal for operator files whose `Model` is the same, whatever their inputs."""
    parts = [part for part in ast.parse(source).body if not getattr(part, "name", "").startswith("get_input")]
    return digest("".join(map(ast.dump, parts)))
