"""Runs hard tasks with a history and without, at equal budgets, and prints tables with 95% intervals.

    python experiments/benchmarks/learning.py --model MODEL --rounds 3

The history is built once, on other operators, and each task gets its own copy. Running it again goes on from
what is under --out. With `files:DIR` it exits with 4 while prompts in the folders of DIR wait for replies.
"""

import argparse
import math
import random
import sqlite3
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import fmean, geometric_mean

from kernelopt.batch.manifest import Job, read_manifest
from kernelopt.errors import Paused
from kernelopt.history.database import Database
from kernelopt.history.journal import SqlJournal
from kernelopt.operators.load import read_operator
from kernelopt.records.exchange import FILES
from kernelopt.records.operator import digest
from kernelopt.records.progress import Progress
from kernelopt.records.rounds import Round, best_of, exchanges_of, model_rounds
from kernelopt.runs.start import run_operator

TASKS = Path(__file__).parents[1] / "learning"
SETTINGS = {"memory": {}, "no-memory": {"recall": False}, "bare": {"recall": False, "knowledge": False}}
Z, RESAMPLES = 1.96, 10_000
# A kernel this near to a speed has reached it.
NEAR = 0.95
# For each figure, its values by setting and task.
Rows = dict[str, list[list[float]]]


def model_for(model: str, part: str) -> str:
    """One task has the same file names in every setting."""
    return f"{model}/{part}" if model.startswith(FILES) else model


def build_history(given: argparse.Namespace) -> int:
    batch = [sys.executable, "-m", "kernelopt", "batch", given.lessons, "--name", "lessons"]
    batch += ["--model", model_for(given.model, "lessons"), "--jobs", str(given.jobs)]
    return subprocess.run(
        [*batch, "--db", given.out / "lessons.db", "--out", given.out], stdout=sys.stderr
    ).returncode


def within(rounds: list[Round], budget: int) -> list[Round]:
    """A relative's kernel takes no model round, so it counts from the start."""
    return [each for at, each in enumerate(rounds, 1) if len(model_rounds(rounds[:at])) <= budget]


def played(given: argparse.Namespace, setting: str, job: Job) -> list[Round] | None:
    """Its rounds. None while it waits for a reply."""
    name = f"{job.operator}-{job.settings.language}"
    db, run = given.out / setting / f"{name}.db", digest(name + setting)
    if not db.exists():
        db.parent.mkdir(exist_ok=True)
        if setting == "memory":
            with (
                closing(sqlite3.connect(given.out / "lessons.db")) as history,
                closing(sqlite3.connect(db)) as copy,
            ):
                history.backup(copy)
    with closing(Database(str(db))) as database:
        journal = SqlJournal(database, run)
        stored = journal.stored()
        awaited = Paused.awaited_in(stored.message).values() if stored else ()
        stopped = stored and stored.stopped_by not in (None, "rounds")
        if len(model_rounds(journal.rounds())) < given.rounds and not stopped:
            if awaited and not any(Path(reply).exists() for reply in awaited):
                return None
            own = {
                "model": model_for(given.model, f"{setting}/{job.settings.language}"),
                "rounds": given.rounds,
            }
            settings = job.settings.model_copy(
                update=SETTINGS[setting] | own | {"db": str(db), "out": db.parent}
            )
            if run_operator(read_operator(job.path, settings), settings, Progress(), run).status == "paused":
                return None
        return within(journal.rounds(), given.rounds)


def share(passes: list[bool]) -> str:
    """With Wilson's interval."""
    count, rate = len(passes), fmean(passes)
    centre = (rate + Z**2 / (2 * count)) / (1 + Z**2 / count)
    reach = Z * math.sqrt(rate * (1 - rate) / count + Z**2 / (4 * count**2)) / (1 + Z**2 / count)
    return f"{sum(passes)} of {count}, {rate:.0%} ({max(centre - reach, 0):.0%} to {centre + reach:.0%})"


def resampled(values: list[float], mean: Callable[[list[float]], float], form: str) -> str:
    """With a bootstrap over the tasks."""
    if not values:
        return ""
    chance = random.Random(0)
    means = sorted(mean(chance.choices(values, k=len(values))) for _ in range(RESAMPLES))
    return f"{mean(values):{form}} ({means[RESAMPLES // 40]:{form}} to {means[-RESAMPLES // 40]:{form}})"


def rounds_to_reach(rounds: list[Round], merit: float, budget: int) -> int:
    """One more than the budget if it never does."""
    for spent in range(budget + 1):
        if (best := best_of(within(rounds, spent))) and best.verdict.merit >= merit * NEAR:
            return spent
    return budget + 1


