"""What a run or a deployment takes from earlier runs: best kernels, and configs to tune from."""

from sqlalchemy import func, select

from kernelopt.errors import BadInput
from kernelopt.history.database import Database
from kernelopt.history.filters import written_in
from kernelopt.history.rows import round_of, run_of, storable_text
from kernelopt.history.tables import batches, bests, jobs, rounds, runs, trials
from kernelopt.records.network import graph_key
from kernelopt.records.operator import Operator
from kernelopt.records.rounds import Round, Setting
from kernelopt.records.stored import StoredRun

_MOST_SEEDS, _MOST_RELATIVES = 50, 500
_BEST_ROUNDS = select(rounds).join(runs).where(rounds.c.id.in_(select(bests.c.round)))


def previous_best(
    database: Database,
    operator: Operator,
    target: str,
    rules: str,
    evidence: str,
    time_model: int | None = None,
) -> Round | None:
    same = {"operator_hash": operator.identity, "target": target, "rules": rules, "evidence": evidence}
    statement = _BEST_ROUNDS.where(*(runs.c[name] == value for name, value in same.items()))
    by_time_model = (rounds.c.time_model == time_model).desc(), rounds.c.time_model.desc()
    rows = database.rows(statement.order_by(*by_time_model).limit(1))
    return round_of(rows[0]) if rows else None


def best_of_graph(
    database: Database, operator: Operator, target: str, rules: str, evidence: str
) -> list[Round]:
    """Of finished runs of the same `Model` at any shapes, the latest first."""
    same = {"signature": operator.signature, "dtype": operator.dtype, "status": "passed"}
    same |= {"target": target, "rules": rules, "evidence": evidence}
    statement = _BEST_ROUNDS.add_columns(runs.c.operator_source).where(
        *(runs.c[name] == value for name, value in same.items())
    )
    rows, key = (
        database.rows(statement.order_by(runs.c.started.desc()).limit(_MOST_RELATIVES)),
        graph_key(operator.source.text),
    )
    return [round_of(row) for row in rows if graph_key(row.operator_source) == key]


def measured_runs(database: Database, target: str) -> list[str]:
    """The newest first."""
    statement = select(runs.c.id).where(runs.c.target == target, runs.c.evidence == "measured")
    return [row.id for row in database.rows(statement.order_by(runs.c.started.desc()))]


def same_operator(database: Database, *ids: str) -> bool:
    """Whether those runs had one source and the same shapes."""
    return len(database.rows(select(runs.c.operator_hash).where(runs.c.id.in_(ids)).distinct())) == 1


def stored_round(database: Database, round_id: str) -> Round:
    (row,) = database.rows(select(rounds).where(rounds.c.id == round_id))
    return round_of(row)


def best_kernels(database: Database, targets: list[str]) -> list[tuple[StoredRun, Round]]:
    """The best round for each operator and set of rules, with its run."""
    best = database.rows(_BEST_ROUNDS.where(runs.c.target.in_(targets)))
    their_runs = database.rows(select(runs).where(runs.c.id.in_({row.run for row in best})))
    by_id = {row.id: run_of(row) for row in their_runs}
    return [(by_id[row.run], round_of(row)) for row in best]


def tuning_seeds(
    database: Database, run: str, operator: Operator, target: str, language: str
) -> tuple[list[dict[str, Setting]], int]:
    """The configs that gained on similar operators, the most promising first, and this one's trial count."""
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
    return [row.config for row in database.rows(gains.limit(_MOST_SEEDS))], tried


def runs_of_batch(database: Database, name: str) -> list[StoredRun]:
    if not (found := database.rows(select(batches.c.id).where(batches.c.name == storable_text(name)))):
        raise BadInput(f"there is no batch '{name}' in {database.name}")
    theirs = select(jobs.c.run).where(jobs.c.batch == found[0].id)
    return list(map(run_of, database.rows(select(runs).where(runs.c.id.in_(theirs)))))


def operations_of_job(database: Database, fingerprint: str) -> list[str]:
    """Empty until such a job has had a run."""
    theirs = select(jobs.c.run).where(jobs.c.fingerprint == fingerprint)
    rows = database.rows(select(runs.c.operations).where(runs.c.id.in_(theirs)).limit(1))
    return (rows[0].operations or "").split() if rows else []
