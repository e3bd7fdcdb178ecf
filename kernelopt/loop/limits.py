"""Decides when a run has done enough, and says why."""

import math
import time
from collections.abc import Callable

from kernelopt.records.exchange import Exchange
from kernelopt.records.rounds import Round, Stop, best_of, exchanges_of, model_rounds, refusal_to_spend
from kernelopt.settings import Settings


class Limits:
    def __init__(self, settings: Settings, rounds: list[Round], others: Callable[[], list[Exchange]]) -> None:
        """`rounds` is the loop's list, with those from before a resume. `others` are calls in no round."""
        self._settings, self._rounds, self._others = settings, rounds, others
        self._started = time.monotonic() - sum(round_.seconds for round_ in rounds)
        self.stop: Stop | None = None

    def allow_a_trial(self) -> bool:
        return self._may_go_on(self._out_of_time() or self._fast_enough())

    def allow_a_call(self) -> bool:
        """For a model call outside the rounds."""
        return not self._out_of_time() and all(count > 0 for count, _ in self._affordable())

    def room(self) -> int:
        """How many model rounds may be under way at once."""
        left = self._settings.rounds - len(model_rounds(self._rounds))
        counts = [(left, Stop("rounds", "")), *self._affordable()]
        spent = next((stop for count, stop in counts if count <= 0), None)
        stop = self._fast_enough() or spent or self._out_of_time() or self._near_the_floor()
        return int(min(count for count, _ in counts)) if self._may_go_on(stop) else 0

    def _may_go_on(self, stop: Stop | None) -> bool:
        self.stop = stop or self.stop
        return stop is None

    def _affordable(self) -> list[tuple[float, Stop]]:
        """For each budget, the calls that it can still pay for if each costs the most that one has so far."""
        calls = exchanges_of(self._rounds) + self._others()
        budgets, cut = [], "Model rounds were cut short: in this run,"
        if (dollars := self._settings.run_dollars) is not None:
            costs = [call.cost_usd for call in calls if call.cost_usd is not None]
            refusal = refusal_to_spend(dollars, sum(costs), max(costs, default=0), len(costs) == len(calls))
            count = 0 if refusal else max(_calls_within(dollars, costs), 1)
            budgets.append((count, Stop("dollars", f"{cut} {refusal}.")))
        if (tokens := self._settings.run_tokens) is not None:
            stop = Stop("tokens", f"{cut} the budget of {tokens:,} tokens is spent.")
            budgets.append((_calls_within(tokens, [call.tokens for call in calls]), stop))
        return budgets

    def _out_of_time(self) -> Stop | None:
        minutes = self._settings.run_minutes
        if minutes is None or not self._rounds or time.monotonic() - self._started < minutes * 60:
            return None
        return Stop("time", f"The run was cut short after its {minutes:g} minutes.")

    def _fast_enough(self) -> Stop | None:
        best, wanted = best_of(self._rounds), self._settings.stop_speedup
        if not (best and wanted and (best.verdict.speedup or 0) >= wanted):
            return None
        return Stop("speedup", f"The run stopped because it had reached a speed-up of {wanted:g}.")

    def _near_the_floor(self) -> Stop | None:
        best, times = best_of(self._rounds), self._settings.stop_floor
        timing = best.verdict.timing if best else None
        if not timing or timing.below_floor or timing.time_us > timing.floor_us * times:
            return None
        return Stop("floor", f"Model rounds stopped because the kernel is within {times:g} times the floor.")


def _calls_within(limit: float, costs: list[float]) -> float:
    if not any(costs):
        # The first answer shows what a call costs.
        return 1 if limit > 0 else 0
    return math.floor((limit - sum(costs)) / max(costs))
