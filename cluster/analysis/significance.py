"""The few statistics that the diagnoses need.

scipy.stats has the first three, but importing it takes longer than the whole of `suggest`.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cluster.search.ranks import ranks


def correlation(pairs: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """Spearman's rank correlation, held just inside ±1, and the standard error of its atanh."""
    sides = [ranks(side) for side in zip(*pairs, strict=True)]
    if len(pairs) < 4 or not all(map(np.ptp, sides)):
        return 0.0, math.inf
    rho = float(np.clip(np.asarray(np.corrcoef(sides))[0, 1], -0.999, 0.999))
    return rho, math.sqrt(1.06 / (len(pairs) - 3))


def enrichment(hits: int, drawn: int, marked: int, total: int) -> float:
    """The chance of at least this many marked ones in a random draw (Fisher's exact test)."""
    ways = (
        math.comb(marked, n) * math.comb(total - marked, drawn - n) for n in range(hits, drawn + 1)
    )
    return sum(ways) / math.comb(total, drawn)


def effect_bounds(
    groups: Sequence[NDArray[np.float64]], y: NDArray[np.float64]
) -> list[tuple[float, float]]:
    """Rough 95% bounds on the share of y's variance that only each group of columns explains."""

    def fit(kept: Sequence[NDArray[np.float64]]) -> tuple[float, int]:
        """The residual sum of squares of a linear fit, and the rank of its columns."""
        x = np.column_stack([np.ones(len(y)), *kept])
        weights, _, rank, _ = np.linalg.lstsq(x, y)
        return float(np.sum((y - x @ weights) ** 2)), int(rank)

    residual, rank = fit(groups)
    total = float(np.var(y)) * len(y)
    bounds = []
    for at in range(len(groups)):
        residual_without, rank_without = fit([*groups[:at], *groups[at + 1 :]])
        if not total or rank_without == rank or len(y) < rank + 10:
            bounds.append((0.0, 1.0))
            continue
        # The sum of squares that the group explains is a non-central chi-square, so its square
        # root has about the standard deviation of the noise.
        noise = residual / (len(y) - rank)
        root = math.sqrt(max(0, residual_without - residual - (rank - rank_without) * noise))
        low, high = (max(0, root + sign * 2 * math.sqrt(noise)) ** 2 / total for sign in (-1, 1))
        bounds.append((low, high))
    return bounds
