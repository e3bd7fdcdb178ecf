"""Searches the values that a passing candidate declares."""

import itertools
import math
import os
import random
from collections.abc import Generator, Sequence
from contextlib import closing

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import TrialState

from kernelopt.gate.gate import Gate
from kernelopt.history.database import Database
from kernelopt.history.earlier import tuning_seeds
from kernelopt.records.rounds import Proposal, Round, Setting, Trial, best_of
from kernelopt.records.space import freeze, search_space
from kernelopt.tuning import buckets

_WINNERS = 3
_WORTHWHILE_GAIN = 0.995
# Tuning seldom gains more than this, so a slower candidate is not worth the trials.
_WITHIN_REACH = 1.5
_MOST_REPEATS = 8
_MOST_SEEDS = 3
_RANDOM_TRIALS = 5
# More at once would leave the sampler few results to learn from.
_AT_ONCE = min(os.cpu_count() or 1, 4)

_Space = dict[str, list[Setting]]
_Times = dict[tuple[Setting, ...], float | None]


class OptunaTuner:
    def __init__(self, gate: Gate, database: Database, run: str) -> None:
        self._gate, target, language = gate, gate.target.name, gate.rules.language
        self._seeds, self._tried = tuning_seeds(database, run, gate.operator, target, language)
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
                if left > 0 and fastest <= reach:
                    options.append((bool(tried), fastest, round_.number, round_, left))
        return min(options)[3:] if options else None

    def trials(self, parent: Round, earlier: Sequence[Trial], count: int) -> Generator[Trial, None, None]:
        """Each untried config at most once, the promising ones first."""
        space, present = search_space(parent.proposal.source, parent.verdict.choices)
        # An operator that has been tuned before gets other trials this time.
        sampler = optuna.samplers.TPESampler(seed=self._tried, n_startup_trials=_RANDOM_TRIALS)
        study = optuna.create_study(sampler=sampler)
        known: _Times = {}
        results = [(present, parent.verdict.time_us), *((trial.values, trial.time_us) for trial in earlier)]
        for values, time_us in results:
            known[tuple(values[name] for name in space)] = time_us
            finished = optuna.trial.create_trial(
                params=values, distributions=_distributions(space), value=time_us, state=_state(time_us)
            )
            study.add_trial(finished)
        fitting = (
            tuple(config[name] for name in space)
            for config in self._seeds
            if config.keys() == space.keys() and all(config[name] in space[name] for name in space)
        )
        for key in [key for key in dict.fromkeys(fitting) if key not in known][:_MOST_SEEDS]:
            study.enqueue_trial(dict(zip(space, key, strict=True)))
        wanted = min(len(known) + count, math.prod(map(len, space.values())))
        while len(known) < wanted:
            asked = [_ask(study, space, known) for _ in range(min(_AT_ONCE, wanted - len(known)))]
            sources = [freeze(parent.proposal.source, trial.params) for trial in asked]
            with closing(self._gate.trials(sources)) as verdicts:
                for trial, verdict in zip(asked, verdicts, strict=True):
                    known[tuple(trial.params[name] for name in space)] = verdict.time_us
                    study.tell(trial, verdict.time_us, state=_state(verdict.time_us))
                    cases = tuple(case.time_us for case in verdict.timing.cases) if verdict.timing else ()
                    yield Trial(parent.id, dict(trial.params), verdict.time_us, verdict.message, cases)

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


def _ask(study: optuna.Study, space: _Space, known: _Times) -> optuna.Trial:
    """A config that is not in `known`, where it is then entered with no time."""
    for repeats in itertools.count():
        if repeats >= _MOST_REPEATS:
            study.enqueue_trial(dict(zip(space, _untried(space, known), strict=True)))
        asked = study.ask(_distributions(space))
        key = tuple(asked.params[name] for name in space)
        if key not in known:
            break
        study.tell(asked, known[key], state=_state(known[key]))
    known[key] = None
    return asked


def _distributions(space: _Space) -> dict[str, BaseDistribution]:
    return {name: CategoricalDistribution(options) for name, options in space.items()}


def _state(time_us: float | None) -> TrialState:
    return TrialState.PRUNED if time_us is None else TrialState.COMPLETE


def _untried(space: _Space, known: _Times) -> tuple[Setting, ...]:
    shuffled = [random.Random(len(known)).sample(options, len(options)) for options in space.values()]
    return next(key for key in itertools.product(*shuffled) if key not in known)
