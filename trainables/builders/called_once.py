"""Calls a HyperModel's `fit` once for the whole stint, as keras-tuner does.

To resume, `fit` is called again from its top. The calls of `model.fit` that had finished train
nothing and give their callbacks' old state, and the next one starts at the epoch that is due.
"""

from collections.abc import Mapping
from typing import Any

import keras

from trainables.builders import fit_arguments
from trainables.builders.fit_records import FinishedEpoch, FitSetup
from trainables.builders.python_state import Restorer, Saver
from trainables.builders.resume_point import Progress, ResumePoint
from trainables.builders.stint import Stint
from trainables.errors import InputError, NotResumableError
from trainables.training import augment, metrics, weights
from trainables.training.classifier import combined
from trainables.training.hidden_state import require_restorable_randomness

_REHEARSED_PER_CALL, _REHEARSED_IN_KERAS, _REHEARSED_BY_HAND = 2, 6, 200
_MOST_IDLE_CALLS = 10_000


class _OutOfEpochs(BaseException):
    """Leaves a `fit` that would train on."""


class CalledOnce(Stint):
    def __init__(self, setup: FitSetup) -> None:
        super().__init__(setup)
        self._progress = Progress()
        self._calls = 0
        self._pending: FinishedEpoch | None = None  # until it is known what follows it
        self._not_resumable: str | None = None
        self._is_spent = False
        self._history = keras.callbacks.History()
        self._needs_result = setup.is_rehearsal or self.recipe.traits.objective_at_end

    def _train(self) -> None:
        if self.resume_from:
            self._progress = self.resume_from.progress
        # Only `model.fit` lets us augment each batch. A custom loop's arrays are refilled instead.
        train = self._arrays(1, augmented=self.recipe.traits.own_loop)
        try:
            returned = self._call_fit(train, range(self.setup.max_epochs))
        except _OutOfEpochs:
            returned = None
        if self.resume_from:
            raise NotResumableError("fit takes another course when it runs again")
        self.observed.returned = returned
        if self._pending or not self._progress.epochs:
            self._hand_over(self._last_epoch(returned))

    def _model_fit(self, options: dict[str, Any]) -> keras.callbacks.History:
        callbacks, number = options["callbacks"], self._calls
        self._calls += 1
        if self._is_spent:
            return self._answer_without_training()
        scope = self._scope()
        self._history = next(c for c in callbacks if isinstance(c, keras.callbacks.History))
        if number < len(self._progress.finished_calls):
            restorer = Restorer(scope, self._progress.arrays)
            restorer.in_place(self._progress.finished_calls[number], callbacks, "a callback")
            self.model.history = self._history
            return self._history
        self._first_keras_epoch = options.get("initial_epoch", 0)
        # The code before this call has run without the trained weights, and must not have minded.
        arguments = fit_arguments.fingerprint(options)
        if self.resume_from:
            if arguments != self._progress.arguments:
                raise NotResumableError("model.fit gets other arguments when fit runs again")
            options["initial_epoch"] = self.resume_from.description["keras_epoch"]
        self._progress.arguments = arguments
        history = self._fit_in_keras(options, augments=not self.recipe.traits.own_loop)
        try:
            self._progress.finished_calls.append(
                Saver(scope, self._progress.arrays).node(callbacks)
            )
        except NotResumableError as error:
            self._not_resumable = str(error)
        return history

    def _answer_without_training(self) -> keras.callbacks.History:
        if not self._needs_result:
            raise _OutOfEpochs
        if self._calls > _MOST_IDLE_CALLS + self.setup.max_epochs:
            raise InputError(
                "fit goes on calling model.fit after search.max_epochs; bound its loop"
            )
        return self._history

    def _epoch_begins(self, keras_epoch: int, callbacks: list[Any]) -> int:
        self._keras_epoch = keras_epoch
        scope, objects = (
            self._scope(),
            [callbacks, self.recipe.hypermodel],
        )
        if point := self.resume_from:
            point.restore(self.engine, scope, objects)
            require_restorable_randomness(self.model, self._watched.example_batch)
            self.resume_from = None
            self._hand_over(True)
        elif epoch := self._pending:
            if self.observed.own_pipeline:
                self._not_resumable = "fit makes its own batches"
            try:
                epoch.resume_point = self._not_resumable or ResumePoint.capture(
                    self.engine, scope, self._progress, objects, keras_epoch
                )
            except NotResumableError as error:
                epoch.resume_point = str(error)
            self._release_pending()
        return self._progress.epochs + 1

    def _epoch_ended(self, epoch: FinishedEpoch) -> None:
        self._count(epoch, _REHEARSED_IN_KERAS)
        in_this_call = self._keras_epoch + 1 - self._first_keras_epoch
        if self._is_spent or (self.setup.is_rehearsal and in_this_call >= _REHEARSED_PER_CALL):
            self.model.stop_training = True

    def _reported_by_hand(self, keras_epoch: int, logs: Mapping[str, Any] | None = None) -> None:
        if self.resume_from:
            raise NotResumableError("fit has a loop of its own")
        now = weights.values_of(self.model.weights)
        if self._pending and weights.are_equal(self._pending.scored_weights, now):
            self._pending.metrics |= metrics.numbers(logs or {})  # more on model.fit's last epoch
            self.observed.logs[-1] |= metrics.numbers(logs or {})
            return
        self.observed.reports_by_hand, self._not_resumable = True, "fit has a loop of its own"
        epoch = self._watched.score(logs or {})
        if self.recipe.traits.objective_at_end:  # so the whole loop is one epoch of the trial's
            self._pending = epoch
            return
        if self._pending:
            self._pending.resume_point = self._not_resumable
            self._release_pending()
        self._count(epoch, _REHEARSED_BY_HAND)
        if self._is_spent:
            raise _OutOfEpochs
        epoch.resume_point = self._not_resumable
        self._release_pending()
        self._refill_arrays()

    def _refill_arrays(self) -> None:
        varies = augment.is_on(self.recipe.values) or self.setup.data.epochs_per_pass > 1
        if varies and self.recipe.traits.own_loop:
            fresh = self._arrays(self._progress.epochs + 1, augmented=True)
            given = keras.tree.flatten(self._watched.train)
            for old, new in zip(given, keras.tree.flatten(fresh), strict=True):
                old[: len(new)] = new[: len(old)]

    def _count(self, epoch: FinishedEpoch, rehearsed: int) -> None:
        self.observed.logs.append(dict(epoch.metrics))
        objective, traits = self.recipe.metric, self.recipe.traits
        if name := metrics.find(traits.objective_from or objective, epoch.metrics):
            epoch.metrics[objective] = epoch.metrics[name]
            self._progress.objective_values.append(epoch.metrics[name])
        if traits.objective_at_end:
            epoch.metrics.pop(objective, None)
        self._progress.epochs += 1
        self.patience.observe(epoch.metrics, getattr(self.model, "optimizer", None))
        most = rehearsed if self.setup.is_rehearsal else self.setup.max_epochs
        self._pending = epoch
        self._is_spent = self._progress.epochs >= most or self.patience.has_run_out()

    def _release_pending(self) -> None:
        epoch, self._pending = self._pending, None
        assert epoch
        self._hand_over(epoch)

    def _last_epoch(self, returned: Any) -> FinishedEpoch:
        """With what `fit` returned. A new value of the objective is that of the final weights."""
        objective = self.recipe.metric
        result = fit_arguments.returned_metrics(returned, objective)
        is_news = objective in result and (
            self.recipe.traits.objective_at_end
            or not any(
                metrics.is_same(result[objective], v) for v in self._progress.objective_values
            )
        )
        epoch, now = self._pending, weights.values_of(self.model.weights)
        if epoch is None:
            epoch = self._watched.score(self._watched.evaluate())
            self.observed.logs.append(dict(epoch.metrics))
        elif is_news and not weights.are_equal(epoch.scored_weights, now):
            trained = {k: v for k, v in epoch.metrics.items() if not k.startswith("val_")}
            epoch = self._watched.score(trained | self._watched.evaluate())
        if is_news or not self._progress.epochs:
            epoch.metrics = combined(epoch.metrics | result, epoch.validated)
        epoch.metrics, epoch.is_last = result | epoch.metrics, True
        for name in result.keys() & {"val_auc", "val_macro_f1"} - {objective}:
            if epoch.metrics[name] == epoch.validated.ours[name]:  # it has its own way to score
                epoch.metrics[name] = result[name]
        if is_news:
            epoch.metrics = metrics.FinalMetrics(epoch.metrics)
        return epoch
