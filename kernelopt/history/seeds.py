"""What earlier tuning of similar operators found."""

from sqlalchemy import func, select

from kernelopt.history.database import Database
from kernelopt.history.filters import written_in
from kernelopt.history.tables import rounds, runs, trials
from kernelopt.records.operator import Operator
from kernelopt.records.rounds import Seeds

_MOST_CONFIGS = 50


def tuning_seeds(database: Database, run: str, operator: Operator, target: str, language: str) -> Seeds:
    alike = (
        select(trials.c.config)
        .select_from(trials.join(rounds).join(runs))
        .where(runs.c.signature == operator.signature, runs.c.dtype == operator.dtype)
        .where(runs.c.target == target, runs.c.id != run, written_in(language))
    )
    same = runs.c.operator_hash == operator.identity
    time_ratio = trials.c.time_us / rounds.c.time_us
    gains = alike.where(trials.c.time_us < rounds.c.time_us).order_by(same.desc(), time_ratio)
    (tried,) = database.rows(alike.where(same).with_only_columns(func.count()))[0]
    return Seeds([row.config for row in database.rows(gains.limit(_MOST_CONFIGS))], tried)
