"""The schedulers: who goes on after a rung. Pure, with no I/O."""

from cluster.config.schema import Search
from cluster.rungs.forecast import Forecast
from cluster.rungs.halving import Hyperband, Promotion, Stopping
from cluster.rungs.rules import Rules, Verdict, ladder, next_stop

__all__ = ["RULES", "Rules", "Verdict", "expected_survivors", "ladder", "next_stop"]

RULES: dict[str, type[Rules]] = {
    "none": Rules,
    "asha": Stopping,
    "asha_promotion": Promotion,
    "hyperband": Hyperband,
    "forecast": Forecast,
}


def expected_survivors(search: Search, trials: int) -> list[float]:
    """How many trials may be expected to train each epoch, from the first to the last."""
    rungs, counts = ladder(search), [trials, *RULES[search.scheduler](search).survivors(trials)]
    return [counts[sum(at < epoch for at in rungs)] for epoch in range(1, search.max_epochs + 1)]
