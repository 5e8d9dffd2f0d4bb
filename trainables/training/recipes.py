"""A recipe turns a trial's values into a Keras model, and says how to fit it."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any

import keras
from keras import ops

from trainables.data.images import DataShape
from trainables.data.splits import SearchData
from trainables.models.class_weight import is_weighted
from trainables.models.parameters import Values
from trainables.models.pretrained import Backbone
from trainables.models.table import MODELS
from trainables.training import optimizers
from trainables.training.batches import Encoding, steps_per_epoch, training_sample
from trainables.training.schedules import Schedule


class Recipe(ABC):
    """The defaults suit a model that comes compiled, with metrics of its own."""

    values: Values  # holds at least the loop's parameters
    metric, mode = "val_loss", "min"  # what `patience` watches where there is no val_loss
    overrides_fit = False
    scopes_mode = False  # a layer's `training=False` must not reach the layers after it
    is_compiled_by_us = False  # then it gives logits, and we compute its validation loss
    # Recipes with the same structure can take turns with one model and its compiled steps.
    structure: Hashable | None = None

    @abstractmethod
    def build(self, shape: DataShape) -> tuple[keras.Model, Encoding]:
        """The untrained model and the form of its input. Export calls this, and has no data."""

    def is_chain(self, model: keras.Model) -> bool:
        """Whether calling the model only calls each of its layers in turn."""
        is_fixed = getattr(model, "inputs", None) and not self.overrides_fit  # which may add layers
        return type(model) is keras.Sequential and bool(is_fixed)

    def initialise(self, model: keras.Model, encoding: Encoding, data: SearchData) -> None:  # noqa: B027
        """Set any weights that depend on the data."""

    def compile(self, model: keras.Model, data: SearchData, max_epochs: int) -> None:  # noqa: B027
        pass

    def set_runtime_parameters(self, optimizer: keras.Optimizer) -> None:  # noqa: B027
        """Put in the values that `structure` leaves out."""

    def training_metrics(self, logs: dict[str, float]) -> dict[str, float]:
        return logs


def last_metrics(history: keras.callbacks.History) -> dict[str, float]:
    return {name: curve[-1] for name, curve in history.history.items()}


class BuiltInRecipe(Recipe):
    is_compiled_by_us = True

    def __init__(self, name: str, params: Values) -> None:
        self._model = MODELS[name]
        self.values = self._model.parameters.with_defaults(params)
        at_runtime = {p.name for p in self._model.parameters.declared.values() if p.at_runtime}
        if self.values["optimizer"] == "muon":
            at_runtime.add("momentum")
        fixed = {key: bool(v) if key in at_runtime else v for key, v in self.values.items()}
        fixed["class_weight"] = is_weighted(self.values)  # the weights come with each batch
        self.structure = name, frozenset(fixed.items())

    def build(self, shape: DataShape) -> tuple[keras.Model, Encoding]:
        model = self._model.build(self.values, shape)
        return model, Encoding(shape.image, one_hot=len(shape.class_names))

    def is_chain(self, model: keras.Model) -> bool:
        return self._model.is_chain

    def initialise(self, model: keras.Model, encoding: Encoding, data: SearchData) -> None:
        if self._model.initialise:
            self._model.initialise(model, encoding.images(training_sample(data)))

    def compile(self, model: keras.Model, data: SearchData, max_epochs: int) -> None:
        steps = steps_per_epoch(data, self.values["batch_size"])
        schedule = Schedule(self.values, steps, max_epochs)
        metrics = [keras.metrics.CategoricalAccuracy("accuracy")]
        # With smoothing, a penalty or weights in it, the loss could not be compared between trials.
        is_regularised = any(self.values.get(name) for name in ("label_smoothing", "l1", "l2"))
        if is_regularised or is_weighted(self.values):
            metrics.append(keras.metrics.MeanMetricWrapper(_plain_loss, name="plain_loss"))
        model.compile(
            self._optimizer(schedule, steps),
            keras.losses.CategoricalCrossentropy(from_logits=True),
            metrics=metrics,
        )

    def _optimizer(self, schedule: Schedule, steps: int) -> keras.Optimizer:
        return optimizers.build(self.values, schedule, self._model.renormalises_kernels)

    def set_runtime_parameters(self, optimizer: keras.Optimizer) -> None:
        optimizers.set_runtime_parameters(optimizer, self.values)

    def training_metrics(self, logs: dict[str, float]) -> dict[str, float]:
        return {"loss": logs.get("plain_loss", logs["loss"]), "accuracy": logs["accuracy"]}


class PretrainedRecipe(BuiltInRecipe):
    scopes_mode = True

    def __init__(self, params: Values, backbone: Backbone) -> None:
        super().__init__("pretrained", {**params, "backbone": backbone})

    def build(self, shape: DataShape) -> tuple[keras.Model, Encoding]:
        model, encoding = super().build(shape)
        stages = [layer for layer in model.layers if isinstance(layer, keras.Model)]
        self._unfrozen = [weight for stage in stages for weight in stage.trainable_weights]
        return model, encoding

    def _optimizer(self, schedule: Schedule, steps: int) -> keras.Optimizer:
        frozen_steps = steps * self.values["frozen_epochs"]
        return optimizers.build(self.values, schedule, False, self._unfrozen, frozen_steps)


def _plain_loss(smoothed: Any, logits: Any) -> Any:
    return ops.sparse_categorical_crossentropy(ops.argmax(smoothed, -1), logits, from_logits=True)
