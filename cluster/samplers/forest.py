"""Picks the most promising of some random points, by a forest that is fitted to partial curves.

Each trial counts from its first epoch, with its best score so far. The forest only chooses
among a few random points: early epochs can mislead, and optimising the model would then send every
trial to the same wrong corner.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cluster.significance import ranks
from cluster.space.conditions import Params, Space
from cluster.space.domains import Choice, Domain

_TREES = 16
_CANDIDATES, _MOST_CANDIDATES = 24, 100  # more as the study goes on and the forest knows more
_OPTIMISM = 0.5  # in standard deviations among the trees
_INACTIVE = -1.0


def place(domain: Domain, value: Any) -> float:
    """From 0 to 1, on the scale that the parameter is drawn on."""
    if isinstance(domain, Choice) or domain.stepped:
        return ((domain.index(value) or 0) + 0.5) / (domain.size or 1)
    scale = math.log if domain.log else float
    low, high = scale(domain.min), scale(domain.max)
    return (scale(domain.mirrored(value)) - low) / (high - low or 1)


def value_at(domain: Domain, unit: float) -> Any:
    if isinstance(domain, Choice) or domain.stepped or (domain.whole and not domain.log):
        return domain.at(min(int(unit * (domain.size or 1)), (domain.size or 1) - 1))
    low, high = domain.min, domain.max
    value = low * (high / low) ** unit if domain.log else low + (high - low) * unit
    return domain.nearest(domain.mirrored(value))


def places(space: Space, params: Params) -> dict[str, float]:
    known = ((name, space.domains.get(name), value) for name, value in params.items())
    return {
        name: place(d, value) for name, d, value in known if d and d.size != 1 and d.holds(value)
    }


def choose(
    space: Space, seen: Sequence[tuple[dict[str, float], float]], number: int, seed: int
) -> Params:
    """`seen` has each trial's `places`, and its best gain so far, or -inf if it has none."""
    from sklearn import config_context
    from sklearn.tree import ExtraTreeRegressor

    random, gains = np.random.default_rng(seed), np.array([gain for _, gain in seen])
    candidates = [
        space.choose(lambda name: value_at(space.domains[name], random.random()))
        for _ in range(min(_MOST_CANDIDATES, _CANDIDATES + number // 8))
    ]
    x = _features(space, [row for row, _ in seen])
    offered = _features(space, [places(space, candidate) for candidate in candidates])
    y, state = _targets(gains), np.random.RandomState(seed)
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


def _targets(gains: NDArray[np.float64]) -> NDArray[np.float64]:
    """Ranks, which no outlier upsets, plus the margin over the median.

    Many trials may sit at chance, and their ranks would hide the few that have begun to learn.
    """
    quantiles = (ranks(gains.tolist()) / len(gains)).tolist()
    finite = np.isfinite(gains)
    margins = np.zeros(len(gains))
    margins[finite] = np.maximum(0, gains[finite] - np.median(gains[finite].tolist() or 0))
    normal = np.array(list(map(NormalDist().inv_cdf, quantiles)))
    return np.asarray(normal / 2 + margins / (margins.std() or 1))
