"""Puts scores and parameters on scales that suit a linear regression, whatever their units."""

import math
from collections.abc import Mapping, Sequence
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from cluster.search.ranks import ranks

Floats = NDArray[np.float64]


def scaled_scores(gains: Floats) -> Floats:
    """The mean of each gain's normal quantile and its standardised margin over the median.

    No outlier upsets ranks. But where most trials sit at chance, ranks hide the few that learn.
    """
    margins = np.maximum(0, gains - np.sort(gains)[len(gains) // 2])
    quantiles = list(map(NormalDist().inv_cdf, (ranks(gains) / len(gains)).tolist()))
    margins /= margins.max() or 1  # so that squaring cannot overflow
    return np.asarray((quantiles + margins / (margins.std() or 1)) / 2)


def parameter_effects(settings: Sequence[Mapping[str, float]]) -> Floats:
    """Two columns for each parameter that varies: a slope across its values, and a hump."""
    names = sorted(set().union(*settings))
    columns = (np.array([one.get(name, -math.inf) for one in settings]) for name in names)
    places = [ranks(column) / len(column) for column in columns if column.min() < column.max()]
    angles = np.pi * np.reshape(places, (len(places), len(settings))).T
    effects = np.hstack([np.cos(angles), 0.7 * np.cos(2 * angles)])
    return np.asarray(effects / math.sqrt(len(places) or 1))
