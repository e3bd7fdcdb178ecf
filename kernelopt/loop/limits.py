"""Decides when a run has done enough, and says why."""

import math
import time
from collections.abc import Callable

from kernelopt.records.exchange import Exchange
from kernelopt.records.rounds import Budget, Round, Stop, best_of, model_rounds, refusal_to_spend


class Limits:
    def __init__(self, budget: Budget, rounds: list[Round], others: Callable[[], list[Exchange]]) -> None:
        """`rounds` is the loop's own list, with those of earlier sittings. `others` are calls in no round."""
        self._budget, self._rounds, self._others = budget, rounds, others
        self._started = time.monotonic() - sum(each.seconds for each in rounds)
        self.stop: Stop | None = None

    def allow_a_trial(self) -> bool:
        return self._unless(self._out_of_time() or self._fast_enough())

    def allow_a_call(self) -> bool:
        """For a call that is no round."""
        return not self._out_of_time() and all(count > 0 for count, _ in self._affordable())

    def room(self) -> int:
        """How many model rounds may be under way at once."""
        left = self._budget.rounds - len(model_rounds(self._rounds))
        counts = [(left, Stop("rounds", "")), *self._affordable()]
        spent = next((stop for count, stop in counts if count <= 0), None)
        stop = self._fast_enough() or spent or self._out_of_time() or self._near_the_floor()
        return int(min(count for count, _ in counts)) if self._unless(stop) else 0

    def _unless(self, stop: Stop | None) -> bool:
        self.stop = stop or self.stop
        return stop is None

    def _affordable(self) -> list[tuple[float, Stop]]:
        """For each budget, the calls that it can still pay for if each is as dear as the dearest so far."""
        made = [each.proposal.exchange for each in self._rounds if each.proposal.exchange] + self._others()
        found, cut = [], "Model rounds were cut short: in this run,"
        if (dollars := self._budget.dollars) is not None:
            costs = [each.cost_usd for each in made if each.cost_usd is not None]
            refusal = refusal_to_spend(dollars, sum(costs), max(costs, default=0), len(costs) == len(made))
            found.append(
                (0 if refusal else max(_calls(dollars, costs), 1), Stop("dollars", f"{cut} {refusal}."))
            )
        if (tokens := self._budget.tokens) is not None:
            stop = Stop("tokens", f"{cut} the budget of {tokens:,} tokens is spent.")
            found.append((_calls(tokens, [each.tokens for each in made]), stop))
        return found

    def _out_of_time(self) -> Stop | None:
        minutes = self._budget.minutes
        if minutes is None or not self._rounds or time.monotonic() - self._started < minutes * 60:
            return None
        return Stop("time", f"The run was cut short after its {minutes:g} minutes.")

    def _fast_enough(self) -> Stop | None:
        best, wanted = best_of(self._rounds), self._budget.speedup
        if not (best and wanted and (best.verdict.speedup or 0) >= wanted):
            return None
        return Stop("speedup", f"The run stopped because it had reached a speed-up of {wanted:g}.")

    def _near_the_floor(self) -> Stop | None:
        best, times = best_of(self._rounds), self._budget.floor
        timing = best.verdict.timing if best else None
        if not (timing and timing.time_us <= timing.floor_us * times):
            return None
        return Stop("floor", f"Model rounds stopped because the kernel is within {times:g} times the floor.")


def _calls(limit: float, costs: list[float]) -> float:
    if not any(costs):
        # The first answer shows what a call costs.
        return int(limit > 0)
    return math.floor((limit - sum(costs)) / max(costs))
