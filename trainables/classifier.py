"""The trainable for Keras image classifiers: the tuned code path."""

import json
import math
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path

import keras
import numpy as np

from trainables import engine, optimizers, weights
from trainables.batches import EvaluationBatches, TrainingBatches
from trainables.data.splits import SearchData
from trainables.engine import Engine
from trainables.hardware import Hardware
from trainables.parameters import on_plateau
from trainables.recipes import BuiltIn, Recipe

WEIGHTS_FILE, SCALING_FILE = "weights.npz", "scaling.json"


class Classifier:
    def __init__(
        self, recipe: Recipe, data: SearchData, hardware: Hardware, seed: int, max_epochs: int
    ) -> None:
        self._recipe, self._data, self._seed = recipe, data, seed
        setting = (data, hardware, seed, max_epochs)
        if isinstance(recipe, BuiltIn):
            key = (recipe.structure, setting)
            self.engine = engine.borrow(key) or Engine(recipe, *setting)
            weakref.finalize(self, engine.give_back, key, self.engine)
            optimizers.set_dials(self.engine.trainer.optimizer, recipe.values)
        else:
            self.engine = Engine(recipe, *setting)
        self._val_losses: list[float] = []
        # Validation losses to find plateaus in, where this training has no images held out.
        self.guide: Sequence[float] | None = None

    def batches(self, epoch: int) -> TrainingBatches:
        encoding, planned = self.engine.encoding, self.engine.is_resident
        values = self._recipe.values
        return TrainingBatches(self._data, encoding, values, self._seed, epoch, planned)

    def train_epoch(self, epoch: int) -> Mapping[str, float]:
        values, metrics = self._recipe.values, self._fit(epoch)
        self._val_losses.append(float(metrics.get("val_loss", math.nan)))
        losses = self._val_losses if self.guide is None else self.guide[:epoch]
        wait = _epochs_since_best(losses) if len(losses) >= epoch else 0
        if on_plateau(values) and wait and wait % values["plateau_patience"] == 0:
            rate = optimizers.rate_of(self.engine.trainer.optimizer)
            rate.assign(rate * values["plateau_factor"])
        return metrics

    def should_stop(self) -> bool:
        patience = self._recipe.values["patience"]
        return patience is not None and _epochs_since_best(self._val_losses) >= patience

    def _fit(self, epoch: int) -> Mapping[str, float]:
        recipe, train = self._recipe, self.batches(epoch)
        if isinstance(recipe, BuiltIn):
            fitted = self.engine.fit(epoch, train)
            loss = fitted.get("plain_loss", fitted["loss"])
            return {"loss": loss, "accuracy": fitted["accuracy"], **self._validate_logits()}
        has_views = recipe.values["test_flip"] or recipe.values["test_shift"]
        held_out = EvaluationBatches(self._data.validation, self.engine.encoding)
        if recipe.override:
            size = recipe.values["batch_size"]
            metrics = recipe.override.fit(self.engine.model, train, held_out, size)
        else:
            metrics = self.engine.fit(epoch, *([train] if has_views else [train, held_out]))
        return {**metrics, **self._validate_as_compiled()} if has_views else metrics

    def _validate_logits(self) -> dict[str, float]:
        logits, labels = self.engine.validation_outputs(), self._data.validation.labels
        right, sizes = logits.argmax(axis=1) == labels, np.bincount(labels)
        with np.errstate(invalid="ignore"):  # a trial that diverges gives NaN
            losses = np.logaddexp.reduce(logits, axis=1) - logits[np.arange(len(labels)), labels]
        recalls = np.bincount(labels, right)[sizes > 0] / sizes[sizes > 0]
        return {
            "val_loss": float(losses.mean(dtype=np.float64)),
            "val_accuracy": float(right.mean()),
            "val_balanced_accuracy": float(recalls.mean()),
        }

    def _validate_as_compiled(self) -> dict[str, float]:
        """With a builder's own loss and metrics."""
        model, labels = self.engine.model, self.engine.encoding.labels(self._data.validation.labels)
        truth, output = map(keras.ops.convert_to_tensor, (labels, self.engine.validation_outputs()))
        model.reset_metrics()
        found = model.compute_metrics(None, truth, output)
        found["loss"] = model.compute_loss(None, truth, output, training=False)
        return {f"val_{name}": float(value) for name, value in found.items()}

    def save(self, directory: Path) -> None:
        weights.save(self.engine.model.weights, directory / WEIGHTS_FILE)
        weights.save(self.engine.training_state, directory / "training.npz")
        (directory / SCALING_FILE).write_text(json.dumps(self.engine.encoding.scaling))
        (directory / "val_losses.json").write_text(json.dumps(self._val_losses))

    def load(self, directory: Path) -> None:
        weights.load(self.engine.model.weights, directory / WEIGHTS_FILE)
        weights.load(self.engine.training_state, directory / "training.npz")
        self._val_losses = json.loads((directory / "val_losses.json").read_bytes())


def _epochs_since_best(losses: Sequence[float]) -> int:
    return len(losses) - 1 - losses.index(min(losses))
