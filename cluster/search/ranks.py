"""Ranks, for the forecasts and the diagnoses alike."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


def ranks(values: Sequence[float] | NDArray[np.float64]) -> NDArray[np.float64]:
    """Each value's rank, with ties sharing their mean. It is `scipy.stats.rankdata` minus 0.5."""
    ordered = np.sort(values)
    return (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")) / 2
