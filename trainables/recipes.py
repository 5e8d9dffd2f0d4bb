"""A recipe turns a trial's values into a Keras model, and says how to fit it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras

from trainables import optimizers
from trainables.batches import Encoding, EvaluationBatches, TrainingBatches, steps_per_epoch
from trainables.data.images import DataShape
from trainables.data.splits import SearchData
from trainables.models import cnn, fast_cnn
from trainables.parameters import MODELS, Values

_WHITENING_PIXELS = 1_000_000


class Recipe(ABC):
    values: Values  # holds at least the loop's parameters
    _feeds: Sequence[Callable[[Any], Any]] = ()

    @abstractmethod
    def build(self, shape: DataShape) -> tuple[keras.Model, Encoding]:
        """The untrained model and the form of its input. Export calls this, and has no data."""

    @abstractmethod
    def prepare(self, model: keras.Model, data: SearchData, max_epochs: int) -> None:
        """Make the model ready to train."""

    def fit(
        self, model: keras.Model, train: TrainingBatches, validation: EvaluationBatches
    ) -> Mapping[str, float]:
        """Fit one epoch, and return its metrics."""
        epochs = {"initial_epoch": train.epoch - 1, "epochs": train.epoch}
        # With test_flip the classifier validates, so Keras need not.
        parts = [train] if self.values["test_flip"] else [train, validation]
        if keras.backend.backend() == "tensorflow":
            from trainables.tensorflow_only import Feed

            self._feeds = self._feeds or [Feed(part) for part in parts]
            parts = [feed(part) for feed, part in zip(self._feeds, parts, strict=True)]
        held_out = parts[1] if parts[1:] else None
        history = model.fit(parts[0], validation_data=held_out, shuffle=False, verbose=0, **epochs)
        return last_metrics(history)


def last_metrics(history: keras.callbacks.History) -> dict[str, float]:
    return {name: curve[-1] for name, curve in history.history.items()}


class BuiltIn(Recipe):
    def __init__(self, name: str, params: Values) -> None:
        self._fast = name == "fast_cnn"
        self.values = MODELS[name].with_defaults(params)

    def build(self, shape: DataShape) -> tuple[keras.Model, Encoding]:
        model = (fast_cnn if self._fast else cnn).build(self.values, shape)
        return model, Encoding(shape.image, one_hot=len(shape.class_names))

    def prepare(self, model: keras.Model, data: SearchData, max_epochs: int) -> None:
        if self._fast:
            height, width, _ = data.shape.image
            stride = 1 + len(data.train) * height * width // _WHITENING_PIXELS
            fast_cnn.initialise(model, data.train.take(slice(None, None, stride)))
        steps = steps_per_epoch(len(data.train), self.values["batch_size"]) * max_epochs
        model.compile(
            optimizers.build(self.values, steps, renormalise=self._fast),
            keras.losses.CategoricalCrossentropy(
                from_logits=True, label_smoothing=self.values["label_smoothing"]
            ),
            metrics=[keras.metrics.CategoricalAccuracy("accuracy")],
        )
