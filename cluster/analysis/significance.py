"""The few statistics that are needed. scipy.stats would add a second to every run."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


def ranks(values: Sequence[float]) -> NDArray[np.float64]:
    """Ties share their mean rank."""
    ordered = np.sort(values)
    return (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")) / 2


def correlation(pairs: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """Spearman's, held just inside ±1, and the standard error of its atanh."""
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
        x = np.column_stack([np.ones(len(y)), *kept])
        weights, _, rank, _ = np.linalg.lstsq(x, y)
        return float(np.sum((y - x @ weights) ** 2)), int(rank)

    (residual, rank), total = fit(groups), float(np.var(y)) * len(y)
    bounds = []
    for at in range(len(groups)):
        without, fewer = fit([*groups[:at], *groups[at + 1 :]])
        if not total or fewer == rank or len(y) < rank + 10:
            bounds.append((0.0, 1.0))
            continue
        # What is gained is a non-central chi-square, whose root has about the noise's deviation.
        noise = residual / (len(y) - rank)
        root = math.sqrt(max(0, without - residual - (rank - fewer) * noise))
        low, high = (max(0, root + sign * 2 * math.sqrt(noise)) ** 2 / total for sign in (-1, 1))
        bounds.append((low, high))
    return bounds
