"""The schedulers: who goes on after a rung. Pure, with no I/O."""

from cluster.config.schema import Search
from cluster.search.schedulers.forecast import Forecast
from cluster.search.schedulers.halving import Hyperband, Promotion, Stopping
from cluster.search.schedulers.scheduler import Decision, Scheduler, next_stop, rung_epochs

__all__ = ["SCHEDULERS", "Decision", "Scheduler", "expected_survivors", "next_stop", "rung_epochs"]

SCHEDULERS: dict[str, type[Scheduler]] = {
    "none": Scheduler,
    "asha": Stopping,
    "asha_promotion": Promotion,
    "hyperband": Hyperband,
    "forecast": Forecast,
}


def expected_survivors(search: Search, trials: int) -> list[float]:
    """How many trials may be expected to train each epoch, from the first to the last."""
    rungs, counts = (
        rung_epochs(search),
        [trials, *SCHEDULERS[search.scheduler](search).survivors(trials)],
    )
    return [counts[sum(at < epoch for at in rungs)] for epoch in range(1, search.max_epochs + 1)]
