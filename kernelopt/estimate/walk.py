"""Follows one program through its IR, and adds up the time on each pipe."""

import math
import re
from dataclasses import dataclass, field

from kernelopt.estimate.hivm import NAME, Op, Values, evaluate, number
from kernelopt.records.target import Target

PIPES = ("memory", "vector", "cube", "scalar")
_TYPE = re.compile(r"memref<((?:[\d?]+x)*)[a-z]+(\d+)")
_TRANSFERS = {"load", "store", "nd2nz", "nz2nd", "fixpipe"}
# Passes over the data that an instruction takes, where it is more than one. Assumed.
_PASSES = {
    "vdiv": 4,
    "vsqrt": 4,
    "vrsqrt": 2,
    "vrec": 2,
    "vexp": 2,
    "vln": 2,
    "vreduce": 2,
    "vsel": 2,
    "vtranspose": 4,
}


@dataclass(frozen=True)
class Window:
    """The part of a tensor that a transfer touches."""

    sizes: tuple[int, ...]
    strides: tuple[int | None, ...]

    @property
    def run(self) -> int:
        """Elements in one contiguous piece."""
        run = 1
        for size, stride in zip(self.sizes[::-1], self.strides[::-1], strict=False):
            if size > 1 and stride != run:
                break
            run *= size
        return max(run, 1)


@dataclass
class Findings:
    scalar_lines: set[int] = field(default_factory=set)
    repeated_lines: set[int] = field(default_factory=set)
    unknown_lines: set[int] = field(default_factory=set)
    """Loops whose trip count depends on data. They are counted once."""
    overlapped: bool = False


class Cost(dict[str, float]):
    """Microseconds on each pipe, `elapsed` microseconds, and `bytes` moved."""

    def __missing__(self, key: str) -> float:
        return 0.0

    def add(self, other: "Cost") -> None:
        for key, value in other.items():
            self[key] += value

    def times(self, factor: float) -> "Cost":
        return Cost({key: value * factor for key, value in self.items()})


