"""The geometry of the pages' drawings. The templates turn it into SVG."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

Row = dict[str, Any]
WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 1000, 280, 52, 840, 16, 226
_LABEL_HEIGHT, _MOST_TICKS, _HEADROOM = 15, 7, 1.1
_SPARKLINE_MARGIN = 4
# In the logarithm of time, so that noise looks flat.
_LEAST_SPARKLINE_SPAN = 0.2


@dataclass(frozen=True)
class Level:
    name: str
    speedup: float
    y: float
    label_y: float


@dataclass(frozen=True)
class SpeedupChart:
    """A run's speed-up by round, on a logarithmic scale."""

    points: list[tuple[Row, float, float | None]]
    """A round that has no time has no height."""
    best_line: str
    levels: list[Level]
    ticks: list[tuple[float, float]]


def speedup_chart(rounds: list[Row], best: Row) -> SpeedupChart:
    timing = best["verdict"]["timing"]
    unit = timing["time_us"] * timing["speedup"]
    named = {name: unit / us for name, us in (timing["baseline_us"] | {"floor": timing["floor_us"]}).items()}
    values = [*named.values(), *(row["speedup"] for row in rounds if row["speedup"])]
    low, high = math.log(min(values) / _HEADROOM), math.log(max(values) * _HEADROOM)

    def y(speedup: float) -> float:
        return round(BOTTOM - (math.log(speedup) - low) / (high - low) * (BOTTOM - TOP), 1)

    step = (RIGHT - LEFT) / len(rounds)
    points = [
        (row, round(LEFT + (index + 0.5) * step, 1), y(row["speedup"]) if row["speedup"] else None)
        for index, row in enumerate(rounds)
    ]
    line, record = "", math.inf
    for _, x, height in points:
        if height is not None and height < record:
            line, record = f"{line} H{x} V{height}" if line else f"M{x} {height}", height
    levels: list[Level] = []
    for name, speedup in sorted(named.items(), key=lambda item: -item[1]):
        below = levels[-1].label_y + _LABEL_HEIGHT if levels else 0
        levels.append(Level(name, speedup, y(speedup), max(y(speedup), below)))
    return SpeedupChart(points, f"{line} H{RIGHT}", levels, [(tick, y(tick)) for tick in _ticks(low, high)])


def sparkline(times_us: list[float], width: int, height: int) -> list[tuple[float, float]]:
    """Faster is higher, and the latest is at the right edge."""
    logs = [math.log(us) for us in times_us]
    middle, span = (max(logs) + min(logs)) / 2, max(max(logs) - min(logs), _LEAST_SPARKLINE_SPAN)
    step = (width - 2 * _SPARKLINE_MARGIN) / max(len(logs) - 1, 1)
    xs = [width - _SPARKLINE_MARGIN - age * step for age in reversed(range(len(logs)))]
    ys = [height / 2 + (log - middle) / span * (height - 2 * _SPARKLINE_MARGIN) for log in logs]
    return [(round(x, 1), round(y, 1)) for x, y in zip(xs, ys, strict=True)]


def tree(rounds: list[Row]) -> list[tuple[str, Row]]:
    """Each round below its parent, with the lines that lead to it."""
    ids, children = {row["id"] for row in rounds}, defaultdict(list)
    for row in rounds:
        children[row["parent"] if row["parent"] in ids else None].append(row)
    ordered, waiting = [], [("", "", row) for row in reversed(children[None])]
    while waiting:
        lines, below, row = waiting.pop()
        ordered.append((lines, row))
        for index, child in enumerate(reversed(children[row["id"]])):
            waiting.append((below + ("├ " if index else "└ "), below + ("│ " if index else "  "), child))
    return ordered


def _ticks(low: float, high: float) -> list[float]:
    powers = range(math.floor(low / math.log(10)), math.ceil(high / math.log(10)) + 1)
    for factors in ((1, 1.2, 1.5, 2, 3, 4, 5, 6, 8), (1, 2, 5), (1,)):
        values = [factor * 10.0**power for power in powers for factor in factors]
        ticks = [value for value in values if low <= math.log(value) <= high]
        if len(ticks) <= _MOST_TICKS:
            break
    return ticks