def of_all(what: str, by_setting: dict[str, list[Round | None]], figure: str) -> Rows:
    """One of a verdict's figures, for the tasks on which every setting has it."""
    by_task = [
        [best and getattr(best.verdict, figure) for best in task]
        for task in zip(*by_setting.values(), strict=True)
    ]
    whole = list(filter(all, by_task))
    return {f"{what}, of {len(whole)}": [[task[at] for task in whole] for at in range(len(by_setting))]}


def print_tables(jobs: list[Job], results: dict[str, list[list[Round]]], budget: int) -> None:
    firsts = {name: [best_of(within(rounds, 1)) for rounds in tasks] for name, tasks in results.items()}
    bests = {name: list(map(best_of, tasks)) for name, tasks in results.items()}
    # For each task, the speed that the slower of the settings with a kernel ends at.
    by_task = zip(*bests.values(), strict=True)
    goals = [min((best.verdict.merit for best in task if best), default=0.0) for task in by_task]
    reach = partial(rounds_to_reach, budget=budget)
    figures: Rows = {
        "passed on the first try": [list(map(bool, tasks)) for tasks in firsts.values()],
        f"passed within {budget}": [list(map(bool, tasks)) for tasks in bests.values()],
        **of_all("speed-up over the baseline", bests, "speedup"),
        # PyPTO has a time and no baseline.
        **of_all("time of the first try in us", firsts, "time_us"),
        **of_all("time of the best in us", bests, "time_us"),
        "rounds to the same speed": [list(map(reach, tasks, goals)) for tasks in results.values()],
        "tokens for a task": [
            [sum(each.tokens for each in exchanges_of(rounds)) for rounds in tasks]
            for tasks in results.values()
        ],
    }
    first, *others = results
    print(f"| what | {' | '.join([*results, *(f'{first} against {other}' for other in others)])} |")
    print("|---|" + "---|" * (2 * len(results) - 1))
    for what, columns in figures.items():
        pairs = [list(zip(columns[0], theirs, strict=True)) for theirs in columns[1:]]
        if what.startswith(("speed-up", "time")):
            ratios = ([one / other for one, other in each] for each in pairs)
            cells = [resampled(values, geometric_mean, ".2f") for values in (*columns, *ratios)]
        else:
            form = ".0%" if what.startswith("passed") else ".2f" if what.startswith("rounds") else ",.0f"
            cells = [share(values) if form == ".0%" else resampled(values, fmean, form) for values in columns]
            cells += [resampled([one - other for one, other in each], fmean, f"+{form}") for each in pairs]
        print(f"| {what} | {' | '.join(cells)} |")
    print(f"\n| task | language | {' | '.join(results)} |\n|---|---|{'---|' * len(results)}")
    for at, job in enumerate(jobs):
        cells = [", ".join(map(outcome, tasks[at])) for tasks in results.values()]
        print(f"| {job.operator} | {job.settings.language} | {' | '.join(cells)} |")


def outcome(round_: Round) -> str:
    verdict = round_.verdict
    if verdict.speedup:
        return f"{verdict.speedup:.2f}"
    return verdict.stage or (f"{verdict.time_us:.0f} us" if verdict.time_us else "passed")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", required=True)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=["memory", "no-memory"])
    parser.add_argument("--lessons", type=Path, default=TASKS / "lessons.toml")
    parser.add_argument("--tasks", type=Path, default=TASKS / "tasks.toml")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("kernelopt-out/learning"))
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    jobs, lessons = (
        read_manifest(path, {"model": given.model}).jobs for path in (given.tasks, given.lessons)
    )
    if both := {job.path.resolve() for job in jobs} & {job.path.resolve() for job in lessons}:
        parser.error(f"{min(both)} is both a lesson and a task")
    # A lesson with no kernel is still a part of the history.
    if "memory" in given.settings and (code := build_history(given)) not in (0, 1):
        return code
    with ProcessPoolExecutor(given.jobs) as pool:
        waiting = {setting: pool.map(partial(played, given, setting), jobs) for setting in given.settings}
        results = {setting: list(tasks) for setting, tasks in waiting.items()}
    if paused := sum(tasks.count(None) for tasks in results.values()):
        print(f"{paused} prompts wait for their replies.", file=sys.stderr)
        return Paused.exit_code
    print_tables(jobs, results, given.rounds)
    return 0


if __name__ == "__main__":
    sys.exit(main())
