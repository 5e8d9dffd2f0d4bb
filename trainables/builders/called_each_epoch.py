"""Calls a HyperModel's `fit` for one epoch at a time.

That suits one which trains a single epoch, or whose objective is known only when it returns.
"""

from collections.abc import Mapping
from itertools import count
from typing import Any

import keras
import numpy as np

from trainables.builders import fit_arguments
from trainables.builders.fit_records import FinishedEpoch
from trainables.builders.resume_point import Progress, ResumePoint
from trainables.builders.stint import Stint
from trainables.errors import InputError, NotResumableError
from trainables.training import metrics, weights
from trainables.training.engine import seed_session, uses_ema

_STATEFUL = (
    keras.callbacks.CSVLogger,
    keras.callbacks.EarlyStopping,
    keras.callbacks.ModelCheckpoint,
    keras.callbacks.ReduceLROnPlateau,
)


class NeedsOneCallError(InputError):
    def __init__(self, why: str) -> None:
        super().__init__(
            f"fit is called once for each epoch in this study, but for these values {why}; "
            "train such values in a study of their own"
        )


def require_stateless(callbacks: list[keras.callbacks.Callback]) -> None:
    for callback in callbacks:
        if isinstance(callback, _STATEFUL):
            raise _would_reset(callback)


class CalledEachEpoch(Stint):
    def _train(self) -> None:
        objects = [self.recipe.hypermodel]
        self.engine.prepare()
        if self.resume_from:
            self.resume_from.restore(self.engine, self._scope(), objects)
            self._hand_over(True)
        optimizer = getattr(self.model, "optimizer", None)
        for number in count(len(self.patience.losses) + 1):
            self._number = number
            epoch = self._one_epoch()
            if getattr(self.model, "optimizer", None) is not optimizer:
                raise NeedsOneCallError("it compiles the model, which would reset each time")
            self.patience.observe(epoch.metrics, optimizer)
            try:
                epoch.resume_point = ResumePoint.capture(
                    self.engine, self._scope(), Progress(), objects
                )
            except NotResumableError as error:
                epoch.resume_point = str(error)
            self._hand_over(epoch)

    def _one_epoch(self) -> FinishedEpoch:
        self._fitted: FinishedEpoch | None = None
        self._reported: dict[str, float] | None = None
        # So that a shuffle in `fit` is the same whether or not the trial has paused.
        seed = np.random.SeedSequence([self.setup.seed, self._number]).generate_state(1)[0]
        seed_session(self.setup.hardware.precision, int(seed))
        train = self._arrays(self._number, augmented=True)
        returned = self._call_fit(train, range(self._number - 1, self._number))
        epoch, now = self._fitted, weights.values_of(self.model.weights)
        if epoch is None or not weights.are_equal(epoch.scored_weights, now):
            epoch = self._watched.score(epoch.metrics if epoch else {})
        epoch.metrics |= self._reported or {}
        self.observed.logs.append(dict(epoch.metrics))
        self.observed.returned = returned
        epoch.metrics |= fit_arguments.returned_metrics(returned, self.recipe.metric)
        return epoch

    def _model_fit(self, options: dict[str, Any]) -> keras.callbacks.History:
        if len(fit_arguments.epochs_of(options)) != 1:
            raise NeedsOneCallError("it runs epochs of its own")
        require_stateless(options["callbacks"])
        if self.setup.is_rehearsal and (self._fitted or uses_ema(self.model)):
            raise NeedsOneCallError("it fits twice, or averages its weights")
        before = [_state(callback) for callback in options["callbacks"]]
        history = self._fit_in_keras(options, augments=False)
        for callback, state in zip(options["callbacks"], before, strict=True):
            if _state(callback) != state:
                raise _would_reset(callback)
        return history

    def _epoch_begins(self, keras_epoch: int, callbacks: list[Any]) -> int:
        return self._number

    def _epoch_ended(self, epoch: FinishedEpoch) -> None:
        self._fitted = epoch

    def _reported_by_hand(self, keras_epoch: int, logs: Mapping[str, Any] | None = None) -> None:
        if self._reported is not None:
            raise NeedsOneCallError("it runs epochs of its own")
        self._reported = metrics.numbers(logs or {})


def _state(callback: keras.callbacks.Callback) -> str:
    if weights.is_stock(callback):
        return ""
    inherited = vars(keras.callbacks.Callback())
    return repr({name: value for name, value in vars(callback).items() if name not in inherited})


def _would_reset(callback: keras.callbacks.Callback) -> NeedsOneCallError:
    return NeedsOneCallError(f"it uses {type(callback).__name__}, whose state would reset")
