"""One way of training a builder's model in a rehearsal."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, Self

import keras

from cluster.config.schema import Config, Objective
from cluster.config.space.conditions import Params
from cluster.worker.tasks.exploration import Build, Explorer
from trainables.builders.fit_override import FitOverride
from trainables.builders.fit_records import FitSetup
from trainables.builders.traits import BuilderTraits
from trainables.data.splits import SearchData
from trainables.errors import FitEndedError
from trainables.hardware import Hardware
from trainables.training.classifier import Classifier

RETRAINS = "a trial that pauses will train again from its start, since"


@dataclass(frozen=True)
class Rehearsal:
    config: Config
    explorer: Explorer
    build: Build
    data: SearchData
    precision: str
    traits: BuilderTraits
    objective: Objective
    loop: Params = field(default_factory=dict)  # the loop's parameters, where not their defaults

    def with_traits(self, **changes: Any) -> Self:
        return replace(self, traits=replace(self.traits, **changes))

    def setup(self) -> FitSetup:
        """From a fresh import of the user's file."""
        return FitSetup(
            self.explorer.recipe(self.build, self.traits, self.objective, self.loop),
            self.data,
            Hardware(threads=1, gpus=0, precision=self.precision, fast_path=self.config.fast_path),
            seed=0,
            max_epochs=max(2, self.config.search.max_epochs),
            user_files=self.explorer.files,
            is_rehearsal=True,
        )

    def trainable(self) -> Classifier | FitOverride:
        setup = self.setup()
        if setup.recipe.overrides_fit:
            return FitOverride(setup)
        return Classifier(setup.recipe, setup.data, setup.hardware, setup.seed, setup.max_epochs)


def train(
    trainable: Classifier | FitOverride, first: int, last: int | None
) -> list[dict[str, float]]:
    """The metrics of these epochs, or of those until the user's `fit` ends."""
    curve = []
    with suppress(FitEndedError):
        for epoch in count(first) if last is None else range(first, last + 1):
            curve.append(dict(trainable.train_epoch(epoch)))
    return curve


def uses_compiled_optimizer(model: keras.Model) -> bool:
    """False if training has gone through an optimizer that `fit` made for itself."""
    optimizer = getattr(model, "optimizer", None)
    return optimizer is not None and int(optimizer.iterations.numpy()) > 0
