"""A study's records, in the forms that the diagnoses and the report ask about."""

import io
import math
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cluster.analysis import confirmation
from cluster.analysis.confirmation import Confirmation
from cluster.analysis.early_ranks import EarlyRanks
from cluster.config.space.domains import Domain, Range, identity
from cluster.store.directory import Store
from cluster.store.records import DataSummary, Run, Trial, Winner
from cluster.worker.tasks.table import task_of
from cluster.worker.tasks.task import Task
from trainables.models.parameters import Parameter


@dataclass(frozen=True)
class Axis:
    """A parameter and its values."""

    name: str
    domain: Domain
    declared: Parameter | None  # if it is built in

    @property
    def is_numeric(self) -> bool:
        return isinstance(self.domain, Range) or bool(self.domain.numbers)

    @property
    def bounds(self) -> tuple[float, float]:
        ends = self.domain.representative_values()
        return min(ends), max(ends)

    @property
    def is_log(self) -> bool:
        if isinstance(self.domain, Range):
            return self.domain.log and not self.domain.reverse
        # A list of positive numbers that spans a factor of 8 is taken to be on a log scale.
        return self.is_numeric and 0 < 8 * self.bounds[0] <= self.bounds[1]

    def covers(self, trial: Trial) -> bool:
        """Whether the trial has this parameter, with a value in this domain."""
        return self.name in trial.params and self.domain.holds(trial.params[self.name])

    def place(self, value: Any) -> float:
        """Where the value lies, from 0 to 1, on the parameter's own scale."""
        if not self.is_numeric:
            return (self.domain.index(value) or 0) / max(1, (self.domain.size or 0) - 1)
        scale = math.log if self.is_log else float
        low, high = map(scale, self.bounds)
        return (scale(value) - low) / (high - low)


def _variance_of_share(share: float, count: float) -> float:
    shrunk = (share * count + 1) / (count + 2)  # a perfect score is uncertain too
    return shrunk * (1 - shrunk) / count


