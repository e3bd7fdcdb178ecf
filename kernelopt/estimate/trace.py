"""Follows one program through its IR, and lists what its pipes do. Long loops are sampled."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from kernelopt.estimate.hivm import NAME, HivmOp, Values, evaluate, number
from kernelopt.estimate.work import Work, masked_sizes, view_of, work_of
from kernelopt.records.target import Target

# A `while` loop that has not ended by then counts as one that data ends.
_MOST_TRIPS = 1 << 40
# Of the outer one of two loops, so many trips are sampled, because the inner one's length may vary.
_OUTER_SAMPLES = 3


class Signal(NamedTuple):
    """One pipe sets a flag, or another waits for it. With no flag, `pipe` waits for all that `other` does."""

    waits: bool
    pipe: str
    other: str
    flag: int | None = None


class Repeat(NamedTuple):
    """Trips of a loop that stand for `times` as many."""

    steps: "Steps"
    times: float


Steps = list[Work | Signal | Repeat]


@dataclass
class Findings:
    scalar_lines: set[int] = field(default_factory=set)
    repeated_lines: set[int] = field(default_factory=set)
    unknown_lines: set[int] = field(default_factory=set)
    """Loops whose trip count depends on data."""
    table_trips: float = 0
    """How many trips take such a loop along a whole row of a page table."""
    double_buffered: bool = False
    ragged: bool = False
    """The cube loads from a ragged matrix."""


class Tracer:
    def __init__(self, target: Target, unknown_trips: int, row_bytes: dict[str, int]) -> None:
        self.findings = Findings()
        self._target, self._unknown_trips, self._row_bytes = target, unknown_trips, row_bytes
        self._program = 0

    def program(self, function: HivmOp, arguments: Values, index: int) -> Steps:
        self._program = index
        return self._block(function.regions[0], dict(arguments), 0)

    def _block(self, ops: list[HivmOp], values: Values, depth: int) -> Steps:
        steps: Steps = []
        arithmetic = 0
        for op in ops:
            if op.name.startswith(("arith.", "affine.", "math.")):
                values[op.result] = evaluate(op, values)
                if op.kind != "constant":
                    arithmetic += 1
            elif op_steps := self._steps(op, values, depth):
                if arithmetic:
                    steps.append(Work("S", arithmetic))
                steps += op_steps
                arithmetic = 0
        return [*steps, Work("S", arithmetic)] if arithmetic else steps

    def _steps(self, op: HivmOp, values: Values, depth: int) -> Steps:
        values[op.result] = None
        if op.name in ("scf.for", "scf.while"):
            return (self._for if op.kind == "for" else self._while)(op, values, depth)
        if op.regions:
            return self._branch(op, values, depth)
        if op.kind in ("set_flag", "wait_flag", "pipe_barrier"):
            return _signals(op, values)
        if op.kind in ("get_block_idx", "get_sub_block_idx"):
            values[op.result] = self._program if op.kind == "get_block_idx" else 0
        elif work := work_of(op, values, self._target):
            self.findings.ragged |= work.ragged
            return _around_matmul(op, work, values) if work.pipe == "M" else [work]
        elif op.name.startswith("memref."):
            values[op.result] = view = view_of(op, values)
            values |= masked_sizes(op, view, values)
        return []

    def _branch(self, op: HivmOp, values: Values, depth: int) -> Steps:
        taken = number(op.operands[0], values) if op.name == "scf.if" else None
        if taken is None:
            return max((self._block(region, values, depth) for region in op.regions), key=len)
        otherwise = op.regions[1] if len(op.regions) > 1 else []
        region = op.regions[0] if taken else otherwise
        steps = self._block(region, values, depth)
        _give(op, _yielded(region, values), values)
        return steps

    def _for(self, op: HivmOp, values: Values, depth: int) -> Steps:
        variable, *bounds = op.operands[:4]
        start, stop, step = (number(name, values) for name in bounds)
        trips = None if start is None or stop is None or not step else len(range(start, stop, step))
        names, first = _carried(op, values, skip=1)

        def run(trip: int, carried: list[object], scope: Values) -> Steps:
            scope |= dict(zip(names, carried, strict=True))
            scope[variable] = None if start is None or not step else start + trip * step
            return self._block(op.regions[0], scope, depth + 1)

        probe = dict(values)
        counting = any(isinstance(value, int) for value in first)
        if counting:
            run(0, first, probe)
        carried_at = _extrapolation(first, _yielded(op.regions[0], probe) if counting else first)
        steps = self._sampled(op, trips, depth, lambda trip: run(trip, carried_at(trip), dict(values)))
        _give(op, carried_at(trips) if trips is not None else [], values)
        return steps

    def _while(self, op: HivmOp, values: Values, depth: int) -> Steps:
        (test, body), (names, first) = op.regions, _carried(op, values, skip=0)

        def run(carried: list[object], whole: bool) -> tuple[Steps, Values]:
            scope = values | dict(zip(names, carried, strict=True))
            steps = self._block(test, scope, depth + 1)
            holds, *passed = _yielded(test, scope)
            scope |= dict(zip(op.block_arguments, passed, strict=False)) | {"holds": holds}
            return steps + (self._block(body, scope, depth + 1) if whole else []), scope

        def following(carried: list[object]) -> list[object]:
            return _yielded(body, run(carried, True)[1])

        def holds_in(trip: int) -> object:
            return run(carried_at(trip), False)[1]["holds"]

        carried_at = _extrapolation(first, following(first))
        trips = _MOST_TRIPS
        if holds_in(1) is not None and _counts(following(carried_at(1))) == _counts(carried_at(2)):
            trips = bisect_left(range(_MOST_TRIPS), True, key=lambda trip: not holds_in(trip))
        known = None if trips == _MOST_TRIPS else trips
        return self._sampled(op, known, depth, lambda trip: run(carried_at(trip), True)[0])

    def _sampled(self, op: HivmOp, trips: int | None, depth: int, run: Callable[[int], Steps]) -> Steps:
        """The first trip fills the pipes and the last is often short. A few others stand for the rest."""
        guess = self._unknown_trips
        if trips is None:
            self.findings.unknown_lines.add(op.line)
            # The guess is for a whole nest of such loops.
            trips, self._unknown_trips = guess, 1
            self._note_tables(run(0))
        elif trips > 1:
            self._note_repeats(op)
        # Double buffers take turns, so an inner loop is sampled in pairs.
        together = 2 if op.loop_depth == 1 else 1
        samples = _OUTER_SAMPLES if depth == 0 and op.loop_depth == 2 else 1
        if trips <= 2 + together * samples:
            steps = [step for trip in range(trips) for step in run(trip)]
        else:
            steps = run(0)
            for sample in range(samples):
                middle = max((trips - 2) * (2 * sample + 1) // (2 * samples), 1)
                if together == 2 and middle % 2 == 0:
                    middle += 1
                taken = [step for trip in range(together) for step in run(middle + trip)]
                steps.append(Repeat(taken, (trips - 2) / together / samples))
            steps += run(trips - 1)
        self._unknown_trips = guess
        return steps

    def _note_tables(self, trip: Steps) -> None:
        for (tensor, writes), count in moved(trip).items():
            if count and not writes:
                along = self._row_bytes.get(tensor, 0) / count
                self.findings.table_trips = max(self.findings.table_trips, along)

    def _note_repeats(self, op: HivmOp) -> None:
        body = op.regions[-1]
        self.findings.repeated_lines.add(op.line)
        self.findings.double_buffered |= any("hivm.multi_buffer" in inner.text for inner in body)
        stores = any(inner.name == "memref.store" for inner in body)
        if stores and not any(inner.name.startswith("hivm.hir.v") for inner in body):
            self.findings.scalar_lines.add(op.line)


def moved(steps: Steps) -> Counter[tuple[str, bool]]:
    """Bytes by the tensor, and by whether they are written."""
    total: Counter[tuple[str, bool]] = Counter()
    for step in steps:
        if isinstance(step, Repeat):
            total.update({key: int(count * step.times) for key, count in moved(step.steps).items()})
        elif isinstance(step, Work) and step.bytes:
            total[step.tensor, step.writes] += int(step.bytes)
    return total


def _signals(op: HivmOp, values: Values) -> Steps:
    # What feeds the cube from L1 is taken as part of it.
    pipes = [name.replace("MTE1", "M") for name in re.findall(r"PIPE_(\w+)", op.text)]
    if op.kind == "pipe_barrier":
        return [Signal(True, "S" if pipes[0] == "ALL" else pipes[0], pipes[0])]
    fixed = re.search(r"EVENT_ID(\d+)", op.text)
    flag = int(fixed[1]) if fixed else number(op.operands[0], values)
    if flag is None:
        return []
    if op.kind == "wait_flag":
        return [Signal(True, pipes[1], pipes[0], flag)]
    return [Signal(False, pipes[0], pipes[1], flag)]


def _around_matmul(op: HivmOp, work: Work, values: Values) -> Steps:
    """It waits for its operands itself, and says when their buffers are free."""
    names = re.findall(NAME, op.text.partition("sync_related_args")[2])[2:4]
    flags = [flag for name in names if (flag := number(name, values)) is not None and flag >= 0]
    return [Signal(True, "M", "MTE2"), work, *(Signal(False, "M", "MTE2", flag) for flag in flags)]


def _carried(op: HivmOp, values: Values, skip: int) -> tuple[list[str], list[object]]:
    pairs = re.findall(rf"({NAME}) = ({NAME})", op.text)[skip:]
    return [name for name, _ in pairs], [values.get(initial) for _, initial in pairs]


def _yielded(region: list[HivmOp], values: Values) -> list[object]:
    ends = region and region[-1].name in ("scf.yield", "scf.condition")
    return [values.get(name) for name in region[-1].operands] if ends else []


def _give(op: HivmOp, results: list[object], values: Values) -> None:
    for position, result in enumerate(results):
        values[op.result] = values[f"{op.result}#{position}"] = result


def _counts(carried: list[object]) -> list[object]:
    return [value if isinstance(value, int) else None for value in carried]


def _extrapolation(first: list[object], second: list[object]) -> Callable[[int], list[object]]:
    """What a loop carries into any trip, if each integer grows by what it grew in the first."""

    def extrapolated(before: object, after: object, trip: int) -> object:
        if isinstance(before, int) and trip:
            return before + (after - before) * trip if isinstance(after, int) else None
        return before

    return lambda trip: [extrapolated(*pair, trip) for pair in zip(first, second, strict=True)]
