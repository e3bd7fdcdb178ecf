"""Fits the time model's constants to measured times."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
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

    def error(self, target: Target) -> float:
        """The logarithm of the estimate over the measurement."""
        estimates_us = [workload.estimate(target).time_us for workload in self.workloads]
        return math.log(geometric_mean(estimates_us) / self.time_us)


def median_error(points: Sequence[Measured], target: Target) -> float:
    """As a factor of at least 1."""
    return math.exp(median(abs(point.error(target)) for point in points))


def fit(points: Sequence[Measured], start: Target) -> Target:
    """Gauss-Newton on the logarithms. A constant that no measurement depends on keeps its value."""
    names = list(start.time_model)
    prior = np.log([start.time_model[name] for name in names])
    ceiling = np.array([0.0 if name.endswith("_share") else np.inf for name in names])

    def target_at(logs: np.ndarray) -> Target:
        return dataclasses.replace(start, time_model=dict(zip(names, np.exp(logs).tolist(), strict=True)))

    def errors(logs: np.ndarray) -> np.ndarray:
        target = target_at(logs)
        return np.array([point.error(target) for point in points])

    def loss(logs: np.ndarray) -> float:
        softened = 2 * _OUTLIER**2 * (np.sqrt(1 + (errors(logs) / _OUTLIER) ** 2) - 1)
        return float(softened.sum() + np.square(_PRIOR * (logs - prior)).sum())

    logs = prior
    for _ in range(_STEPS):
        now = errors(logs)
        slopes = np.stack([(errors(logs + _PROBE * unit) - now) / _PROBE for unit in np.eye(len(names))], 1)
        weighted = slopes.T / np.sqrt(1 + (now / _OUTLIER) ** 2)
        step = np.linalg.solve(
            weighted @ slopes + _PRIOR**2 * np.eye(len(names)), weighted @ now + _PRIOR**2 * (logs - prior)
        )
        best = min((np.minimum(logs - share * step, ceiling) for share in _STEP_SHARES), key=loss)
        if np.abs(best - logs).max() < _PROBE / 10:
            break
        logs = best
    rounded = {name: float(f"{value:.3g}") for name, value in target_at(logs).time_model.items()}
    return dataclasses.replace(start, time_model=rounded)
