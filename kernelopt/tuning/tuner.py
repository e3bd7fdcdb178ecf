"""Searches the values that a passing candidate declares."""

import math
import os
import re
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing

import optuna

from kernelopt.gate.gate import Gate
from kernelopt.history.database import Database
from kernelopt.history.earlier import tuning_seeds
from kernelopt.records.rounds import Proposal, Round, Trial, best_of
from kernelopt.records.space import freeze, search_space
from kernelopt.records.verdict import CaseTiming
from kernelopt.tuning import buckets
from kernelopt.tuning.groups import Group, groups_of
from kernelopt.tuning.search import Config, Search

_WINNERS = 3
_WORTHWHILE_GAIN = 0.995
# Tuning seldom gains more than this, so a slower candidate is not worth the trials.
_WITHIN_REACH = 1.5
_MOST_SEEDS = 3
# More at once would leave the sampler few results to learn from.
_AT_ONCE = min(os.cpu_count() or 1, 4)


class OptunaTuner:
    def __init__(self, gate: Gate, database: Database, run: str) -> None:
        self._gate, target, language = gate, gate.target.name, gate.rules.language
        self._seeds, self._tried = tuning_seeds(database, run, gate.operator, target, language)
        self._exhausted: set[str] = set()
        optuna.logging.set_verbosity(optuna.logging.ERROR)

    def choose(self, rounds: Sequence[Round], trials: Sequence[Trial]) -> tuple[Round, int] | None:
        """The candidate to tune and how many configs it has left. One that has had no trial comes first."""
        best = best_of(rounds)
        if best is None or best.verdict.time_us is None:
            return None
        reach = best.verdict.time_us * _WITHIN_REACH
        options = []
        for round_ in rounds:
            tried = [trial for trial in trials if trial.round == round_.id]
            if round_.verdict.time_us and round_.proposal.kind != "tuned":
                fastest = min([round_.verdict.time_us, *filter(None, (trial.time_us for trial in tried))])
                space, _ = search_space(round_.proposal.source, round_.verdict.choices)
                left = math.prod(map(len, space.values())) - 1 - len(tried)
                if left > 0 and round_.id not in self._exhausted and fastest <= reach:
                    options.append((bool(tried), fastest, round_.number, round_, left))
        return min(options)[3:] if options else None

    def trials(self, parent: Round, earlier: Sequence[Trial], count: int) -> Generator[Trial, None, None]:
        """Untried configs, the promising ones first.

        Where kernels have values and times of their own, each trial is one for every kernel, and the last
        joins the best of each.
        """
        source, timed = parent.proposal.source, parent.verdict.timing.cases if parent.verdict.timing else ()
        space, present = search_space(source, parent.verdict.choices)
        kernels = dict.fromkeys(kernel for case in timed for kernel in case.kernel_us)
        groups = groups_of(source, space, kernels) if len(kernels) > 1 else []
        groups = groups if len(groups) > 1 else [Group(frozenset(space), frozenset())]
        # An operator that has been tuned before gets other trials this time.
        searches = {
            group: Search({name: space[name] for name in space if name in group.names}, self._tried + at)
            for at, group in enumerate(groups)
        }
        done = [Trial(parent.id, present, parent.verdict.time_us, cases=timed), *earlier]

        def tell(trial: Trial) -> None:
            blamed = [group for group in groups if group.kernels & set(re.findall(r"\w+", trial.message))]
            for group, search in searches.items():
                if trial.time_us is None and blamed and group not in blamed:
                    search.ask_again(trial.values)
                    continue
                own = _cost(group, groups, trial.cases, timed) if trial.cases and len(groups) > 1 else None
                search.tell(trial.values, trial.time_us if len(groups) == 1 else own)

        def run(configs: list[Config]) -> Generator[Trial, None, None]:
            new = [each for each in configs if all(each != trial.values for trial in done)]
            with closing(self._gate.trials([freeze(source, each) for each in new])) as verdicts:
                for config, verdict in zip(new, verdicts, strict=True):
                    cases = verdict.timing.cases if verdict.timing else ()
                    done.append(Trial(parent.id, config, verdict.time_us, verdict.message, cases))
                    tell(done[-1])
                    yield done[-1]

        def joined(parts: Iterable[Config]) -> Config:
            return present | {name: value for part in parts for name, value in part.items()}

        for trial in done:
            tell(trial)
        for search in searches.values():
            search.suggest([seed for seed in self._seeds if seed.keys() == space.keys()], _MOST_SEEDS)
        end = len(done) + count - (len(groups) > 1 and count > 1)
        while len(done) < end and not all(search.is_exhausted for search in searches.values()):
            asked: list[Config] = []
            while len(asked) < min(_AT_ONCE, end - len(done)) and not all(
                each.is_exhausted for each in searches.values()
            ):
                asked.append(joined(search.ask() for search in searches.values()))
            yield from run(asked)
        if all(search.is_exhausted for search in searches.values()):
            self._exhausted.add(parent.id)
        if len(done) <= len(earlier) + count:
            yield from run([joined(search.best for search in searches.values())])

    def winners(self, parent: Round, trials: Sequence[Trial]) -> list[Proposal]:
        """The best few, in case the full gate finds fault with the first."""
        bar = (parent.verdict.time_us or 0) * _WORTHWHILE_GAIN
        faster = [trial for trial in trials if trial.time_us and trial.time_us < bar]
        faster.sort(key=lambda trial: trial.time_us or 0)
        return [
            Proposal("tuned", trial.config, freeze(parent.proposal.source, trial.values), parent.id)
            for trial in faster[:_WINNERS]
        ]

    def by_size(self, rounds: Sequence[Round], trials: Sequence[Trial]) -> list[Proposal]:
        """Once for a run, unless the model has gone on since."""
        done = rounds and rounds[-1].proposal.summary.startswith(buckets.SUMMARY)
        return [] if done else list(buckets.by_size(self._gate.operator, rounds, trials))


def _cost(
    group: Group, groups: list[Group], cases: Sequence[CaseTiming], parent: Sequence[CaseTiming]
) -> float:
    """Its kernels' share of the parent's time, over the cases. A geometric mean moves with that."""
    kernels = group.kernels or {kernel for each in groups for kernel in each.kernels}
    total = 0.0
    for case, before in zip(cases, parent, strict=True):
        own = sum(case.kernel_us.get(kernel, 0.0) for kernel in kernels)
        total += (own if group.kernels else case.time_us - own) / before.time_us
    return total
