"""The dollars and the request rate that all workers of a batch share."""

import time
from collections.abc import Callable
from functools import partial

from sqlalchemy import Connection, Float, Select, cast, delete, extract, func, select, update

from kernelopt.errors import EnvironmentTrouble, OutOfBudget
from kernelopt.history.database import Database
from kernelopt.history.queue import Claim
from kernelopt.history.rows import insert_once
from kernelopt.history.tables import batches, charges, jobs
from kernelopt.records.exchange import Completion
from kernelopt.records.rounds import new_id, refusal_to_spend

_WAIT_SECONDS = 0.5
# All calls, and those with a known cost.
_CALL_COUNTS = func.count(), func.count(charges.c.cost_usd)


class Ledger:
    def __init__(self, claim: Claim, batch: str, dollars: float | None, per_minute: float | None) -> None:
        self._claim, self._batch, self._dollars, self._per_minute = claim, batch, dollars, per_minute
        self.refusal = ""

    def pay_for(self, call: Callable[[], Completion]) -> Completion:
        """Sets money aside, waits for its turn, calls, and books the true cost. Raises OutOfBudget."""
        charge = new_id()
        while wait := self._claim.write(partial(self._reserve, charge)):
            time.sleep(wait)
        this_charge = charges.c.id == charge
        try:
            completion = call()
        except EnvironmentTrouble:
            self._claim.database.execute(delete(charges).where(this_charge))
            raise
        # Whoever holds the job by now, the money is spent.
        booking = update(charges).where(this_charge).values(cost_usd=completion.cost_usd, answered=True)
        self._claim.database.execute(booking)
        return completion

    def _reserve(self, charge: str, connection: Connection) -> float:
        """The seconds to wait before asking again, or 0 if the call may be made now."""
        others = _charges(self._batch).where(charges.c.id != charge)
        answered = others.where(charges.c.answered)
        statistics = answered.with_only_columns(*_CALL_COUNTS, func.max(charges.c.cost_usd))
        count, priced, highest_cost = connection.execute(statistics).one()
        if self._dollars is not None:
            spent = connection.scalar(others.with_only_columns(func.sum(charges.c.cost_usd))) or 0.0
            refusal = refusal_to_spend(self._dollars, spent, highest_cost or 0.0, priced == count)
            in_flight = others.where(~charges.c.answered, charges.c.owner == jobs.c.owner)
            # A call in flight will show what a call costs, or may leave more than was set aside.
            if (refusal or not count) and connection.execute(in_flight.limit(1)).first():
                return _WAIT_SECONDS
            if refusal:
                self.refusal = f"Model rounds were cut short: in this batch, {refusal}."
                raise OutOfBudget(self.refusal)
        if self._per_minute:
            batch, clock = batches.c.id == self._batch, _clock(connection)
            turn: float = connection.execute(select(batches.c.next_request).where(batch)).scalar_one()
            if turn > clock:
                return turn - clock
            next_turn = clock + 60 / self._per_minute
            connection.execute(update(batches).where(batch).values(next_request=next_turn))
        row = {"id": charge, "job": self._claim.job, "owner": self._claim.owner}
        insert_once(connection, charges, **row, cost_usd=highest_cost, answered=False)
        return 0.0


def spending(database: Database, batch: str) -> tuple[int, int, float]:
    """The model calls, those of them with no known cost, and the dollars."""
    totals = _charges(batch).with_only_columns(*_CALL_COUNTS, func.sum(charges.c.cost_usd))
    count, priced, dollars = database.rows(totals)[0]
    return count, count - priced, dollars or 0.0


def _charges(batch: str) -> Select[str]:
    return select(charges.c.id).select_from(charges.join(jobs)).where(jobs.c.batch == batch)


def _clock(connection: Connection) -> float:
    """The server's, because the clocks of several machines can differ."""
    if connection.dialect.name != "postgresql":
        return time.time()
    epoch = cast(extract("epoch", func.clock_timestamp()), Float)
    return float(connection.execute(select(epoch)).scalar_one())
