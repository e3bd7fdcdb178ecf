"""One Optuna study over a few values, which asks for each config at most once."""

import itertools
import math
import random

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import TrialState

from kernelopt.records.rounds import Setting

_MOST_REPEATS = 8
_RANDOM_TRIALS = 5

Space = dict[str, list[Setting]]
Config = dict[str, Setting]
_Key = tuple[Setting, ...]


class Search:
    """Configs may have further values, which it ignores."""

    def __init__(self, space: Space, seed: int) -> None:
        self._space = space
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
        self._study = optuna.create_study(sampler=sampler)
        self._distributions: dict[str, BaseDistribution] = {
            name: CategoricalDistribution(options) for name, options in space.items()
        }
        self._costs: dict[_Key, float | None] = {}
        self._asked: dict[_Key, optuna.Trial] = {}

    @property
    def is_exhausted(self) -> bool:
        return len(self._costs) >= math.prod(map(len, self._space.values()))

    @property
    def best(self) -> Config:
        return self._config(min(self._costs, key=lambda key: self._costs[key] or math.inf))

    def suggest(self, configs: list[Config], most: int) -> None:
        """Those that fit and are new are asked for first."""
        space = self._space.items()
        fitting = [each for each in configs if all(each.get(name) in options for name, options in space)]
        for key in [key for key in dict.fromkeys(map(self._key, fitting)) if key not in self._costs][:most]:
            self._study.enqueue_trial(self._config(key))

    def ask(self) -> Config:
        """The best so far, once there is no other."""
        if self.is_exhausted:
            return self.best
        for repeats in itertools.count():
            if repeats >= _MOST_REPEATS:
                self._study.enqueue_trial(self._config(self._untried()))
            asked = self._study.ask(self._distributions)
            if (key := self._key(asked.params)) not in self._costs:
                break
            self._study.tell(asked, self._costs[key], state=_state(self._costs[key]))
        self._costs[key], self._asked[key] = None, asked
        return self._config(key)

    def tell(self, config: Config, cost: float | None) -> None:
        """None if it failed."""
        key = self._key(config)
        if asked := self._asked.pop(key, None):
            self._study.tell(asked, cost, state=_state(cost))
        elif key in self._costs:
            return
        else:
            self._study.add_trial(
                optuna.trial.create_trial(
                    params=self._config(key),
                    distributions=self._distributions,
                    value=cost,
                    state=_state(cost),
                )
            )
        self._costs[key] = cost

    def ask_again(self, config: Config) -> None:
        """Its trial failed by the fault of other values."""
        if asked := self._asked.pop(key := self._key(config), None):
            self._study.tell(asked, state=TrialState.FAIL)
            self._study.enqueue_trial(self._config(key))
            del self._costs[key]

    def _key(self, config: Config) -> _Key:
        return tuple(config[name] for name in self._space)

    def _config(self, key: _Key) -> Config:
        return dict(zip(self._space, key, strict=True))

    def _untried(self) -> _Key:
        shuffled = [random.Random(len(self._costs)).sample(each, len(each)) for each in self._space.values()]
        return next(key for key in itertools.product(*shuffled) if key not in self._costs)


def _state(cost: float | None) -> TrialState:
    return TrialState.PRUNED if cost is None else TrialState.COMPLETE
