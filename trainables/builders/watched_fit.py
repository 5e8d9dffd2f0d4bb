"""Carries out a user's call of `model.fit`, with our batches, and scores each epoch."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import keras

from trainables.builders import fit_arguments
from trainables.builders.array_batches import (
    ArrayBatches,
    Augmentation,
    EpochBatches,
    count_of,
    fed,
)
from trainables.builders.fit_records import FinishedEpoch, FitSetup, Observed
from trainables.errors import InputError
from trainables.training import augment, weights
from trainables.training.batches import Batch
from trainables.training.classifier import combined
from trainables.training.engine import Engine
from trainables.training.patience import Guide
from trainables.training.validation import Validator

_BATCH_HOOKS = [
    f"on_{kind}batch_{moment}" for kind in ("", "train_", "test_") for moment in ("begin", "end")
]
_ONLY_FOR_ARRAYS = ("y", "sample_weight", "batch_size", "validation_split")


@dataclass(frozen=True)
class EpochHooks:
    # Given Keras's number for the epoch and the user's callbacks, gives the trial's number.
    begins: Callable[[int, list[Any]], int]
    ended: Callable[[FinishedEpoch], None]


class WatchedFit:
    def __init__(self, setting: FitSetup, engine: Engine, observed: Observed) -> None:
        self._setting, self._recipe, self._observed = setting, setting.recipe, observed
        self._engine, self._model, self._keras_fit = engine, engine.model, engine.model.fit
        self._validator = Validator(engine, setting.recipe, setting.data.validation)
        self.train: Batch = ()  # the arrays that the user's `fit` has been given
        self.held_out: Batch = ()

    def score(self, logs: Mapping[str, Any]) -> FinishedEpoch:
        """The model as it is now."""
        validated = self._validator.validate()
        scored_weights = weights.values_of(self._model.weights)
        return FinishedEpoch(combined(logs, validated), scored_weights, validated)

    def evaluate(self) -> dict[str, float]:
        """The compiled metrics, for an epoch in which Keras has not validated."""
        options = {"batch_size": self._recipe.values["batch_size"], "return_dict": True}
        with suppress(Exception):  # `fit` may have given its labels another form
            logs = self._model.evaluate(*self.held_out, verbose=0, **options)
            return {f"val_{name}": value for name, value in logs.items()}
        return {}

    def fit(
        self, options: dict[str, Any], hooks: EpochHooks, augments: bool
    ) -> keras.callbacks.History:
        """`augments` is false if the arrays have had the config's augmentation already."""
        train, held_out = fit_arguments.split_off_validation(options)
        if options.get("batch_size") or train is None:
            fit_arguments.require_batch_size_used(self._recipe)
        size = options.get("batch_size") or self._recipe.values["batch_size"]
        was_split = options.get("validation_data") is None
        validates_on_ours = self._check_validation(held_out, was_split)
        batches = self._batches(train, size, options, augments)
        if batches is None:
            options = options | ({"batch_size": size} if train else {})
        else:
            if isinstance(held_out, tuple) and not options.get("validation_steps"):
                held_out = fed(ArrayBatches(held_out, options.get("validation_batch_size") or size))
            options = {k: v for k, v in options.items() if k not in _ONLY_FOR_ARRAYS}
            options |= {"x": fed(batches), "shuffle": False, "validation_data": held_out}
        callbacks, own_steps = options["callbacks"], self._model.steps_per_execution
        counts_steps = options.get("validation_steps") or any(map(_watches_batches, callbacks))
        steps = own_steps if batches is None or counts_steps else self._engine.steps_per_execution()
        before = _BeforeUsers(hooks, callbacks, batches, own_steps, self._setting.guide)
        after = _AfterUsers(hooks, self, steps, validates_on_ours)
        self._model.steps_per_execution = steps
        try:
            return self._keras_fit(**options | {"callbacks": [before, *callbacks, after]})
        finally:
            self._model.steps_per_execution = own_steps

    def _batches(
        self, train: Batch | None, size: int, options: Mapping[str, Any], augments: bool
    ) -> EpochBatches | None:
        """None where Keras must read the user's data as it is."""
        data, values = self._setting.data, self._recipe.values
        how = Augmentation(values, self._engine.encoding, data.shape.image)
        is_on, parts = augments and augment.is_on(values), data.epochs_per_pass if augments else 1
        if train is None or options.get("steps_per_epoch") or not how.suits(train[0]):
            if is_on or parts > 1:
                raise InputError("fit makes its own batches, so the config cannot augment them")
            self._observed.own_pipeline = True
            return None
        shuffle = bool(options.get("shuffle", True))
        return EpochBatches(train, size, self._setting.seed, shuffle, how if is_on else None, parts)

    def _check_validation(self, held_out: Any, was_split: bool) -> bool:
        """Whether Keras validates on the study's own images, if on any."""
        ours, given = self.held_out[0], [self.held_out[0], self.train[0]]
        if held_out is None:
            return True
        if isinstance(held_out, tuple):
            images, count = keras.tree.flatten(held_out)[0], count_of(held_out)
        elif self._setting.is_rehearsal and _batch_count(held_out):
            images = keras.tree.flatten(next(iter(held_out)))[0]
            count = (_batch_count(held_out) - 1) * len(images) + 1
        else:
            return False
        # Images that `fit` has loaded by itself are more than a rehearsal gives it.
        is_few = self._setting.is_rehearsal and count <= min(256, sum(map(len, given)))
        if was_split or is_few or count == len(ours):
            fit_arguments.require_unchanged(images, given)
        is_own = was_split or count != len(ours)
        self._observed.own_validation |= is_own
        return not is_own


