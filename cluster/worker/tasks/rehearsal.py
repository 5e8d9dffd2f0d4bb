"""Trains a builder's model on a few images, to find out how it must be run."""

import math
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count, product
from pathlib import Path
from typing import Any

import keras
import numpy as np
from pydantic import ValidationError

from cluster.config.schema import Config, Objective
from cluster.config.space.builtin import blaming
from cluster.store.records import Findings
from cluster.worker.tasks.exploration import Build, Explorer, has_schedule
from trainables.builders import fit_arguments
from trainables.builders.called_each_epoch import NeedsOneCallError
from trainables.builders.called_once import CalledOnce, is_same
from trainables.builders.fit_override import FitOverride
from trainables.builders.fit_records import FitSetup, Observed
from trainables.builders.traits import BuilderTraits
from trainables.data.splits import SearchData
from trainables.errors import (
    ExportError,
    FitEndedError,
    InputError,
    NotResumableError,
    SettingError,
)
from trainables.export import assembly, faithfulness, files
from trainables.hardware import Hardware
from trainables.patching import replaced
from trainables.training import augment, metrics
from trainables.training.classifier import Classifier
from trainables.training.validation import Probe

RETURNED = "default_objective"  # keras-tuner's name for the number that a `fit` returns
_TRIED_BUILDS = 3
_HIDDEN_STATE = "it draws random numbers without a keras.random.SeedGenerator, or has hidden state"
_RETRAINS = "a trial that pauses will train again from its start, since"


@dataclass(frozen=True)
class _Attempt:
    build: Build
    precision: str
    traits: BuilderTraits
    data: SearchData


