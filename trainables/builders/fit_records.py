"""What goes into a stint of a user's `fit`, and what comes out."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trainables.builders.recipe import BuilderRecipe
from trainables.builders.resume_point import ResumePoint
from trainables.data.splits import SearchData
from trainables.hardware import Hardware
from trainables.training import weights
from trainables.training.patience import Guide
from trainables.training.validation import Validated


@dataclass(frozen=True)
class FitSetup:
    recipe: BuilderRecipe
    data: SearchData
    hardware: Hardware
    seed: int
    max_epochs: int
    user_files: Collection[Path]
    is_rehearsal: bool = False  # then each call of `model.fit` is cut short
    guide: Guide | None = None


@dataclass
class FinishedEpoch:
    metrics: dict[str, float]
    scored_weights: weights.Arrays
    validated: Validated
    is_last: bool = False
    resume_point: ResumePoint | str = "fit has a loop of its own"  # or why there is none


@dataclass
class Observed:
    """What a `fit` has been seen to do. A rehearsal decides from this how to call it."""

    logs: list[dict[str, float]] = field(default_factory=list)  # of each epoch
    returned: Any = None
    uses_keras_fit: bool = False
    reports_by_hand: bool = False  # it calls on_epoch_end itself
    own_pipeline: bool = False  # Keras gets batches that are not of our making
    own_validation: bool = False
    reads_checkpoint: bool = False
