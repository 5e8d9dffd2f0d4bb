"""The interface of a scheduler, built in or the user's.

A *rung* is an epoch after which trials are judged, and is given by its position in `rung_epochs`.
A *gain* is the objective's value, negated if lower is better, so that higher always is.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cluster.config.schema import Search
from cluster.store.ranking import Ranking
from cluster.store.records import Trial


class Decision(NamedTuple):
    """That a trial which waits at a rung trains on, or else stops for good."""

    trial: int
    rung: int
    continues: bool


@dataclass(frozen=True)
class StudyState:
    """Where every trial stands. It is for reading only."""

    trials: Mapping[int, Trial]
    waiting: Mapping[int, int]  # the rung at which each waiting trial is
    running: Collection[int]
    ranking: Ranking
    seconds_left: float = math.inf  # of `search.time_limit`

    def waiting_in_order(self) -> list[Trial]:
        return self.ranking.furthest_first(self.trials[number] for number in self.waiting)


def rung_epochs(search: Search) -> list[int]:
    """The epochs after which trials are judged."""
    if search.scheduler == "none":
        return []
    epochs, epoch = [], search.min_epochs
    while epoch < search.max_epochs:
        epochs.append(epoch)
        epoch *= search.reduction
    return epochs


def next_stop(search: Search, done: int) -> int:
    """The epoch of the first rung after `done` epochs, or else the last epoch."""
    return next((epoch for epoch in rung_epochs(search) if epoch > done), search.max_epochs)


class Scheduler(ABC):
    """Decides which trials train on after each rung. Only `report` must be written.

    It is never saved. Each run makes a new one and reports to it all that the study holds; what
    it then says of a trial that has since gone on or ended is ignored.
    """

    def __init__(self, search: Search) -> None:
        self.search = search
        self.rung_epochs = rung_epochs(search)
        self.rungs = len(self.rung_epochs)
        self.reduction = search.reduction

    @abstractmethod
    def report(self, trial: int, rung: int, gain: float) -> list[Decision]:
        """A trial has reached a rung. It pauses there until some call returns its decision."""

    def observe(self, trial: int, gains: Sequence[float]) -> None:  # noqa: B027
        """A trial's gain after each epoch so far. It is empty if the trial has no score."""

    def drop(self, trial: int) -> list[Decision]:
        """The trial has ended, and will report no more."""
        return []

    def cohort_size(self, cohort: int) -> int:
        """How many trials are added together, as a Hyperband bracket's are."""
        return 1

    def admit(self, cohort: int, trials: Sequence[int]) -> None:  # noqa: B027
        """These trials have been added together. The last cohort may be short."""

    def before_new_trial(self, state: StudyState) -> list[Decision]:
        """A worker is free and some trials wait. Unless one goes on, it gets a new trial."""
        return []

    def finish(self, state: StudyState) -> list[Decision]:
        """A worker is free, some trials wait, and no new ones will come.

        If none is running, this must continue a trial or stop them all. By default it continues
        the first that is ahead of where every completed trial was at the same epoch.
        """
        if state.running:
            return []
        completed = [trial for trial in state.trials.values() if trial.status == "completed"]
        for trial in state.waiting_in_order():
            if all(state.ranking.is_ahead(trial, other) for other in completed):
                return [Decision(trial.number, state.waiting[trial.number], True)]
        return [Decision(number, rung, False) for number, rung in state.waiting.items()]

    def survivors(self, trials: int) -> list[float]:
        """How many of `trials` may be expected to pass each rung."""
        counts = []
        for _ in range(self.rungs):
            trials //= self.reduction
            counts.append(max(1.0, trials))
        return counts
