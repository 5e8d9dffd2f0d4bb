"""Picks the most promising of some random points, by a forest that is fitted to partial curves.

Each trial counts from its first epoch, with its best score so far. The forest only chooses
among a few random points: early epochs can mislead, and optimising the model would then send every
trial to the same wrong corner.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist, median
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cluster.config.schema import Config
from cluster.config.space.conditions import Params, Space
from cluster.config.space.domains import Choice
from cluster.search.samplers.model_based import ModelBasedSampler
from cluster.store.records import Trial

_TREES = 16
_CANDIDATES, _MOST_CANDIDATES = 48, 100  # more as the study goes on and the forest knows more
_OPTIMISM = 0.5  # in standard deviations among the trees
_STALLED = 0.05  # of the leader's lead over a typical first epoch
_INACTIVE = -1.0


class ForestSampler(ModelBasedSampler):
    def __init__(self, config: Config, space: Space) -> None:
        super().__init__(config, space)
        self._seen: dict[int, Seen] = {}  # a cache, by trial

    def tell(self, trial: Trial) -> None:
        super().tell(trial)
        self._seen.pop(trial.number, None)

    def ask_model(self, number: int, trials: list[Trial], seed: int) -> Params:
        begun = [trial for trial in trials if trial.epochs or trial.ended]
        for trial in begun:
            if trial.number not in self._seen:
                gains = self.ranking.gains(trial)
                self._seen[trial.number] = Seen.of(self.space, trial.params, gains)
        return choose(self.space, [self._seen[trial.number] for trial in begun], number, seed)


def _places(space: Space, params: Params) -> dict[str, float]:
    """Where each searched value lies in its domain, from 0 to 1."""
    places = {}
    for name, value in params.items():
        domain = space.domains.get(name)
        if domain and domain.size != 1 and domain.holds(value):
            places[name] = domain.place(value)
    return places


class Seen(NamedTuple):
    """A trial, as the forest sees it. Its gains are -inf if it has no score."""

    places: dict[str, float]
    first: float
    best: float
    epochs: int

    @classmethod
    def of(cls, space: Space, params: Params, gains: Sequence[float]) -> Self:
        gains = gains or [-math.inf]
        return cls(_places(space, params), gains[0], max(gains), len(gains))


def choose(space: Space, seen: Sequence[Seen], number: int, seed: int) -> Params:
    from sklearn import config_context
    from sklearn.tree import ExtraTreeRegressor

    random = np.random.default_rng(seed)
    candidates = [
        space.choose(lambda name: space.domains[name].value_at(random.random()))
        for _ in range(min(_MOST_CANDIDATES, _CANDIDATES + number // 8))
    ]
    x = _features(space, [trial.places for trial in seen])
    offered = _features(space, [_places(space, candidate) for candidate in candidates])
    y, state = _targets(_merits(seen)), np.random.RandomState(seed)
    # Bare trees with no checks, which for so few rows would cost many times the fitting.
    with config_context(skip_parameter_validation=True):
        trees = [ExtraTreeRegressor(random_state=state) for _ in range(_TREES)]
        guesses = [
            t.fit(x, y, check_input=False).predict(offered, check_input=False) for t in trees
        ]
    return candidates[np.argmax(np.mean(guesses, 0) + _OPTIMISM * np.std(guesses, 0))]


def _features(space: Space, rows: list[dict[str, float]]) -> NDArray[np.float32]:
    columns: list[NDArray[Any]] = [np.zeros(len(rows))]
    for name, domain in ((n, d) for n, d in space.domains.items() if d.size != 1):
        column = np.array([row.get(name, _INACTIVE) for row in rows])
        if isinstance(domain, Choice) and not domain.numbers and domain.size > 2:
            columns += [np.floor(column * domain.size) == at for at in range(domain.size)]
        else:
            columns.append(column)
    return np.column_stack(columns).astype(np.float32)


def _merits(seen: Sequence[Seen]) -> NDArray[np.float64]:
    """Best gains, but a trial that stalls behind the leader counts as no better than typical.

    Settings that hold a model at chance can start ahead of those that go on to learn.
    """
    typical = median([trial.first for trial in seen if trial.first > -math.inf] or [0])
    lead = max(trial.best for trial in seen)

    def has_stalled(trial: Seen) -> bool:
        return trial.epochs > 1 and trial.best - trial.first <= _STALLED * (lead - typical)

    return np.array(
        [min(t.best, typical) if t.best < lead and has_stalled(t) else t.best for t in seen]
    )


def _targets(gains: NDArray[np.float64]) -> NDArray[np.float64]:
    """Ranks, which no outlier upsets, plus the margin over the median.

    Many trials may sit at chance, and their ranks would hide the few that have begun to learn.
    """
    from scipy.stats import rankdata  # scikit-learn has loaded it

    quantiles = ((rankdata(gains) - 0.5) / len(gains)).tolist()
    finite = np.isfinite(gains)
    margins = np.zeros(len(gains))
    margins[finite] = np.maximum(0, gains[finite] - np.median(gains[finite].tolist() or 0))
    normal = np.array(list(map(NormalDist().inv_cdf, quantiles)))
    return np.asarray(normal / 2 + margins / (margins.std() or 1))