@dataclass(frozen=True)
class Evidence:
    store: Store
    run: Run
    trials: list[Trial]  # best first

    @classmethod
    def of(cls, store: Store, trials: list[Trial] | None = None) -> Evidence:
        run = store.require_run()
        every = store.trials(run.since).values() if trials is None else trials
        return cls(store, run, run.ranking.best_first(every))

    @cached_property
    def task(self) -> Task:
        return task_of(self.run.config)

    @cached_property
    def scored(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.has_score]

    @cached_property
    def early_ranks(self) -> EarlyRanks:
        return EarlyRanks(self)

    @cached_property
    def confirmed(self) -> Confirmation | None:
        return confirmation.current(self.store, self.scored[0]) if self.scored else None

    @cached_property
    def winner(self) -> tuple[Store, Trial]:
        """The training that `export` takes, and the store that holds it."""
        if self.confirmed:
            return self.confirmed.store, self.confirmed.best_seeds[0]
        return self.store, self.scored[0]

    @property
    def winning_number(self) -> int:
        _, trial = self.winner
        return trial.original_number

    @cached_property
    def examined(self) -> Winner | None:
        """What `run` or `confirm` found out about the winner's model when it ended."""
        store, trial = self.winner
        return store.winner(trial, self.run.ranking.best_epoch(trial) or 0)

    @cached_property
    def data(self) -> DataSummary | None:
        """Format 1 has no class counts, but its winner's validation labels have the same shares."""
        data = self.run.data
        if data is None or data.class_counts or not (self.scored and self.examined):
            return data
        store, trial = self.winner
        content = store.files.read(f"{store.winner_name(trial, self.examined.epoch)}.npz")
        if not content:
            return data
        with np.load(io.BytesIO(content)) as arrays:
            labels = arrays["validation_labels"]
        counts = np.bincount(labels, minlength=len(data.shape.class_names)).tolist()
        folds = [counts] * self._folds
        return data.model_copy(update={"class_counts": counts, "validation_counts": folds})

    @property
    def _folds(self) -> int:
        data = self.run.config.data
        return (data and data.folds) or 1

    @cached_property
    def class_sizes(self) -> list[float]:
        """Each class's validation images in all folds, shrunk to how many are independent."""
        if self.data is None:
            return []
        counts = [sum(each) for each in zip(*self.data.validation_counts, strict=True)]
        independent = self.data.independent_validation or sum(counts)
        return [count * independent / sum(counts) for count in counts if count]

    @cached_property
    def declared(self) -> dict[str, Domain]:
        """By a builder, before the study or during it."""
        domains = dict(self.run.findings.declared)
        for trial in self.trials:
            domains |= {name: d for name, d in trial.declared.items() if name not in domains}
        return domains

    @cached_property
    def parameters(self) -> list[Axis]:
        """Every parameter of the space, even one with a single value."""
        known, domains = self.task.parameters(self.declared), self.declared | self.run.config.space
        return [Axis(name, domain, known.find(name)) for name, domain in domains.items()]

    @cached_property
    def axes(self) -> list[Axis]:
        """The parameters that took more than one value."""
        return [axis for axis in self.parameters if self._varies(axis)]

    def code_mentions(self, pattern: str) -> bool:
        """Whether the user's files hold this regular expression. They are not run."""
        return any(re.search(pattern.encode(), text) for text in self._source.values())

    @cached_property
    def _source(self) -> dict[str, bytes]:
        return self.store.source(self.run)

    def _varies(self, axis: Axis) -> bool:
        values = (identity(t.params[axis.name]) for t in self.trials if axis.covers(t))
        first = next(values, None)
        return axis.domain.size != 1 and any(value != first for value in values)

    def _epochs_reached(self, trial: Trial) -> int:
        """A completed or diverged trial counts as reaching max_epochs, since its score is final."""
        settled = trial.status in ("completed", "diverged")
        return self.run.config.search.max_epochs if settled else len(trial.epochs)

    def epoch_reached_by(self, count: int) -> int:
        """The last epoch that this many trials reached, or 0."""
        reached = Counter(self._epochs_reached(t) for t in self.trials if t.status != "failed")
        total = 0
        for epoch in sorted(reached, reverse=True):
            total += reached[epoch]
            if total >= count:
                return epoch
        return 0

    @cached_property
    def common_epoch(self) -> int:
        """The last epoch that most trials reached, at which like can be compared with like."""
        return self.epoch_reached_by(math.ceil(0.8 * len(self.scored)))

    def gains_at(self, epoch: int) -> list[tuple[Trial, float]]:
        """Each trial that got this far, with its best so far; -inf if it diverged."""
        if epoch <= 0:
            return []
        return [
            (trial, self._best_gain(trial, epoch))
            for trial in self.trials
            if trial.status != "failed" and self._epochs_reached(trial) >= epoch
        ]

    def _best_gain(self, trial: Trial, up_to: int) -> float:
        if not trial.has_score:
            return -math.inf
        ranking, last = self.run.ranking, min(up_to, len(trial.epochs))
        return max(ranking.gain(trial, epoch) for epoch in range(1, last + 1))

    def accuracy_noise(self, accuracy: float) -> float | None:
        """The standard error that comes of having only so many validation images."""
        data = self.run.data
        if not (data and 0 <= accuracy <= 1):
            return None
        count = data.independent_validation or data.validation * self._folds
        return math.sqrt(_variance_of_share(accuracy, count))

    def balanced_accuracy_noise(self, score: float) -> float | None:
        """The rarest classes decide it. Each class's recall is taken to equal the score."""
        sizes = self.class_sizes
        if not (sizes and 0 <= score <= 1):
            return self.accuracy_noise(score)
        return math.sqrt(sum(_variance_of_share(score, size) for size in sizes)) / len(sizes)

    @cached_property
    def noise(self) -> float | None:
        """The standard error of the leader's score, where it can be known."""
        config, leader = self.run.config, self.scored[0]
        metric, spread = config.objective.metric, self.run.ranking.spread(leader)
        known = [None if spread is None else spread / math.sqrt(config.trainings)]
        if metric == "val_balanced_accuracy":
            known.append(self.balanced_accuracy_noise(self.run.ranking.score(leader) or 0))
        elif metric.startswith("val") and metric.endswith(("accuracy", "acc")):
            known.append(self.accuracy_noise(self.run.ranking.score(leader) or 0))
        elif metric == "val_loss" and self.examined:
            known.append(self.examined.loss_noise)
        return max((error for error in known if error is not None), default=None)
