"""The estimated time of one call on an Ascend chip, with a cold L2: its launches and its library calls."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

from kernelopt.estimate.eager import call_spread, call_us
from kernelopt.estimate.launches import TracedLaunch, Traffic, least_and_likely
from kernelopt.records.diagnosis import Diagnosis
from kernelopt.records.execution import Launch
from kernelopt.records.operator import Call, Precision
from kernelopt.records.target import Target
from kernelopt.targets.catalog import find_target

VERSION = 4
"""Raise it when a formula or a constant changes: estimates of different versions are never ranked."""
# The factor by which a kernel's estimate may be off, and wider ones where it rests on less evidence.
_SPREAD, _SCALAR_SPREAD, _WIDE_SPREAD = 1.3, 1.5, 2.0
_SPREAD_OF_A_GUESS = 4.0


@dataclass(frozen=True)
class Estimate:
    time_us: float
    range_us: tuple[float, float]
    """Four in five true times should lie in it."""
    kernels: tuple[Diagnosis, ...]
    library_us: float


class Workload:
    """What one call does. It is traced once, and can then be estimated with any constants."""

    def __init__(
        self,
        launches: Sequence[Launch],
        calls: Sequence[Call],
        least_bytes: int,
        target: Target,
        precision: Precision,
    ) -> None:
        """`least_bytes` are those of its inputs, weights and results."""
        self._launches, self.calls, self._bytes, self._precision = launches, calls, least_bytes, precision
        self._traced = {launch: least_and_likely(launch, target) for launch in set(launches)}

    @property
    def repeated_lines(self) -> set[int]:
        return {line for traced, _ in self._traced.values() for line in traced.findings.repeated_lines}

    def estimate(self, target: Target) -> Estimate:
        traced = [self._traced[launch] for launch in self._launches]
        traffic = [likely.traffic for _, likely in traced]
        traffic += [Traffic(call.bytes - call.written, call.written, 0) for call in self.calls]
        memory = _Memory(traffic, self._bytes, target)
        distinct = {launch for pair in self._traced.values() for launch in pair}
        diagnoses = {launch: launch.diagnosis(target, memory.time_us(launch.traffic)) for launch in distinct}
        cold = target.time_model["cold_us"]
        parts = [(cold / _SPREAD, cold, cold * _SPREAD)]
        for least, likely in traced:
            us, spread = diagnoses[likely].time_us, _spread(likely)
            upper_spread = spread if least is likely else _SPREAD_OF_A_GUESS
            parts.append((diagnoses[least].time_us / spread, us, us * upper_spread))
        for call, call_traffic in zip(self.calls, traffic[len(traced) :], strict=True):
            us = call_us(call, target, self._precision, memory.time_us(call_traffic))
            spread = call_spread(call)
            parts.append((us / spread, us, us * spread))
        low, time_us, high = map(sum, zip(*parts, strict=True))
        library_us = sum(part[1] for part in parts[1 + len(traced) :])
        return Estimate(time_us, (low, high), tuple(diagnoses[likely] for _, likely in traced), library_us)


def in_turn(estimates: Sequence[Estimate]) -> Estimate:
    return Estimate(
        sum(each.time_us for each in estimates),
        (sum(each.range_us[0] for each in estimates), sum(each.range_us[1] for each in estimates)),
        tuple(kernel for each in estimates for kernel in each.kernels),
        sum(each.library_us for each in estimates),
    )


def _spread(launch: TracedLaunch) -> float:
    if launch.is_mixed or launch.findings.ragged:
        return _WIDE_SPREAD
    return _SCALAR_SPREAD if launch.findings.scalar_lines else _SPREAD


class _Memory:
    """What reaches the memory behind L2, where the steps of a call hand tensors on to each other."""

    def __init__(self, steps: list[Traffic], must_move: int, target: Target) -> None:
        self._constants, self._l2 = target.time_model, target.l2_mib * 2**20
        self._rate = target.bandwidth_gb_s * 1e3 * self._constants["bandwidth_share"]
        self._fresh = min(must_move / max(sum(step.read + step.written for step in steps), 1), 1)
        read = sum(step.read * self._missing(step) for step in steps)
        # Until L2 has turned over, each new line must first write back what earlier work left there.
        self._dirty = self._constants["dirty_share"] * min(self._l2 / max(read, 1), 1)

    def time_us(self, step: Traffic) -> float:
        # What is written stays in L2, until that has to make room.
        evicted = max(1 - self._l2 * self._constants["kept_share"] / max(step.read + step.written, 1), 0)
        first = step.read * self._missing(step) * (1 + self._dirty) + step.written * max(evicted, self._dirty)
        return (first + step.again * self._constants["miss_share"]) / self._rate

    def _missing(self, step: Traffic) -> float:
        return max(self._fresh, min((step.read + step.written) / self._l2, 1))


def version_of(target: Target) -> int | None:
    """A user's own constants count as a version of their own."""
    if not target.time_model:
        return None
    if target.time_model == find_target(target.name).time_model:
        return VERSION
    return VERSION * 10**6 + zlib.crc32(repr(sorted(target.time_model.items())).encode()) % 10**6
