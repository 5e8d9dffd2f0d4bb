"""Calls a HyperModel's own `fit` for one epoch at a time."""

from collections.abc import Mapping
from typing import Any
from unittest.mock import patch

import keras
import keras_tuner
import numpy as np

from trainables.batches import EvaluationBatches, TrainingBatches
from trainables.errors import InputError
from trainables.recipes import last_metrics

_STATEFUL = {
    keras.callbacks.EarlyStopping: "set patience in the config's space instead",
    keras.callbacks.ReduceLROnPlateau: "set plateau_patience in the config's space instead",
    keras.callbacks.ModelCheckpoint: "remove it, since `tunefleet export` gives the best epoch",
    keras.callbacks.BackupAndRestore: "remove it, since every epoch is saved",
    keras.callbacks.CSVLogger: "remove it, since `tunefleet results` gives every epoch's metrics",
}
_OTHERWISE = "work from the epoch number alone, or use patience and plateau_patience in the space"


class FitOverride:
    """The override gets arrays, as it would from `tuner.search(x, y, validation_data=...)`."""

    def __init__(self, hypermodel: keras_tuner.HyperModel, hp: Any, metric: str) -> None:
        self._hypermodel, self._hp, self._metric = hypermodel, hp, metric
        self.dry = False  # if set, `model.fit` trains nothing: a quick way to see what hp is asked

    def fit(
        self,
        model: keras.Model,
        train: TrainingBatches,
        validation: EvaluationBatches,
        batch_size: int,
    ) -> Mapping[str, float]:
        metrics: dict[str, float] = {}
        keras_fit, optimizer = model.fit, model.optimizer

        def one_epoch(x: Any = None, y: Any = None, **options: Any) -> keras.callbacks.History:
            if options.get("epochs", 1) - options.get("initial_epoch", 0) != 1:
                raise InputError(
                    "fit sets its own epochs, but it is called once for each epoch; pass on its "
                    "**kwargs and set search.max_epochs"
                )
            callbacks = list(options.get("callbacks") or [])
            before = [_state(callback) for callback in callbacks]
            if self.dry:
                return keras.callbacks.History()
            if any(map(_watches_batches, callbacks)):
                model.steps_per_execution = 1
            if hasattr(x, "shape"):
                options = {"batch_size": batch_size} | options
                x, y = _shuffled(x, y, options, train)
            history = keras_fit(x, y, **options)
            for callback, state in zip(callbacks, before, strict=True):
                if _state(callback) != state:
                    raise _would_reset(callback, _OTHERWISE)
            metrics.update(last_metrics(history))
            return history

        with patch.object(model, "fit", one_epoch):
            answer = self._hypermodel.fit(
                self._hp,
                model,
                *train.whole(),
                validation_data=validation.whole(),
                initial_epoch=train.epoch - 1,
                epochs=train.epoch,
                callbacks=[],
                verbose=0,
            )
        if model.optimizer is not optimizer:
            raise InputError(
                "fit compiles the model, which would reset it each epoch; do it in build"
            )
        if isinstance(answer, Mapping):
            return metrics | dict(answer)
        if answer is None or isinstance(answer, keras.callbacks.History):
            return metrics
        return metrics | {self._metric: answer}


def _shuffled(x: Any, y: Any, options: dict[str, Any], train: TrainingBatches) -> tuple[Any, Any]:
    """Keras would shuffle from a state that no checkpoint holds."""
    if not options.get("shuffle", True):
        return x, y
    order = np.random.default_rng([train.seed, train.epoch]).permutation(len(x))
    x, y, weights = keras.tree.map_structure(
        lambda part: None if part is None else np.asarray(part)[order],
        (x, y, options.get("sample_weight")),
    )
    options.update(shuffle=False, sample_weight=weights)
    return x, y


def _state(callback: keras.callbacks.Callback) -> str:
    for kind, remedy in _STATEFUL.items():
        if isinstance(callback, kind):
            raise _would_reset(callback, remedy)
    if type(callback).__module__.startswith("keras."):
        return ""
    inherited = vars(keras.callbacks.Callback())
    return repr({name: value for name, value in vars(callback).items() if name not in inherited})


def _would_reset(callback: keras.callbacks.Callback, remedy: str) -> InputError:
    return InputError(
        f"fit uses {type(callback).__name__}, whose state would reset because fit is called once "
        f"for each epoch; {remedy}"
    )


def _watches_batches(callback: keras.callbacks.Callback) -> bool:
    hooks = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")
    return any(
        getattr(getattr(callback, hook), "__func__", None)
        is not getattr(keras.callbacks.Callback, hook)
        for hook in hooks
    )
