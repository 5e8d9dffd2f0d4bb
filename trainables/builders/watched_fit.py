"""Carries out a user's call of `model.fit`, with our batches, and scores each epoch."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import keras

from trainables.builders import fit_arguments, weighing
from trainables.builders.array_batches import (
    ArrayBatches,
    Augmentation,
    EpochBatches,
    count_of,
    fed,
)
from trainables.builders.fit_records import FinishedEpoch, FitSetup, Observed
from trainables.builders.given_images import require_unchanged
from trainables.errors import InputError
from trainables.training import augment, weights
from trainables.training.batches import Batch
from trainables.training.class_weights import class_weights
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
    def __init__(self, setup: FitSetup, engine: Engine, observed: Observed) -> None:
        self._setup, self._recipe, self._observed = setup, setup.recipe, observed
        self._engine, self._model, self._keras_fit = engine, engine.model, engine.model.fit
        self._validator = Validator(engine, setup.recipe, setup.data.validation)
        self.train: Batch = ()  # the arrays that the user's `fit` has been given
        self.held_out: Batch = ()
        self.example_batch: Batch = ()  # of the latest call
        self._own_validation: dict[str, Any] | None = None  # as arguments for `evaluate`

    def score(self, logs: Mapping[str, Any]) -> FinishedEpoch:
        """The model as it is now."""
        validated = self._validator.validate()
        if self._own_validation:  # so its val_accuracy says nothing of the study's images
            validated = replace(validated, probe=replace(validated.probe, accuracy=math.nan))
        scored_weights = weights.values_of(self._model.weights)
        return FinishedEpoch(combined(logs, validated), scored_weights, validated)

    def evaluate(self) -> dict[str, float]:
        """The compiled metrics, for an epoch in which Keras has not validated."""
        x, y = self.held_out
        ours = {"x": x, "y": y, "batch_size": self._recipe.values["batch_size"]}
        with suppress(Exception):  # `fit` may have given its labels another form
            logs = self._model.evaluate(**self._own_validation or ours, verbose=0, return_dict=True)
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
        if self._is_own_validation(held_out, was_split):
            self._observed.own_validation = True
            self._own_validation = dict(zip(("x", "y", "sample_weight"), held_out, strict=False))
            self._own_validation["batch_size"] = options.get("validation_batch_size") or size
        elif options.get("validation_data") is not None and not isinstance(
            held_out, tuple | Iterator
        ):
            self._own_validation = {"x": held_out, "steps": options.get("validation_steps")}
        batches = self._batches(train, size, options, augments)
        by_class = class_weights(self._recipe.values, self._setup.data)
        if by_class is not None and "class_weight" not in self._recipe.hp.values:
            options = weighing.weighed(options, batches, by_class)
        if batches is None:
            options = options | ({"batch_size": size} if train else {})
        else:
            self.example_batch = batches[0]
            if isinstance(held_out, tuple) and not options.get("validation_steps"):
                held_out = fed(ArrayBatches(held_out, options.get("validation_batch_size") or size))
            options = {k: v for k, v in options.items() if k not in _ONLY_FOR_ARRAYS}
            options |= {"x": fed(batches), "shuffle": False, "validation_data": held_out}
        callbacks, own_steps = options["callbacks"], self._model.steps_per_execution
        counts_steps = options.get("validation_steps") or any(map(_watches_batches, callbacks))
        steps = own_steps if batches is None or counts_steps else self._engine.steps_per_execution()
        before = _BeforeUsers(hooks, callbacks, batches, own_steps, self._setup.guide)
        after = _AfterUsers(hooks, self, steps)
        self._model.steps_per_execution = steps
        try:
            return self._keras_fit(**options | {"callbacks": [before, *callbacks, after]})
        finally:
            self._model.steps_per_execution = own_steps

    def _batches(
        self, train: Batch | None, size: int, options: Mapping[str, Any], augments: bool
    ) -> EpochBatches | None:
        """None where Keras must read the user's data as it is."""
        data, values = self._setup.data, self._recipe.values
        how = Augmentation(values, self._engine.encoding, data.shape.image)
        is_on, parts = augments and augment.is_on(values), data.epochs_per_pass if augments else 1
        if train is None or options.get("steps_per_epoch") or not how.suits(train[0]):
            if is_on or parts > 1:
                raise InputError("fit makes its own batches, so the config cannot augment them")
            self._observed.own_pipeline = True
            return None
        shuffle = bool(options.get("shuffle", True))
        return EpochBatches(train, size, self._setup.seed, shuffle, how if is_on else None, parts)

    def _is_own_validation(self, held_out: Any, was_split: bool) -> bool:
        """Whether Keras is known to validate on other images than the study's."""
        ours = self.held_out[0]
        if not isinstance(held_out, tuple):
            return False
        has_our_size = count_of(held_out) == len(ours)
        if was_split or has_our_size:
            require_unchanged(keras.tree.flatten(held_out)[0], [ours, self.train[0]])
        return was_split or not has_our_size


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
    def __init__(self, hooks: EpochHooks, watched: WatchedFit, steps: int) -> None:
        super().__init__()
        self._hooks, self._watched = hooks, watched
        self._steps = steps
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
        self._hooks.ended(scored)


def _watches_batches(callback: keras.callbacks.Callback) -> bool:
    return any(
        getattr(getattr(callback, hook), "__func__", None)
        is not getattr(keras.callbacks.Callback, hook)
        for hook in _BATCH_HOOKS
    )
