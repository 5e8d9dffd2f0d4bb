"""A recipe turns a trial's values into a Keras model, and says how to fit it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any

import keras
from keras import ops

from trainables.data.images import DataShape
from trainables.data.splits import SearchData
from trainables.models import cnn, fast_cnn, mlp
from trainables.models.parameters import MODELS, Values
from trainables.training import optimizers
from trainables.training.batches import Encoding, steps_per_epoch, training_sample
from trainables.training.schedules import Schedule

_BUILDERS = {"mlp": mlp.build, "cnn": cnn.build, "fast_cnn": fast_cnn.build}


class Recipe(ABC):
    values: Values  # holds at least the loop's parameters
    metric, mode = "val_loss", "min"  # what `patience` watches where there is no val_loss
    overrides_fit = False

    @abstractmethod
    def build(self, shape: DataShape) -> tuple[keras.Model, Encoding]:
        """The untrained model and the form of its input. Export calls this, and has no data."""

    def is_chain(self, model: keras.Model) -> bool:
        """Whether calling the model only calls each of its layers in turn."""
        is_fixed = getattr(model, "inputs", None) and not self.overrides_fit  # which may add layers
        return type(model) is keras.Sequential and bool(is_fixed)


def last_metrics(history: keras.callbacks.History) -> dict[str, float]:
    return {name: curve[-1] for name, curve in history.history.items()}


class BuiltInRecipe(Recipe):
    def __init__(self, name: str, params: Values) -> None:
        self._name = name
        self.values = MODELS[name].with_defaults(params)

    @property
    def structure(self) -> Hashable:
        """Equal for recipes whose models and compiled steps are."""
        dials = {name for name, p in MODELS[self._name].declared.items() if p.dial}
        dials |= {"momentum"} if self.values["optimizer"] == "muon" else set()
        held = ((name, bool(v) if name in dials else v) for name, v in self.values.items())
        return self._name, frozenset(held)

    def build(self, shape: DataShape) -> tuple[keras.Model, Encoding]:
        model = _BUILDERS[self._name](self.values, shape)
        return model, Encoding(shape.image, one_hot=len(shape.class_names))

    def is_chain(self, model: keras.Model) -> bool:
        return self._name == "cnn"

    def initialise(self, model: keras.Model, encoding: Encoding, data: SearchData) -> None:
        if self._name == "fast_cnn":
            fast_cnn.initialise(model, encoding.images(training_sample(data)))

    def compile(self, model: keras.Model, data: SearchData, max_epochs: int) -> None:
        steps = steps_per_epoch(data, self.values["batch_size"])
        schedule = Schedule(self.values, steps, max_epochs)
        metrics = [keras.metrics.CategoricalAccuracy("accuracy")]
        # With smoothing or a penalty in it, the loss could not be compared between trials.
        if any(self.values[name] for name in ("label_smoothing", "l1", "l2")):
            metrics.append(keras.metrics.MeanMetricWrapper(_plain_loss, name="plain_loss"))
        model.compile(
            optimizers.build(self.values, schedule, renormalise=self._name == "fast_cnn"),
            keras.losses.CategoricalCrossentropy(from_logits=True),
            metrics=metrics,
        )


def _plain_loss(smoothed: Any, logits: Any) -> Any:
    return ops.sparse_categorical_crossentropy(ops.argmax(smoothed, -1), logits, from_logits=True)
