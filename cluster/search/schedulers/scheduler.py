"""What every scheduler has in common.

A rung is given by its position in `ladder`, and a gain is an objective signed so that higher is
better. A trial that gets no verdict at a rung waits there for one.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from cluster.config.schema import Search


class Decision(NamedTuple):
    trial: int
    rung: int
    continues: bool


def rung_epochs(search: Search) -> list[int]:
    """The epochs after which trials are judged."""
    epochs, epoch = [], search.min_epochs
    while search.scheduler != "none" and epoch < search.max_epochs:
        epochs.append(epoch)
        epoch *= search.reduction
    return epochs


def next_stop(search: Search, done: int) -> int:
    """The next rung after so many epochs, or else the last epoch."""
    return next((epoch for epoch in rung_epochs(search) if epoch > done), search.max_epochs)


class Scheduler:
    """The interface, and the rules of `scheduler: none`."""

    has_runners_up = False  # whether a worker that would idle may take any trial that waits

    def __init__(self, search: Search) -> None:
        self.rungs = len(rung_epochs(search))
        self.reduction = search.reduction

    def cohort_size(self, cohort: int) -> int:
        """How many trials are admitted together."""
        return 1

    def admit(self, cohort: int, trials: Sequence[int]) -> None:
        pass

    def report(self, trial: int, rung: int, gain: float) -> list[Decision]:
        return [Decision(trial, rung, True)]

    def drop(self, trial: int) -> list[Decision]:
        """The trial has ended by itself, and will report no more."""
        return []

    def observe(self, trial: int, gains: Sequence[float]) -> None:
        """A trial's whole curve so far. It is empty if the trial has no score."""

    def survivors(self, trials: int) -> list[float]:
        """How many of so many trials may be expected to pass each rung."""
        counts = accumulate(range(self.rungs), lambda n, r: n // self.one_in(r), initial=trials)
        return [max(1.0, count) for count in counts][1:]

    def one_in(self, rung: int) -> int:
        """One trial in so many passes the rung by its rank."""
        return self.reduction