class Walk:
    def __init__(self, target: Target, bytes_per_us: float) -> None:
        self.findings = Findings()
        self._target, self._constants, self._rate = target, target.time_model, bytes_per_us
        self._program = 0

    def program(self, function: Op, arguments: list[int | None], index: int) -> Cost:
        self._program = index
        # The compiler puts arguments of its own first.
        names = re.findall(r"(%arg\d+):", function.text)
        return self._block(function.regions[0], dict(zip(names[::-1], arguments[::-1], strict=False)))

    def _block(self, ops: list[Op], values: Values) -> Cost:
        total = Cost()
        for op in ops:
            if op.name == "scf.for":
                total.add(self._loop(op, values))
            elif op.regions:
                total.add(self._branch(op, values))
            else:
                total.add(self._simple(op, values))
        return total

    def _branch(self, op: Op, values: Values) -> Cost:
        values[op.result] = None
        if op.name == "scf.while":
            self.findings.unknown_lines.add(op.line)
        taken = number(op.operands[0], values) if op.name == "scf.if" else None
        regions = op.regions if taken is None else op.regions[:1] if taken else op.regions[1:]
        costs = [self._block(region, values) for region in regions]
        if taken is not None and regions and regions[0] and regions[0][-1].name == "scf.yield":
            for position, name in enumerate(regions[0][-1].operands):
                values[op.result] = values[f"{op.result}#{position}"] = values.get(name)
        return max(costs, key=lambda cost: cost["elapsed"], default=Cost())

    def _loop(self, op: Op, values: Values) -> Cost:
        variable, *bounds = op.operands[:4]
        start, stop, step = (number(name, values) for name in bounds)
        for carried, initial in re.findall(rf"({NAME}) = ({NAME})", op.text)[1:]:
            values[carried] = values.get(initial)
        if start is None or stop is None or not step:
            self.findings.unknown_lines.add(op.line)
            start, stop, step = start or 0, (start or 0) + 1, 1
        trips = range(start, stop, step)
        body = op.regions[0]
        if len(trips) > 1:
            self.findings.repeated_lines.add(op.line)
            stores = any(each.name == "memref.store" for each in body)
            if stores and not any(each.name.startswith("hivm.hir.v") for each in body):
                self.findings.scalar_lines.add(op.line)
        total = Cost()
        # The last trip is often a short one; the middle one stands for all before it.
        for index, count in ((len(trips) // 2 - 1, len(trips) - 1), (-1, min(len(trips), 1))):
            if count > 0:
                total.add(self._block(body, values | {variable: trips[index]}).times(count))
        if len(trips) > 1 and any("hivm.multi_buffer" in each.text for each in body):
            # With double buffering the busiest pipe sets the pace, after one trip to fill the pipeline.
            self.findings.overlapped = True
            busiest = max(total[pipe] for pipe in PIPES)
            total["elapsed"] = busiest + (total["elapsed"] - busiest) / len(trips)
        values[op.result] = None
        return total

    def _simple(self, op: Op, values: Values) -> Cost:
        kind = op.name.rpartition(".")[2]
        values[op.result] = None
        if op.name.startswith(("arith.", "affine.", "math.")):
            values[op.result] = evaluate(op, values)
            return self._cycles("scalar", kind != "constant")
        if op.name in ("memref.load", "memref.store"):
            return self._cycles(
                "scalar", self._constants[f"scalar_{'global' if '<gm>' in op.text else 'access'}_cycles"]
            )
        if op.name.startswith("memref."):
            values[op.result] = _window(kind, op, values)
        elif kind in ("get_block_idx", "get_sub_block_idx"):
            values[op.result] = self._program if kind == "get_block_idx" else 0
        elif kind in _TRANSFERS:
            return self._transfer(op, values)
        elif kind.lower().endswith("mmadl1"):
            m, k, n = (-(-(number(name, values) or 1) // 16) * 16 for name in op.operands[3:6])
            bits = _shapes(op.text)[0][1]
            rate = (
                self._target.matrix_tflops["float32" if bits == 32 else "half"]
                * 1e6
                / self._target.cube_cores
            )
            return Cost(cube=2 * m * k * n / rate, elapsed=2 * m * k * n / rate)
        elif op.name.startswith("hivm.hir.v") or kind == "copy":
            size = max((math.prod(shape) * bits / 8 for shape, bits in _shapes(op.text)), default=0)
            passes = _PASSES.get(kind, 1) * size / self._constants["vector_bytes_per_cycle"]
            return self._cycles("vector", self._constants["vector_issue_cycles"] + passes)
        return Cost()

    def _transfer(self, op: Op, values: Values) -> Cost:
        sides = re.findall(rf"(?:ins|outs)\(({NAME})[^:]*: (memref<[^)]*)\)", op.text)
        name, kind = next((side for side in sides if "<gm>" in side[1]), ("", ""))
        if not name:
            return Cost()
        shape, bits = _shapes(kind)[0]
        window = values.get(name)
        elements, run = (
            (math.prod(window.sizes), window.run) if isinstance(window, Window) else (math.prod(shape),) * 2
        )
        moved = elements * bits / 8
        padded = moved * max(self._constants["burst_bytes"] / (run * bits / 8), 1)
        busy = max(
            moved / self._rate,
            padded / (self._constants["core_gb_s"] * 1e3),
            self._constants["transfer_us"] / 2,
        )
        return Cost(memory=busy, elapsed=busy + self._constants["transfer_us"], bytes=moved)

    def _cycles(self, pipe: str, cycles: float) -> Cost:
        return Cost({pipe: cycles / self._target.mhz, "elapsed": cycles / self._target.mhz})


def _shapes(text: str) -> list[tuple[list[int], int]]:
    """The shape and the bits of each memref type, with unknown sizes as 1."""
    return [
        ([int(size) for size in re.findall(r"\d+", sizes)], int(bits)) for sizes, bits in _TYPE.findall(text)
    ]


def _window(kind: str, op: Op, values: Values) -> Window | None:
    lists = [
        [number(item, values) for item in each.split(",")] for each in re.findall(r"\[([^][]*)\]", op.text)
    ]
    source = values.get(op.operands[0]) if op.operands else None
    if kind == "reinterpret_cast" and None not in lists[1]:
        return Window(tuple(size or 0 for size in lists[1]), tuple(lists[2]))
    if not isinstance(source, Window):
        return None
    if kind == "subview" and len(lists[1]) == len(source.sizes):
        sizes = (
            whole if size is None else max(size, 0)
            for size, whole in zip(lists[1], source.sizes, strict=True)
        )
        return Window(tuple(sizes), source.strides)
    if kind == "subview":
        return (
            Window((math.prod(max(size or 0, 0) for size in lists[1]),), (1,))
            if None not in lists[1]
            else None
        )
    return source
