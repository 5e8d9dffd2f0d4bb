"""Runs a HyperModel's `fit` with a `model.fit` that trains nothing, to see what it asks for."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import keras

from trainables.builders import fit_arguments
from trainables.builders.called_each_epoch import NeedsOneCallError, require_stateless
from trainables.builders.recipe import BuilderRecipe
from trainables.data.splits import SearchData
from trainables.errors import SettingError
from trainables.patching import replaced
from trainables.training.batches import Encoding, EvaluationBatches, TrainingBatches

_MOST_CALLS = 1000


@dataclass
class DryFit:
    epochs: int = 0  # that its calls of `model.fit` ask for, together
    needs_one_call: bool = False  # it could not be called once for each epoch


class _Enough(BaseException):
    pass


def dry_fit(
    recipe: BuilderRecipe, model: keras.Model, encoding: Encoding, data: SearchData, epochs: int
) -> DryFit:
    """An argument that `fit` turns out to set by itself is added to `recipe.traits.withheld`."""
    train = TrainingBatches(data, encoding, recipe.values, 0, 1).whole()
    held_out = EvaluationBatches(data.validation, encoding).whole()
    found, calls = DryFit(), []

    def fit(*args: Any, **given: Any) -> keras.callbacks.History:
        calls.append(options := fit_arguments.named(args, given))
        if len(calls) > _MOST_CALLS:
            raise _Enough
        history = keras.callbacks.History()
        history.epoch = list(asked := fit_arguments.epochs_of(options))
        history.history = defaultdict(lambda: [0.5] * len(asked))
        found.epochs += len(asked)
        try:
            require_stateless(options["callbacks"])
        except NeedsOneCallError:
            found.needs_one_call = True
        if options.get("batch_size"):
            fit_arguments.require_batch_size_used(recipe)
        _, validation = fit_arguments.split_off_validation(options)
        if isinstance(validation, tuple) and len(validation[0]) <= len(train[0]):
            fit_arguments.require_unchanged(validation[0], [held_out[0], train[0]])
        return history

    def first_epoch_ended(*args: Any, **options: Any) -> None:
        raise _Enough

    listener = keras.callbacks.LambdaCallback(on_epoch_end=first_epoch_ended)
    offered = {"validation_data": held_out, "initial_epoch": 0, "epochs": epochs}
    twice = None
    try:
        with replaced(model, "fit", fit), suppress(_Enough):
            fit_arguments.call_fit(recipe, model, train, callbacks=[listener], **offered)
    except SettingError:
        raise
    except Exception as error:  # it may need trained weights, or more images
        twice = re.search(r"multiple values for keyword argument '(\w+)'", str(error))
    if twice and twice[1] not in recipe.traits.withheld:
        recipe.traits = replace(recipe.traits, withheld=(*recipe.traits.withheld, twice[1]))
        return dry_fit(recipe, model, encoding, data, epochs)
    return found
