"""Prints what the model rounds of each run in a history gained on its tuned drafts, as a Markdown table.

python experiments/benchmarks/model_gain.py history.db
"""

import sys
from contextlib import closing
from itertools import takewhile
from pathlib import Path
from statistics import geometric_mean

from sqlalchemy import select

from kernelopt.history.database import Database
from kernelopt.history.journal import SqlJournal
from kernelopt.history.tables import runs
from kernelopt.records.rounds import Round, best_of, model_rounds


def drafts_us(rounds: list[Round]) -> float:
    """Each case counts with its fastest draft, since a run could join them by size."""
    drafts = takewhile(lambda each: each.proposal.kind != "model", rounds)
    cases = zip(*(each.verdict.timing.cases for each in drafts if each.verdict.timing), strict=True)
    return geometric_mean(min(timed.time_us for timed in case) for case in cases)


def outcome(round_: Round) -> str:
    return round_.verdict.stage or f"{round_.verdict.time_us:,.1f}"


def main() -> None:
    print("| operator | tuned draft | model rounds | the best | gain | over the faster baseline |")
    print("|---|---:|---:|---:|---:|---:|")
    gains = []
    with closing(Database(sys.argv[1], create=False)) as database:
        for run in database.rows(select(runs.c.id, runs.c.operator_path).order_by(runs.c.operator_path)):
            rounds = SqlJournal(database, run.id).rounds()
            before, best = drafts_us(rounds), best_of(rounds).verdict
            gains.append(before / best.time_us)
            cells = (
                Path(run.operator_path).stem,
                f"{before:,.1f}",
                ", ".join(map(outcome, model_rounds(rounds))),
            )
            print(f"| {' | '.join(cells)} | {best.time_us:,.1f} | {gains[-1]:.2f} | {best.speedup:.2f} |")
    print(f"\nThe geometric mean of the gain is {geometric_mean(gains):.2f}.")


if __name__ == "__main__":
    main()
