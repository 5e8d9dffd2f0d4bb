"""What the store holds about runs, trials and the winner."""

import statistics
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from cluster.config.schema import Config, Objective
from cluster.config.space.domains import Domain
from cluster.config.space.grid import Branch
from trainables.builders.traits import BuilderTraits
from trainables.data.images import DataShape

TrialStatus = Literal["running", "paused", "completed", "stopped", "diverged", "failed"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Epoch(Record):
    metrics: dict[str, float | None]  # None for a value that was not finite
    seconds: float
    ended: float
    worker: str
    attempt: str
    # With repeats or folds, `metrics` is the mean of these.
    each: list[dict[str, float | None]] = []
    scored: bool = True  # False before the last, if the objective is known only when `fit` returns

    @property
    def of_export(self) -> dict[str, float | None]:
        """The metrics of the first repeat and fold, which is the one that is exported."""
        return self.each[0] if self.each else self.metrics


class Trial(Record):
    number: int
    cohort: int  # trials admitted together: a Hyperband bracket, or else one trial
    params: dict[str, Any]
    status: TrialStatus = "paused"
    epochs: list[Epoch] = []
    passed: int = 0  # it has passed every rung up to this epoch
    suspect: bool = False  # it failed in a streak, so the next run tries it again
    infeasible: bool = False  # it failed because no model has its values
    # In a confirmation: the trial of the study that this one repeats, and on which seed.
    origin: int | None = None
    first_repeat: int = 0
    worker: str | None = None
    reason: str | None = None
    traceback: str | None = None
    warning: str | None = None  # that epochs which were trained again came out differently
    # Under a builder: the sampler's values for every known name, and the domains that it declared.
    proposal: dict[str, Any] | None = None
    declared: dict[str, Domain] = {}

    def but(self, **changes: Any) -> "Trial":
        return self.model_copy(update=changes)

    @property
    def known_as(self) -> int:
        """Its number in the study that the user ran."""
        return self.number if self.origin is None else self.origin

    @property
    def ended(self) -> bool:
        return self.status not in ("running", "paused")

    @property
    def is_open(self) -> bool:
        """Whether this run or a later one will train it further."""
        return not self.ended or (self.suspect and self.status == "failed")

    @property
    def has_score(self) -> bool:
        is_scored = bool(self.epochs) and self.epochs[-1].scored
        return is_scored and self.status not in ("diverged", "failed")

    def gain(self, objective: Objective, epoch: int) -> float:
        """The objective at an epoch, signed so that higher is better."""
        value = self.epochs[epoch - 1].metrics.get(objective.metric)
        return float("-inf") if value is None else objective.gain(value)

    def gains(self, objective: Objective) -> list[float]:
        """At each epoch, if it has a score."""
        epochs = range(1, len(self.epochs) + 1) if self.has_score else ()
        return [self.gain(objective, epoch) for epoch in epochs]

    def best_epoch(self, objective: Objective) -> int | None:
        gains = self.gains(objective)
        return gains.index(max(gains)) + 1 if gains else None

    def score(self, objective: Objective) -> float | None:
        best = self.best_epoch(objective)
        return self.epochs[best - 1].metrics[objective.metric] if best else None

    def spread(self, objective: Objective) -> float | None:
        """The standard deviation of the score over repeats and folds."""
        best = self.best_epoch(objective)
        each = self.epochs[best - 1].each if best else []
        return statistics.stdev(one[objective.metric] or 0 for one in each) if each else None

    def standing(self, objective: Objective) -> tuple[float, int, int]:
        """Sorts best first. Of equal scores, the trial that trained longer is the better known."""
        best = self.best_epoch(objective)
        return -self.gain(objective, best) if best else float("inf"), -len(self.epochs), self.number


def any_score(trials: Iterable[Trial]) -> bool:
    return any(trial.has_score for trial in trials)


def run_of(attempt: str) -> int:
    return int(attempt.split("-")[0])


def seconds_spent(trials: Iterable[Trial]) -> float:
    """The time that counts against the limit: in each run, from its first epoch to its last."""
    moments: dict[int, list[float]] = defaultdict(list)
    for epoch in (epoch for trial in trials for epoch in trial.epochs):
        moments[run_of(epoch.attempt)] += [epoch.ended - epoch.seconds, epoch.ended]
    return sum(max(times) - min(times) for times in moments.values())


class DataSummary(Record):
    fingerprint: str
    shape: DataShape
    train: int
    validation: int
    test: int


class Findings(Record):
    """What trying the model showed, before the run began."""

    precision: str
    declared: dict[str, Domain] = {}  # by a builder
    branches: list[Branch] | None = None  # a builder's grid
    traits: BuilderTraits = BuilderTraits()
    normalizations: list[str] = []  # those that a builder's models get by default
    objective: Objective | None = None  # where the config names none, a `fit` may settle it
    warnings: list[str] = []


class Run(Record):
    """One start of a driver on the study."""

    number: int
    since: int  # trials of earlier runs had no score and another config, and no longer count
    config: Config
    trials: int  # the cap, resolved
    initial: list[dict[str, Any]]  # the config's points, then those of the warm start
    findings: Findings
    source: dict[str, str]  # the user's files, and the SHA-256 of each
    data: DataSummary | None
    workers: int
    gpus: float
    started: float
    host: str
    lock: str = ""  # which file lock the driver held, if it is not the study's own
    pid: int  # for people to read; a claim never rests on it
    versions: dict[str, str]

    @property
    def shape(self) -> DataShape | None:
        return self.data.shape if self.data else None


class Heartbeat(Record):
    """A driver's latest sign of life, and in the end its outcome."""

    seen: float
    outcome: Literal["finished", "interrupted", "failed"] | None = None


class Layer(Record):
    name: str
    kind: str
    shape: list[int]
    weights: int
    units: int  # ReLU units or channels
    dead: int


class Winner(Record):
    trial: int
    epoch: int
    test_accuracy: float | None
    loss_noise: float | None = None  # the standard error of the validation loss
    layers: list[Layer] = []
