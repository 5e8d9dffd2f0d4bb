"""Runs a HyperModel's own `fit`, with `model.fit` watched, and hands over each finished epoch.

A stint lasts from a trial's start or resumption to its pause or end. This is what the two ways
of calling `fit` share: `called_once.py` and `called_each_epoch.py` have the rest.
"""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras

from trainables.builders import fit_arguments
from trainables.builders.fit_records import FinishedEpoch, FitSetup, Observed
from trainables.builders.python_state import Scope
from trainables.builders.resume_point import ResumePoint
from trainables.builders.watched_fit import EpochHooks, WatchedFit
from trainables.patching import replaced
from trainables.training import augment, weights
from trainables.training.batches import Batch, EvaluationBatches, TrainingBatches
from trainables.training.engine import Engine, seed_session
from trainables.training.patience import Patience


class Stint(ABC):
    def __init__(self, setup: FitSetup) -> None:
        self.setup, self.recipe = setup, setup.recipe
        self.patience = Patience(self.recipe, setup.guide)
        self.observed = Observed()
        self.resume_from: ResumePoint | None = None
        self._listener = keras.callbacks.LambdaCallback(on_epoch_end=self._reported_by_hand)
        self._redirected: set[Path] = set()
        self._prepared_for: Any = None

    def run(self, hand_over: Callable[[FinishedEpoch | bool], None]) -> None:
        """`hand_over` gets each epoch, and True once `resume_from` has been restored."""
        setup, self._hand_over = self.setup, hand_over
        seed_session(setup.hardware.precision, setup.seed)
        self.engine = Engine(self.recipe, setup.data, setup.hardware, setup.max_epochs)
        self.model = model = self.engine.model
        self._first_weights = weights.values_of(model.weights) if setup.is_rehearsal else []
        self._watched = WatchedFit(setup, self.engine, self.observed)
        self._keras_load_weights = model.load_weights
        with (
            tempfile.TemporaryDirectory() as self._scratch,
            self.engine.scope(),
            replaced(model, "fit", self._watched_fit),
            replaced(model, "load_weights", self._load_weights),
        ):
            self._train()

    def has_changed_weights(self) -> bool:
        return not weights.are_equal(self._first_weights, weights.values_of(self.model.weights))

    @abstractmethod
    def _train(self) -> None: ...

    @abstractmethod
    def _model_fit(self, options: dict[str, Any]) -> keras.callbacks.History:
        """Answers a call of `model.fit`, usually by `_fit_in_keras`."""

    @abstractmethod
    def _epoch_begins(self, keras_epoch: int, callbacks: list[Any]) -> int:
        """Returns the trial's number for the epoch, from 1."""

    @abstractmethod
    def _epoch_ended(self, epoch: FinishedEpoch) -> None: ...

    @abstractmethod
    def _reported_by_hand(self, keras_epoch: int, logs: Mapping[str, Any] | None = None) -> None:
        """A custom loop has called `on_epoch_end` of the callback that `fit` was given."""

    def _arrays(self, epoch: int, augmented: bool) -> Batch:
        data, values = self.setup.data, self.recipe.values
        if not augmented:
            data, values = replace(data, epochs_per_pass=1), {**values, **augment.OFF}
        return TrainingBatches(data, self.engine.encoding, values, self.setup.seed, epoch).whole()

    def _call_fit(self, train: Batch, epochs: range) -> Any:
        held_out = EvaluationBatches(self.setup.data.validation, self.engine.encoding).whole()
        self._watched.train, self._watched.held_out = train, held_out
        return fit_arguments.call_fit(
            self.recipe,
            self.model,
            train,
            validation_data=held_out,
            initial_epoch=epochs.start,
            epochs=epochs.stop,
            callbacks=[self._listener],
        )

    def _scope(self) -> Scope:
        data = keras.tree.flatten([self._watched.train, self._watched.held_out])
        return Scope(self.setup.user_files, self.model, data)

    def _watched_fit(self, *args: Any, **given: Any) -> keras.callbacks.History:
        options, self.observed.uses_keras_fit = fit_arguments.named(args, given), True
        # Every epoch is saved anyway, and a backup would be shared by all trials.
        options["callbacks"] = [
            callback
            for callback in options["callbacks"]
            if callback is not self._listener
            and not isinstance(callback, keras.callbacks.BackupAndRestore)
        ]
        if not any(isinstance(c, keras.callbacks.History) for c in options["callbacks"]):
            options["callbacks"].append(keras.callbacks.History())
        for callback in options["callbacks"]:
            if isinstance(callback, keras.callbacks.ModelCheckpoint):
                self._redirected.add(private := self._private_path(callback.filepath))
                callback.filepath = str(private)
        now = getattr(self.model, "optimizer", None), len(self.model.layers)
        if now != self._prepared_for:
            self._prepared_for = now
            self.engine.prepare()
            self.engine.forget_predictor()
        return self._model_fit(options)

    def _private_path(self, path: Any) -> Path:
        """Trials run side by side, so each writes its ModelCheckpoint in a folder of its own."""
        if Path(path).is_relative_to(self._scratch):
            return Path(path)
        return Path(self._scratch, *Path(path).resolve().parts[1:])

    def _load_weights(self, filepath: Any, *args: Any, **options: Any) -> Any:
        private = self._private_path(filepath)
        if private in self._redirected or private.exists():
            self.observed.reads_checkpoint, filepath = True, str(private)
        return self._keras_load_weights(filepath, *args, **options)

    def _fit_in_keras(self, options: dict[str, Any], augments: bool) -> keras.callbacks.History:
        hooks = EpochHooks(self._epoch_begins, self._epoch_ended)
        return self._watched.fit(options, hooks, augments)
