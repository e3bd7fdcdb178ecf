"""Holds a run to its minutes and dollars."""

import time

from kernelopt.records.rounds import Budget, Round, refusal_to_spend


class Spending:
    def __init__(self, budget: Budget, rounds: list[Round]) -> None:
        """`rounds` is the loop's own list. Those of an earlier sitting count too."""
        self._budget, self._rounds = budget, rounds
        self._started = time.monotonic() - sum(each.seconds for each in rounds)
        self.cut_short = ""
        """Why the run did less than its rounds and trials allow."""

    def has_time(self) -> bool:
        minutes = self._budget.minutes
        if minutes is None or not self._rounds or time.monotonic() - self._started < minutes * 60:
            return True
        self.cut_short = f"The run was cut short after its {minutes:g} minutes."
        return False

    def allows_a_call(self) -> bool:
        if self._budget.dollars is not None:
            costs = [each.proposal.exchange.cost_usd for each in self._rounds if each.proposal.exchange]
            known = [cost for cost in costs if cost is not None]
            priced = len(known) == len(costs)
            if refusal := refusal_to_spend(self._budget.dollars, sum(known), max(known, default=0), priced):
                self.cut_short = f"Model rounds were cut short: in this run, {refusal}."
                return False
        return self.has_time()
