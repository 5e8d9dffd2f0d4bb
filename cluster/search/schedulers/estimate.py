"""How much training a study may be expected to take."""

from bisect import bisect_left

from cluster.config.schema import Search
from cluster.search.schedulers.halving import Promotion
from cluster.search.schedulers.table import SCHEDULERS


def expected_survivors(search: Search, trials: int) -> list[float]:
    """How many trials may be expected to train each epoch, from the first to the last."""
    # Commands that only read a study come here, and must not run a user's scheduler. It is taken
    # to pass one trial in `reduction`, as Promotion does.
    scheduler = SCHEDULERS.get(search.scheduler, Promotion)(search)
    after_rungs = [trials, *scheduler.survivors(trials)]
    epochs = range(1, search.max_epochs + 1)
    return [after_rungs[bisect_left(scheduler.rung_epochs, epoch)] for epoch in epochs]
