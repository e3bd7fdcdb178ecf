"""The geometry of the pages' drawings. The templates turn it into SVG."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

Row = dict[str, Any]
WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 1000, 280, 52, 840, 16, 226
_LABEL_HEIGHT = 15


@dataclass(frozen=True)
class Level:
    name: str
    speedup: float
    y: float
    label_y: float


@dataclass(frozen=True)
class Progress:
    """A run's speed-up by round, on a logarithmic scale."""

    points: list[tuple[Row, float, float | None]]
    """A round that has no time has no height."""
    best_line: str
    levels: list[Level]
    ticks: list[tuple[float, float]]


def progress(rounds: list[Row], best: Row) -> Progress:
    timing = best["verdict"]["timing"]
    unit = timing["time_us"] * timing["speedup"]
    named = {name: unit / us for name, us in (timing["baseline_us"] | {"floor": timing["floor_us"]}).items()}
    values = [*named.values(), *(each["speedup"] for each in rounds if each["speedup"])]
    low, high = math.log(min(values) / 1.1), math.log(max(values) * 1.1)

    def y(speedup: float) -> float:
        return round(BOTTOM - (math.log(speedup) - low) / (high - low) * (BOTTOM - TOP), 1)

    step = (RIGHT - LEFT) / len(rounds)
    points = [
        (each, round(LEFT + (at + 0.5) * step, 1), y(each["speedup"]) if each["speedup"] else None)
        for at, each in enumerate(rounds)
    ]
    line, record = "", math.inf
    for _, x, height in points:
        if height is not None and height < record:
            line, record = f"{line} H{x} V{height}" if line else f"M{x} {height}", height
    levels: list[Level] = []
    for name, speedup in sorted(named.items(), key=lambda item: -item[1]):
        below = levels[-1].label_y + _LABEL_HEIGHT if levels else 0
        levels.append(Level(name, speedup, y(speedup), max(y(speedup), below)))
    return Progress(points, f"{line} H{RIGHT}", levels, [(tick, y(tick)) for tick in _ticks(low, high)])


def sparkline(times_us: list[float], width: int, height: int) -> list[tuple[float, float]]:
    """Faster is higher. The scale covers at least a fifth, so that noise looks flat."""
    logs = [math.log(us) for us in times_us]
    middle, span = (max(logs) + min(logs)) / 2, max(max(logs) - min(logs), 0.2)
    step = (width - 8) / max(len(logs) - 1, 1)
    return [
        (
            round(width - 4 - (len(logs) - 1 - at) * step, 1),
            round(height / 2 + (each - middle) / span * (height - 8), 1),
        )
        for at, each in enumerate(logs)
    ]


def tree(rounds: list[Row]) -> list[tuple[str, Row]]:
    """Each round below its parent, with the lines that lead to it."""
    own, children = {each["id"] for each in rounds}, defaultdict(list)
    for each in rounds:
        children[each["parent"] if each["parent"] in own else None].append(each)
    found, waiting = [], [("", "", each) for each in reversed(children[None])]
    while waiting:
        lines, below, one = waiting.pop()
        found.append((lines, one))
        for at, child in enumerate(reversed(children[one["id"]])):
            waiting.append((below + ("├ " if at else "└ "), below + ("│ " if at else "  "), child))
    return found


def _ticks(low: float, high: float) -> list[float]:
    powers = range(math.floor(low / math.log(10)), math.ceil(high / math.log(10)) + 1)
    for factors in ((1, 1.2, 1.5, 2, 3, 4, 5, 6, 8), (1, 2, 5), (1,)):
        ticks = [
            each * 10.0**power
            for power in powers
            for each in factors
            if low <= math.log(each * 10.0**power) <= high
        ]
        if len(ticks) <= 7:
            break
    return ticks
