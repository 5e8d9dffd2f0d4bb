"""Picks the most promising of some random points, by a forest that is fitted to forecasts.

The forest learns from where each trial ended, or is forecast to end. It only chooses among a few
random points, since optimising it would send every trial to the same corner.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cluster.config.schema import Config
from cluster.config.space.conditions import Params, Space
from cluster.config.space.domains import Choice
from cluster.search.forecasting.costs import Costs
from cluster.search.forecasting.curves import Curve
from cluster.search.forecasting.outlook import Outlook
from cluster.search.forecasting.scales import Floats
from cluster.search.samplers.model_based import ModelBasedSampler
from cluster.store.records import Trial

_TREES = 10
_CANDIDATES = 64
_OPTIMISM = 0.5  # in standard deviations among the trees
_THRIFT = 0.1  # twice the seconds count as this many standard deviations of the forecasts
_LEAF = 0.5  # the least weight of a leaf. A trial that has ended has 1, and an early one little
_INACTIVE = -1.0
_UNDER_WAY_FOR_EACH_ASK = 2  # so up to four workers get a new fit for every trial


class ForestSampler(ModelBasedSampler):
    def __init__(self, config: Config, space: Space) -> None:
        super().__init__(config, space)
        last = config.search.max_epochs
        self._stops = [*(2**power for power in range(math.ceil(math.log2(last)))), last]
        self._seen: dict[int, tuple[dict[str, float], Curve | None]] = {}  # a cache, by trial
        self._trees: list[Any] = []
        self._refit_at = 0  # a trial's number

    def tell(self, trial: Trial) -> None:
        super().tell(trial)
        self._seen.pop(trial.number, None)

    def ask_model(self, number: int, trials: list[Trial], seed: int) -> Params:
        if number >= self._refit_at:
            self._trees = self._fitted(trials, seed)
            # Many workers would queue for a fit each, and one more result changes it little.
            under_way = sum(not (trial.has_score or trial.ended) for trial in trials)
            self._refit_at = number + under_way // _UNDER_WAY_FOR_EACH_ASK
        if not self._trees:
            return {}
        candidates = self._candidates([trial.params for trial in trials], seed)
        offered = _features(self.space, _places(self.space, candidates))
        guesses = [tree.predict(offered, check_input=False) for tree in self._trees]
        return candidates[np.argmax(np.mean(guesses, 0) + _OPTIMISM * np.std(guesses, 0))]

    def _fitted(self, trials: list[Trial], seed: int) -> list[Any]:
        seen = [self._summary(trial) for trial in trials if trial.has_score or trial.ended]
        scored = [(places, curve) for places, curve in seen if curve]
        if not scored:
            return []
        merits, weights = self._merits([curve for _, curve in scored])
        broken = [places for places, curve in seen if not curve]
        merits = np.append(merits, [merits.min() - 1] * len(broken))
        weights = np.append(weights, [weights.mean()] * len(broken))
        x = _features(self.space, [places for places, _ in scored] + broken)
        return _forest(x, merits, weights, seed)

    def _candidates(self, tried: list[Params], seed: int) -> list[Params]:
        random, domains = np.random.default_rng(seed), self.space.domains
        drawn = [
            self.space.choose(lambda name: domains[name].value_at(random.random()))
            for _ in range(_CANDIDATES)
        ]
        # In a small space the favourite would be a point that has been tried.
        return [point for point in drawn if point not in tried] or drawn

    def _summary(self, trial: Trial) -> tuple[dict[str, float], Curve | None]:
        if trial.number not in self._seen:
            curve = Curve.of(trial, self.ranking, self._stops)
            self._seen[trial.number] = _places(self.space, [trial.params])[0], curve
        return self._seen[trial.number]

    def _merits(self, curves: list[Curve]) -> tuple[Floats, Floats]:
        """Each trial's forecast less a charge for its time, and how much that can be relied on."""
        outlook, costs = Outlook(curves, self._stops, len(self._stops) - 1), Costs(curves)
        seconds = [costs.start + self._stops[-1] * costs.pace(curve) for curve in curves]
        merits = outlook.ends / (outlook.ends.std() or 1) - _THRIFT * np.log2(seconds)
        return merits, 1 / (1 + 10 * outlook.spreads**2)


def _forest(x: NDArray[np.float32], merits: Floats, weights: Floats, seed: int) -> list[Any]:
    from sklearn import config_context
    from sklearn.tree import ExtraTreeRegressor

    state = np.random.RandomState(seed)
    leaf = min(0.1, _LEAF / weights.sum())
    # Bare trees with no checks, which for so few rows would cost many times the fitting.
    with config_context(skip_parameter_validation=True):
        trees = [
            ExtraTreeRegressor(random_state=state, min_weight_fraction_leaf=leaf)
            for _ in range(_TREES)
        ]
        return [tree.fit(x, merits, weights, check_input=False) for tree in trees]


def _places(space: Space, points: list[Params]) -> list[dict[str, float]]:
    """For each point, where each searched value lies in its domain, from 0 to 1."""
    searched = [(name, domain) for name, domain in space.domains.items() if domain.size != 1]
    return [
        {n: d.place(point[n]) for n, d in searched if n in point and d.holds(point[n])}
        for point in points
    ]


def _features(space: Space, rows: list[dict[str, float]]) -> NDArray[np.float32]:
    columns: list[NDArray[Any]] = [np.zeros(len(rows))]
    for name, domain in ((n, d) for n, d in space.domains.items() if d.size != 1):
        column = np.array([row.get(name, _INACTIVE) for row in rows])
        if isinstance(domain, Choice) and not domain.numbers and domain.size > 2:
            columns += [np.floor(column * domain.size) == at for at in range(domain.size)]
        else:
            columns.append(column)
    return np.column_stack(columns).astype(np.float32)
