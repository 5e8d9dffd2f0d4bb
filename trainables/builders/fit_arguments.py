"""What a HyperModel's `fit` is given, what it passes on to `model.fit`, and what it returns."""

import inspect
import math
import statistics
import traceback
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

import keras
import numpy as np

from trainables.builders.array_batches import as_arrays, count_of, rows_of
from trainables.builders.python_state import digest
from trainables.builders.recipe import BuilderRecipe
from trainables.errors import SettingError
from trainables.training import metrics
from trainables.training.batches import Batch


def call_fit(recipe: BuilderRecipe, model: keras.Model, train: Batch, **offered: Any) -> Any:
    """As `tuner.search(x, y, **offered)` would, less what this `fit` has no place for."""
    fit = recipe.hypermodel.fit
    parameters = inspect.signature(fit).parameters
    kinds = [parameter.kind for parameter in parameters.values()]
    takes_any = inspect.Parameter.VAR_KEYWORD in kinds
    options = {
        name: value
        for name, value in (offered | {"verbose": 0}).items()
        if (takes_any or name in parameters) and name not in recipe.traits.withheld
    }
    if "batch_size" in parameters and recipe.hp.is_given_but_unread("batch_size"):
        options["batch_size"] = recipe.hp.get("batch_size")
    x, y = train
    if inspect.Parameter.VAR_POSITIONAL in kinds or len(kinds) - takes_any > 2:
        return fit(recipe.hp, model, x, y, **options)
    return fit(recipe.hp, model, x=x, y=y, **options)


def named(args: Sequence[Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a call of `model.fit`, all by name."""
    names = list(inspect.signature(keras.Model.fit).parameters)[1:]
    given = dict(**dict(zip(names, args, strict=False)), **options)
    given["callbacks"] = [c for c in keras.tree.flatten(given.get("callbacks")) if c is not None]
    return given


def epochs_of(options: Mapping[str, Any]) -> range:
    return range(options.get("initial_epoch", 0), options.get("epochs", 1))


def split_off_validation(options: Mapping[str, Any]) -> tuple[Batch | None, Any]:
    """The training arrays, if they are arrays, and the validation data, as Keras would cut them."""
    train = as_arrays(*(options.get(name) for name in ("x", "y", "sample_weight")))
    held_out, share = options.get("validation_data"), options.get("validation_split")
    if train and share and held_out is None:
        cut = math.floor(count_of(train) * (1.0 - share))
        if not 0 < cut < count_of(train):
            raise ValueError(f"validation_split={share} leaves no images on one side")
        return rows_of(train, slice(cut)), rows_of(train, slice(cut, None))
    if isinstance(held_out, tuple | list):
        held_out = as_arrays(*held_out) or held_out
    return train, held_out


def require_batch_size_used(recipe: BuilderRecipe) -> None:
    """For a `fit` that makes its own batches."""
    if recipe.hp.is_given_but_unread("batch_size"):
        raise SettingError(
            "fit sets its own batch_size, so space.batch_size would do nothing; read it there "
            'with hp.get("batch_size"), or remove it'
        )


def require_checkpoint_not_loaded_as_model(callbacks: Sequence[Any]) -> None:
    """Call this from within `fit`. `load_model` would find an old file, or another trial's."""
    if not any(isinstance(callback, keras.callbacks.ModelCheckpoint) for callback in callbacks):
        return
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    for frame in takewhile(lambda frame: frame.f_code is not call_fit.__code__, frames):
        called = (frame.f_globals.get(name) for name in frame.f_code.co_names)
        codes = [frame.f_code, *(f.__code__ for f in called if inspect.isfunction(f))]
        if any("load_model" in code.co_names for code in codes):
            raise SettingError(
                "fit reads its ModelCheckpoint with load_model, and trials would read each "
                "other's; use model.load_weights, or EarlyStopping(restore_best_weights=True)"
            )


def fingerprint(options: Mapping[str, Any]) -> str:
    """Of the arrays and numbers in a call of `model.fit`."""
    leaves = keras.tree.flatten({k: v for k, v in options.items() if k != "callbacks"})
    return repr(
        [digest(leaf) for leaf in leaves if np.isscalar(leaf) or hasattr(leaf, "__array__")]
    )


def is_single_number(returned: Any) -> bool:
    if isinstance(returned, list):
        return bool(returned) and all(map(is_single_number, returned))
    return not isinstance(returned, Mapping) and metrics.as_number(returned) is not None


def returned_metrics(returned: Any, objective: str) -> dict[str, float]:
    """As keras-tuner reads it: a number is the objective, and a list is averaged."""
    if isinstance(returned, list) and returned:
        each = [returned_metrics(one, objective) for one in returned]
        shared = (name for name in each[0] if all(name in one for one in each))
        return {name: statistics.fmean(one[name] for one in each) for name in shared}
    return metrics.numbers(returned if isinstance(returned, Mapping) else {objective: returned})
