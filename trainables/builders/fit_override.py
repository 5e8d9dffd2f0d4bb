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
_OWN_EPOCHS = (
    "fit runs epochs of its own, but it is called once for each epoch; train from initial_epoch "
    "to epochs, or pass on its **kwargs, and set search.max_epochs"
)
_OTHERWISE = "work from the epoch number alone, or use patience and plateau_patience in the space"


class _Listener(keras.callbacks.Callback):
    """Hears the metrics of a custom loop, and notices one that runs epochs of its own."""

    def __init__(self) -> None:
        super().__init__()
        self.logs: dict[str, float] | None = None

    def on_epoch_end(self, epoch: int, logs: Mapping[str, float] | None = None) -> None:
        if self.logs is not None:
            raise InputError(_OWN_EPOCHS)
        self.logs = dict(logs or {})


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
        keras_fit, optimizer, listener = model.fit, model.optimizer, _Listener()

        def one_epoch(x: Any = None, y: Any = None, **options: Any) -> keras.callbacks.History:
            self._require_repeatable(options, validation)
            callbacks = [c for c in options.get("callbacks") or [] if c is not listener]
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
                callbacks=[listener],
                verbose=0,
            )
        if model.optimizer is not optimizer:
            raise InputError(
                "fit compiles the model, which would reset it each epoch; do it in build"
            )
        metrics = (listener.logs or {}) | metrics
        if isinstance(answer, Mapping):
            return metrics | dict(answer)
        if answer is None or isinstance(answer, keras.callbacks.History):
            return metrics
        return metrics | {self._metric: answer}

    def _require_repeatable(
        self, options: Mapping[str, Any], validation: EvaluationBatches
    ) -> None:
        """Refuse a call whose score the config and the exported model would not bear out."""
        if options.get("epochs", 1) - options.get("initial_epoch", 0) != 1:
            raise InputError(_OWN_EPOCHS)
        if "batch_size" in options and self._hp.is_given_but_unread("batch_size"):
            raise InputError("fit sets its own batch_size, so space.batch_size would do nothing")
        held_out, ours = options.get("validation_data"), validation.whole()[0]
        if isinstance(held_out, tuple | list):
            theirs = np.asarray(held_out[0])
            if theirs.size != ours.size or not np.allclose(theirs.ravel(), ours.ravel(), atol=1e-3):
                raise InputError(
                    "fit changes the validation images, and the exported model would lack that "
                    "step; do it with layers in build, such as Rescaling or Normalization"
                )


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
