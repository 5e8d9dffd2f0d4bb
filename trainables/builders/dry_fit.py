"""Runs a HyperModel's `fit` with a `model.fit` that trains nothing, to see what it asks for."""

import re
import zlib
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import keras

from trainables.builders import fit_arguments, given_images, weighing
from trainables.builders.called_each_epoch import NeedsOneCallError, require_stateless
from trainables.builders.recipe import BuilderRecipe
from trainables.builders.watching import inference_inputs
from trainables.data.splits import SearchData
from trainables.errors import SettingError
from trainables.patching import replaced
from trainables.training import metrics
from trainables.training.batches import Encoding, EvaluationBatches, TrainingBatches

_MOST_CALLS = 1000


@dataclass
class DryFit:
    epochs: int = 0  # that its calls of `model.fit` ask for, together
    needs_one_call: bool = False  # it could not be called once for each epoch
    has_own_weights: bool = False  # it passes class_weight or sample_weight
    # Whether the objective that it returns is one of Keras's metrics; None if it returns none.
    returns_a_metric: bool | None = None


class _Enough(BaseException):
    pass


class _MadeUpHistory(dict[str, list[float]]):
    """Has any metric that is asked for, each with a value of its own."""

    def __init__(self, epochs: int, shown: list[float]) -> None:
        self._epochs, self._shown = epochs, shown

    def __missing__(self, name: str) -> list[float]:
        self._shown.append(value := 0.25 + zlib.crc32(name.encode()) / 2**33)
        return [value] * self._epochs


@dataclass
class _DryRun:
    recipe: BuilderRecipe
    model: keras.Model
    train: Any
    held_out: Any
    found: DryFit = field(default_factory=DryFit)
    shown: list[float] = field(default_factory=list)  # each value of a metric that `fit` has seen
    calls: int = 0
    validates_in_keras: bool = False

    def run(self, epochs: int) -> None:
        listener = keras.callbacks.LambdaCallback(on_epoch_end=_stop)
        offered = {"validation_data": self.held_out, "initial_epoch": 0, "epochs": epochs}
        self._keras_evaluate = self.model.evaluate
        with (
            replaced(self.model, "fit", self._fit),
            replaced(self.model, "evaluate", self._evaluate),
            inference_inputs(self.model) as fed,
            suppress(_Enough),
        ):
            returned = fit_arguments.call_fit(
                self.recipe, self.model, self.train, callbacks=[listener], **offered
            )
            result = fit_arguments.returned_metrics(returned, self.recipe.metric)
            if (value := result.get(self.recipe.metric)) is not None:
                self.found.returns_a_metric = any(metrics.is_same(value, v) for v in self.shown)
        given = [self.held_out[0], self.train[0]]
        if self.validates_in_keras or any(given_images.are_among(batch, given) for batch in fed):
            return
        if len(images := given_images.distinct(fed)) > 1:  # a single one only warms the model up
            given_images.require_unchanged_if_ours(images, given)

    def _evaluate(self, *args: Any, **options: Any) -> Any:
        result = self._keras_evaluate(*args, **options)
        self.shown += metrics.numbers(dict(enumerate(keras.tree.flatten(result)))).values()
        return result

    def _fit(self, *args: Any, **given: Any) -> keras.callbacks.History:
        options, self.calls = fit_arguments.named(args, given), self.calls + 1
        if self.calls > _MOST_CALLS:
            raise _Enough
        history = keras.callbacks.History()
        history.epoch = list(fit_arguments.epochs_of(options))
        history.history = _MadeUpHistory(len(history.epoch), self.shown)
        self.found.epochs += len(history.epoch)
        self.found.has_own_weights |= weighing.has_own_weights(options)
        try:
            require_stateless(options["callbacks"])
        except NeedsOneCallError:
            self.found.needs_one_call = True
        if options.get("batch_size"):
            fit_arguments.require_batch_size_used(self.recipe)
        fit_arguments.require_checkpoint_not_loaded_as_model(options["callbacks"])
        train, validation = fit_arguments.split_off_validation(options)
        ours = self.held_out[0]
        self.validates_in_keras |= validation is not None
        images = ours if validation is None else given_images.first_images(validation)
        given_images.require_unchanged_if_ours(images, [ours, self.train[0]])
        has_gained_images = train is not None and len(train[0]) > len(self.train[0])
        if train and has_gained_images and given_images.are_among(images, [ours]):
            given_images.require_held_out(images, train[0])
        return history


def _stop(*args: Any, **options: Any) -> None:
    raise _Enough


def dry_fit(
    recipe: BuilderRecipe, model: keras.Model, encoding: Encoding, data: SearchData, epochs: int
) -> DryFit:
    """An argument that `fit` turns out to set by itself is added to `recipe.traits.withheld`."""
    train = TrainingBatches(data, encoding, recipe.values, 0, 1).whole()
    run = _DryRun(recipe, model, train, EvaluationBatches(data.validation, encoding).whole())
    twice = None
    try:
        run.run(epochs)
    except SettingError:
        raise
    except Exception as error:  # it may need trained weights, or more images
        twice = re.search(r"multiple values for keyword argument '(\w+)'", str(error))
    if twice and twice[1] in ("x", "y"):
        raise SettingError(
            "fit gives model.fit images of its own; write it as fit(self, hp, model, x, y, "
            "**kwargs), train on those, and name your images in the config's data"
        )
    if twice and twice[1] not in recipe.traits.withheld:
        recipe.traits = replace(recipe.traits, withheld=(*recipe.traits.withheld, twice[1]))
        return dry_fit(recipe, model, encoding, data, epochs)
    return run.found
