"""Which of two trials is the better. The scheduler, the sampler, the leaderboard and the choice of
checkpoints to keep all ask this one object.
"""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cluster.config.schema import Objective

if TYPE_CHECKING:
    from cluster.store.records import Trial


@dataclass(frozen=True)
class Ranking:
    """A *gain* is the objective's value, negated if lower is better, so that higher always is."""

    objective: Objective

    def gain(self, trial: Trial, epoch: int) -> float:
        """The gain after an epoch, counted from 1, or -inf if that epoch has no finite score."""
        record = trial.epochs[epoch - 1]
        value = record.metrics.get(self.objective.metric) if record.scored else None
        return -math.inf if value is None else self.objective.gain(value)

    def gains(self, trial: Trial) -> list[float]:
        """The gain after each epoch. Empty if the trial has no score."""
        if not trial.has_score:
            return []
        # As `gain` for each, but several times as fast. A long trial calls this after every epoch.
        metric, sign = self.objective.metric, self.objective.gain(1)
        values = [epoch.metrics.get(metric) if epoch.scored else None for epoch in trial.epochs]
        return [-math.inf if value is None else sign * value for value in values]

    def best_epoch(self, trial: Trial) -> int | None:
        gains = self.gains(trial)
        return gains.index(max(gains)) + 1 if gains else None

    def score(self, trial: Trial) -> float | None:
        """The objective at the best epoch."""
        best = self.best_epoch(trial)
        return trial.epochs[best - 1].metrics[self.objective.metric] if best else None

    def spread(self, trial: Trial) -> float | None:
        """The standard deviation of the score over repeats and folds."""
        best = self.best_epoch(trial)
        each = trial.epochs[best - 1].each if best else []
        return statistics.stdev(one[self.objective.metric] or 0 for one in each) if each else None

    def is_ahead(self, trial: Trial, other: Trial) -> bool:
        """Whether its latest epoch beats the other's same epoch, or else the other's last."""
        epoch = len(trial.epochs)
        return self.gain(trial, epoch) > self.gain(other, min(epoch, len(other.epochs)))

    def furthest_first(self, trials: Iterable[Trial]) -> list[Trial]:
        """By the epochs trained, and then by the latest of them. Each must have trained one."""

        def progress(trial: Trial) -> tuple[int, float]:
            return len(trial.epochs), self.gain(trial, len(trial.epochs))

        return sorted(trials, key=progress, reverse=True)

    def best_first(self, trials: Iterable[Trial]) -> list[Trial]:
        """Of equal scores, the trial that trained longer comes first: it is the better known."""

        def sort_key(trial: Trial) -> tuple[float, int, int]:
            return -max(self.gains(trial), default=-math.inf), -len(trial.epochs), trial.number

        return sorted(trials, key=sort_key)
