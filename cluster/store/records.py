"""What the store holds about runs, trials and the winner."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from cluster.config.schema import Config, Objective
from cluster.config.space.domains import Domain
from cluster.config.space.grid import Branch
from cluster.store.ranking import Ranking
from trainables.builders.traits import BuilderTraits
from trainables.data.images import DataShape
from trainables.data.overlap import Overlap
from trainables.models.pretrained import Backbone

TrialStatus = Literal["running", "paused", "completed", "stopped", "diverged", "failed"]
_LONGEST_LULL = 30  # seconds
IMBALANCE = 3  # the largest class has at least this many times the images of the smallest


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
    scored: bool = True  # False if it cannot be the best, as when its objective is not known

    @property
    def exported_metrics(self) -> dict[str, float | None]:
        """The metrics of the first repeat and fold, which is the one that is exported."""
        return self.each[0] if self.each else self.metrics


class Trial(Record):
    number: int
    cohort: int  # trials admitted together: a Hyperband bracket, or else one trial
    params: dict[str, Any]
    status: TrialStatus = "paused"
    epochs: list[Epoch] = []
    passed: int = 0  # it has passed every rung up to this epoch
    suspect: bool = False  # it was one of many failures in a row, so the next run retries it
    provisional: bool = False  # so does a failure that the coordinator has not judged
    infeasible: bool = False  # it failed because no model has its values
    # In a confirmation: the trial of the study that this one repeats, and on which seed.
    origin: int | None = None
    first_repeat: int = 0
    worker: str | None = None
    taken: float = 0  # the time at which a worker last took it on, or took it past a rung
    reason: str | None = None
    traceback: str | None = None
    warning: str | None = None  # set if epochs that were trained again came out differently
    # Under a builder: the sampler's values for every known name, and the domains that it declared.
    proposal: dict[str, Any] | None = None
    declared: dict[str, Domain] = {}

    def but(self, **changes: Any) -> Trial:
        """A copy with these fields changed."""
        return self.model_copy(update=changes)

    @property
    def original_number(self) -> int:
        """Its number in the study that the user ran."""
        return self.number if self.origin is None else self.origin

    @property
    def ended(self) -> bool:
        return self.status not in ("running", "paused")

    @property
    def has_faulted(self) -> bool:
        """Whether it failed for a cause that may lie beyond its own values."""
        return self.status == "failed" and not self.infeasible

    @property
    def will_train(self) -> bool:
        """Whether this run or a later one will train it further."""
        return not self.ended or (self.status == "failed" and (self.suspect or self.provisional))

    @property
    def has_score(self) -> bool:
        is_scored = bool(self.epochs) and self.epochs[-1].scored
        return is_scored and self.status not in ("diverged", "failed")


def any_score(trials: Iterable[Trial]) -> bool:
    return any(trial.has_score for trial in trials)


def run_of(attempt: str) -> int:
    """The number of the run in which an attempt began."""
    return int(attempt.split("-")[0])


def seconds_spent(trials: Iterable[Trial]) -> float:
    """The time that counts against the limit: in each run, from its first epoch to its last.

    A long stretch in which nothing trained is left out. It was a freeze or an outage.
    """
    spans: dict[int, list[tuple[float, float]]] = defaultdict(list)
    for trial in trials:
        for epoch in trial.epochs:
            spans[run_of(epoch.attempt)].append((epoch.ended - epoch.seconds, epoch.ended))
    spent = 0.0
    for of_run in spans.values():
        counted_to = -math.inf
        for began, ended in sorted(of_run):
            if began - counted_to > _LONGEST_LULL:
                counted_to = began
            spent += max(0, ended - counted_to)
            counted_to = max(counted_to, ended)
    return spent


class DataSummary(Record):
    """With folds, `train` and `validation` are the first fold's. Format 1 ends at `test`."""

    fingerprint: str
    shape: DataShape
    train: int
    validation: int
    test: int
    class_counts: list[int] = []  # of the training images
    validation_counts: list[list[int]] = []  # for each fold, of each class
    # The validation images of all folds, with each group and each set of copies counted once.
    independent_validation: int | None = None
    groups: int = 0
    copies: int = 0  # images that repeat an earlier one
    mislabelled_copies: int = 0  # those of them that have another label than that one
    given: list[str] = []  # validation and test, where the files have that split themselves
    overlaps: list[Overlap] = []
    bit_depth: int | None = None  # that its 16-bit images use
    notes: list[str] = []  # on what has been passed over
    columns: dict[str, str] = {}  # that gave the images, labels, groups and splits
    # Each image's side, packed. It is kept so that no later scikit-learn can move an image.
    sides: str | None = None

    @property
    def is_format_1(self) -> bool:
        return self.sides is None

    @property
    def is_imbalanced(self) -> bool:
        present = [count for count in self.class_counts if count]
        return bool(present) and max(present) >= IMBALANCE * min(present)


class Findings(Record):
    """What trying the model showed, before the run began."""

    precision: str
    declared: dict[str, Domain] = {}  # by a builder
    branches: list[Branch] | None = None  # a builder's grid
    traits: BuilderTraits = BuilderTraits()
    normalizations: list[str] = []  # those that a builder's models get by default
    array_bytes: int = 0  # that each worker holds for a builder's own `fit`
    objective: Objective | None = None  # where the config names none, a `fit` may settle it
    backbones: dict[str, Backbone] = {}  # by their names in the config
    frozen_layers: str = ""  # whether a builder's are shared, in words
    warnings: list[str] = []


class FurtherTraining(Record):
    """Marks the study of one trial that an export trains: a refit, or else more epochs."""

    refit: bool
    history: list[dict[str, float | None]]  # the trial's metrics in the search


class Run(Record):
    """One start of a driver on the study."""

    number: int
    since: int  # the first run whose trials count; those before had no score and another config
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
    further: FurtherTraining | None = None

    @property
    def is_refit(self) -> bool:
        return self.further is not None and self.further.refit

    @property
    def guide(self) -> list[dict[str, float | None]] | None:
        """The search's metrics, which decide a refit's plateaus since it has no validation set."""
        return self.further.history if self.further and self.further.refit else None

    @property
    def trainings(self) -> int:
        """How many times each trial is trained. Only the first repeat and fold is exported."""
        return 1 if self.further else self.config.trainings

    @property
    def ranking(self) -> Ranking:
        return Ranking(self.config.objective)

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