class Rehearsal:
    def __init__(self, config: Config, explorer: Explorer, data: SearchData) -> None:
        self._config, self._explorer, self._all_data = config, explorer, data
        self._objective = config.objective
        ours = [name for name in config.space if name not in explorer.declared]
        self._sets_plateau = "plateau_patience" in ours
        self._augments = [n for n in augment.OFF if n in ours and any(config.space[n].landmarks())]
        self._augments += ["data.epochs_per_pass"] * (data.epochs_per_pass > 1)
        self._warnings: list[str] = []

    def findings(self, precision: str) -> Findings:
        """The precision is lowered only if the model works in it."""
        attempt, trained, curve = self._first_that_trains(precision)
        if isinstance(trained, FitOverride):
            attempt = replace(attempt, traits=self._how_to_call_fit(attempt, trained))
        else:
            metrics.for_the_record(curve[-1], self._objective.metric)
        if self._sets_plateau:
            self._require_plain_rate(trained)
        self._require_one_head(curve[-1])
        resumable = attempt.traits.resumable
        for build in self._explorer.with_own_code(attempt.build, _TRIED_BUILDS):
            with suppress(_BadValuesError):
                resumable &= self._pause_and_export(replace(attempt, build=build))
        return Findings(
            precision=attempt.precision,
            traits=replace(attempt.traits, resumable=resumable),
            objective=None if self._objective == self._config.objective else self._objective,
            warnings=list(dict.fromkeys(self._warnings)),
        )

    def _first_that_trains(self, precision: str) -> tuple[_Attempt, Any, list[Any]]:
        is_auto, traits = self._config.precision == "auto", self._explorer.traits
        precisions = dict.fromkeys([precision, "float32"] if is_auto else [precision])
        samples, labels = [self._explorer.sample], ["by_loss"]
        if self._explorer.overrides_fit:  # which may cut a fixed number of images off
            samples = [self._all_data.sample(max(64, 2 * len(self._all_data.shape.class_names)))]
            samples.append(replace(self._all_data, epochs_per_pass=1))
            labels += ["one_hot", "integer"]
        failure: BaseException | None = None
        builds = self._explorer.working[:_TRIED_BUILDS]
        for data, option, build, form in product(samples, precisions, builds, labels):
            attempt = _Attempt(build, option, replace(traits, labels=form), data)
            try:
                trainable = self._trainable(attempt)
                return (
                    attempt,
                    trainable,
                    _curve(trainable, None if self._explorer.overrides_fit else 1),
                )
            except SettingError as error:
                raise self._explorer.blame(error) from error
            except (Exception, SystemExit) as error:
                failure = failure or error
        raise self._explorer.blame(failure)

    def _setting(self, attempt: _Attempt) -> FitSetup:
        recipe = self._explorer.recipe(attempt.build, attempt.traits, self._objective)
        hardware = Hardware(1, 0, attempt.precision, fast_path=self._config.fast_path)
        epochs = max(2, self._config.search.max_epochs)
        return FitSetup(recipe, attempt.data, hardware, 0, epochs, self._explorer.files, True)

    def _trainable(self, attempt: _Attempt) -> Classifier | FitOverride:
        setting = self._setting(attempt)
        if setting.recipe.overrides_fit:
            return FitOverride(setting)
        return Classifier(setting.recipe, setting.data, setting.hardware, 0, setting.max_epochs)

    def _how_to_call_fit(self, attempt: _Attempt, trained: FitOverride) -> BuilderTraits:
        seen = trained.stint.observed
        own_loop = not seen.uses_keras_fit
        if own_loop:
            with blaming("model"):
                fit_arguments.require_batch_size_used(trained.stint.recipe)
        if seen.reads_checkpoint:
            self._warnings.append(f"{_RETRAINS} fit reads a ModelCheckpoint's file")
        traits = replace(attempt.traits, own_loop=own_loop, resumable=not seen.reads_checkpoint)
        attempt = replace(attempt, traits=self._settle_objective(seen, traits))
        each_epoch = replace(attempt.traits, fit_calls="each_epoch", objective_at_end=False)
        if is_silent := own_loop and not seen.reports_by_hand:
            if self._passes_per_call(replace(attempt, traits=each_epoch)) <= 1:
                return each_epoch
            self._warnings.append(
                "fit runs its epochs without calling on_epoch_end of its callbacks, so each trial "
                "counts as one epoch, and no scheduler can stop it early"
            )
        misses_augmentation = bool(self._augments) and (
            seen.own_pipeline or (own_loop and not self._sees_refilled_arrays(attempt))
        )
        trains_one_epoch = len(seen.logs) == 1 and self._explorer.most_epochs <= 1
        wants_each = trains_one_epoch or attempt.traits.objective_at_end or misses_augmentation
        wants_each &= not is_silent
        if wants_each and self._can_call_each_epoch(replace(attempt, traits=each_epoch), seen):
            return each_epoch
        if misses_augmentation:
            raise InputError(
                f"model: fit makes its own batches once for all epochs, so {self._augments[0]} "
                "cannot vary them; remove it, and augment in fit or with layers in build"
            )
        if self._explorer.most_epochs > max(2, most := self._config.search.max_epochs):
            self._warnings.append(
                f"fit asks for up to {self._explorer.most_epochs} epochs, and is ended after "
                f"search.max_epochs, which is {most}"
            )
        return attempt.traits

    def _settle_objective(self, seen: Observed, traits: BuilderTraits) -> BuilderTraits:
        """What `fit` returns is the objective, as in keras-tuner. It may be a logged metric."""
        name, is_given = self._objective.metric, "objective" in self._config.model_fields_set
        result = fit_arguments.returned_metrics(seen.returned, name)
        if name not in result:
            metrics.for_the_record(result | seen.logs[0], name)
            return traits
        logged = [k for logs in seen.logs for k, v in logs.items() if is_same(v, result[name])]
        if metrics.find(name, logged):
            return traits
        source = min(logged, key=lambda found: not found.startswith("val_"), default=None)
        if not is_given and fit_arguments.is_single_number(seen.returned):
            self._objective = _objective_named(source) or Objective(
                metric=source or RETURNED, mode="min"
            )
            verb = "minimised" if self._objective.mode == "min" else "maximised"
            self._warnings.append(
                f"fit returns {source or 'a number'} and the config names no objective, so that "
                f"is {verb}; set objective to choose otherwise"
            )
        elif (known := _objective_named(source)) and known.mode != self._objective.mode:
            raise InputError(
                f"objective: fit returns {source}, which would be taken for {name}, so that the "
                f"worst trial wins; set objective: {source}, or return the History"
            )
        return replace(traits, objective_from=source, objective_at_end=source is None)

    def _can_call_each_epoch(self, attempt: _Attempt, seen: Observed) -> bool:
        # Each epoch would get other images, and so hold out some that another has trained on.
        if self._explorer.needs_one_call or (
            seen.own_validation and self._all_data.epochs_per_pass > 1
        ):
            return False
        trainable = self._trainable(attempt)
        try:
            _curve(trainable, 2)
        except NeedsOneCallError:
            return False
        except Exception as error:
            raise self._explorer.blame(error) from error
        assert isinstance(trainable, FitOverride)
        return _uses_compiled_optimizer(trainable.stint.model)  # one made in `fit` would reset

    def _passes_per_call(self, attempt: _Attempt) -> int:
        """With one image, a loop takes one step for each pass. It is asked for epoch 2."""
        made, initialise = [], keras.Optimizer.__init__

        def noting(optimizer: keras.Optimizer, *args: Any, **options: Any) -> None:
            initialise(optimizer, *args, **options)
            made.append(optimizer)

        data = replace(attempt.data, train=attempt.data.train.sample(1))
        with replaced(keras.Optimizer, "__init__", noting), suppress(Exception):
            trainable = self._trainable(replace(attempt, data=data))
            assert isinstance(trainable, FitOverride)
            trainable.stint.patience.losses.append(math.nan)
            trainable.train_epoch(2)
        return max((int(optimizer.iterations.numpy()) for optimizer in made), default=0)

    def _sees_refilled_arrays(self, attempt: _Attempt) -> bool:
        """A loop that has copied `x`, as into a tf.data.Dataset, does not."""

        class Spoiling(CalledOnce):
            def _refill_arrays(self) -> None:
                self._watched.train[0][:] = np.nan

        setting = self._setting(
            replace(attempt, traits=replace(attempt.traits, objective_at_end=False))
        )
        trainable = FitOverride(setting, Spoiling(setting))
        if len(_curve(trainable, 2)) < 2:
            return False
        return not all(np.isfinite(weight).all() for weight in trainable.stint.model.get_weights())

    def _require_plain_rate(self, trained: Classifier | FitOverride) -> None:
        is_plain = not self._explorer.has_schedule
        if isinstance(trained, FitOverride):
            model = trained.stint.model
            is_plain = (
                is_plain and _uses_compiled_optimizer(model) and not has_schedule(model.optimizer)
            )
        if not is_plain:
            raise InputError(
                "space.plateau_patience: the model has a schedule or an optimizer of its own for "
                "the learning rate, which a plateau cannot lower; remove one of the two"
            )

    def _require_one_head(self, reported: Mapping[str, float]) -> None:
        name = self._objective.metric
        named = [
            k for k in reported if k.startswith("val_") and k.endswith(name.removeprefix("val"))
        ]
        heads = [k for k in named if k not in (name, "val_balanced_accuracy")]
        if self._explorer.has_heads and name == "val_accuracy" and len(heads) > 1:
            raise InputError(
                f"objective: the model has several heads; choose from {', '.join(heads)}"
            )

    def _pause_and_export(self, attempt: _Attempt) -> bool:
        """Whether a pause leaves the curve as it is. What would stop an export is warned of."""
        with tempfile.TemporaryDirectory() as scratch:
            (checkpoint := Path(scratch, "checkpoint")).mkdir()
            try:
                straight = self._trainable(attempt)
                _curve(straight, 1)
                straight.save(checkpoint)
                rest = _curve(straight, 3, first=2)
            except (Exception, SystemExit) as error:
                raise _BadValuesError from error
            self._try_export(attempt, checkpoint, Path(scratch, "model.keras"))
            if not (rest and attempt.traits.resumable):
                return True
            try:
                (resumed := self._trainable(attempt)).load(checkpoint)
                if repr(_curve(resumed, 3, first=2)) == repr(rest):
                    return True
                why, can_resume = _HIDDEN_STATE, False
            except NotResumableError as error:
                why, can_resume = str(error), True  # each trial finds that out for itself
        self._warnings.append(f"{_RETRAINS} {why}")
        return can_resume

    def _try_export(self, attempt: _Attempt, checkpoint: Path, path: Path) -> None:
        recipe, probe = self._setting(attempt).recipe, Probe.load(checkpoint)
        assert probe
        exact = attempt.precision == "float32"
        try:
            made = assembly.assemble(recipe, attempt.data.shape, checkpoint, 0)
            faithfulness.require_same_outputs(made.model, probe, made.kind, exact)
        except ExportError as error:
            raise InputError(f"model: no trial could be exported, since {error}") from error
        try:
            predict, _ = files.write_keras(made.model, path, self._explorer.files)
            faithfulness.require_same_outputs(predict, probe, made.kind, exact)
        except ExportError as error:
            self._warnings.append(f"exporting a .keras file will fail: {error}")


class _BadValuesError(Exception):
    """The model does not train with these values, which fails their trials alone."""


def _uses_compiled_optimizer(model: keras.Model) -> bool:
    optimizer = getattr(model, "optimizer", None)
    return optimizer is not None and int(optimizer.iterations.numpy()) > 0


def _curve(trainable: Classifier | FitOverride, last: int | None, first: int = 1) -> list[Any]:
    curve = []
    with suppress(FitEndedError):
        for epoch in count(first) if last is None else range(first, last + 1):
            curve.append(dict(trainable.train_epoch(epoch)))
    return curve


def _objective_named(metric: str | None) -> Objective | None:
    """None unless the name shows which way is better."""
    try:
        return Objective.model_validate(metric) if metric else None
    except ValidationError:
        return None