class _BeforeUsers(keras.callbacks.Callback):
    def __init__(
        self,
        hooks: EpochHooks,
        users: list[Any],
        batches: EpochBatches | None,
        own_steps: int,
        guide: Guide | None,
    ) -> None:
        super().__init__()
        self._hooks, self._users, self._batches = hooks, users, batches
        self._own_steps, self._guide = own_steps, guide or ()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._number = self._hooks.begins(epoch, self._users)
        if self._batches is not None:
            self._batches.start(self._number)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.model.steps_per_execution = self._own_steps  # a callback may call `predict`
        if self._number <= len(self._guide):  # so that the callbacks act as they did in the search
            for name, value in self._guide[self._number - 1].items():
                if name.startswith("val_") and name in logs and value is not None:
                    logs[name] = value


class _AfterUsers(keras.callbacks.Callback):
    def __init__(
        self, hooks: EpochHooks, watched: WatchedFit, steps: int, validates_on_ours: bool
    ) -> None:
        super().__init__()
        self._hooks, self._watched = hooks, watched
        self._steps, self._validates_on_ours = steps, validates_on_ours
        self._scored: FinishedEpoch | None = None

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._scored, self.model.steps_per_execution = None, self._steps

    def on_test_begin(self, logs: Any = None) -> None:
        # With SwapEMAWeights, the weights that are validated are in place only now.
        self._scored = self._watched.score({})

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if (scored := self._scored) is None:
            scored = self._watched.score(self._watched.evaluate() | logs)
        else:
            scored.metrics = combined(logs, scored.validated)
            if not self._validates_on_ours:
                probe = replace(scored.validated.probe, accuracy=math.nan)
                scored.validated = replace(scored.validated, probe=probe)
        self._hooks.ended(scored)


def _batch_count(batches: Any) -> int:
    """0 if it is not known, as for a generator."""
    try:
        return len(batches)
    except (TypeError, NotImplementedError):
        return 0


def _watches_batches(callback: keras.callbacks.Callback) -> bool:
    return any(
        getattr(getattr(callback, hook), "__func__", None)
        is not getattr(keras.callbacks.Callback, hook)
        for hook in _BATCH_HOOKS
    )
