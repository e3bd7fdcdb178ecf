"""Fits the time model's constants to measured times."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import geometric_mean, median

import numpy as np

from kernelopt.estimate.model import Workload
from kernelopt.records.target import Target

# How firmly a constant stays where it was. Doubling one must explain about as much as a 15% error.
_PRIOR = 0.2
# Past this error in the logarithm, a measurement pulls no harder.
_OUTLIER = 0.15
# The most steps of a fit, and the change of a logarithm by which slopes are taken.
_STEPS, _PROBE = 12, 0.03
# The best of these shares of each step is taken.
_STEP_SHARES = (0, 1, 0.5, 0.2)


@dataclass(frozen=True)
class Measured:
    workloads: tuple[Workload, ...]
    """One for each case."""
    time_us: float
    """Their geometric mean."""
    chip: str

    def error(self, target: Target) -> float:
        """The logarithm of the estimate over the measurement."""
        estimates_us = [workload.estimate(target).time_us for workload in self.workloads]
        return math.log(geometric_mean(estimates_us) / self.time_us)


def median_error(points: Sequence[Measured], target: Target) -> float:
    """As a factor of at least 1."""
    return math.exp(median(abs(point.error(target)) for point in points))


def fit(points: Sequence[Measured], starts: Sequence[Target]) -> dict[str, Target]:
    """Gauss-Newton on the logarithms. A constant that no measurement depends on keeps its value.

    The chips share each constant that they start with the same value of.
    """
    keys = list(dict.fromkeys(item for start in starts for item in start.time_model.items()))
    prior = np.log([value for _, value in keys])
    ceiling = np.array([0.0 if name.endswith("_share") else np.inf for name, _ in keys])

    def targets_at(logs: np.ndarray, digits: int = 12) -> dict[str, Target]:
        values = {key: float(f"{value:.{digits}g}") for key, value in zip(keys, np.exp(logs), strict=True)}
        tables = ({key[0]: values[key] for key in start.time_model.items()} for start in starts)
        return {
            start.name: replace(start, time_model=table) for start, table in zip(starts, tables, strict=True)
        }

    def errors(logs: np.ndarray, places: Sequence[int] = range(len(points))) -> np.ndarray:
        targets = targets_at(logs)
        return np.array([points[at].error(targets[points[at].chip]) for at in places])

    def loss(logs: np.ndarray) -> float:
        softened = 2 * _OUTLIER**2 * (np.sqrt(1 + (errors(logs) / _OUTLIER) ** 2) - 1)
        return float(softened.sum() + np.square(_PRIOR * (logs - prior)).sum())

    # Most measurements depend on few constants.
    logs, at_start = prior, errors(prior)
    moved = [np.flatnonzero(errors(prior + unit) != at_start).tolist() for unit in np.eye(len(keys))]
    for _ in range(_STEPS):
        now, slopes = errors(logs), np.zeros((len(points), len(keys)))
        for column, (unit, places) in enumerate(zip(np.eye(len(keys)), moved, strict=True)):
            slopes[places, column] = (errors(logs + _PROBE * unit, places) - now[places]) / _PROBE
        weighted = slopes.T / np.sqrt(1 + (now / _OUTLIER) ** 2)
        step = np.linalg.solve(
            weighted @ slopes + _PRIOR**2 * np.eye(len(keys)), weighted @ now + _PRIOR**2 * (logs - prior)
        )
        best = min((np.minimum(logs - share * step, ceiling) for share in _STEP_SHARES), key=loss)
        if np.abs(best - logs).max() < _PROBE / 10:
            break
        logs = best
    return targets_at(logs, digits=3)
