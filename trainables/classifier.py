"""The trainable for Keras image classifiers: the tuned code path."""

import json
import math
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import keras

from trainables import weights
from trainables.batches import EvaluationBatches, TrainingBatches
from trainables.data.splits import SearchData
from trainables.hardware import Hardware
from trainables.recipes import Recipe

WEIGHTS_FILE = "weights.npz"
_STEPS_PER_CALL = 32


def fresh_session(precision: str, seed: int) -> None:
    keras.backend.clear_session()
    keras.config.set_dtype_policy(precision)  # after clearing, which resets it
    keras.utils.set_random_seed(seed)


def _placed(hardware: Hardware) -> AbstractContextManager[object]:
    if not hardware.mirrors:
        return nullcontext()
    from trainables.tensorflow_only import mirrored

    return mirrored(hardware.mirrors)


class Classifier:
    def __init__(
        self, recipe: Recipe, data: SearchData, hardware: Hardware, seed: int, max_epochs: int
    ) -> None:
        fresh_session(hardware.precision, seed)
        self._recipe, self._data, self._seed = recipe, data, seed
        with _placed(hardware):
            model, self._encode = recipe.build(data.shape)
            recipe.prepare(model, data, max_epochs)
            model.optimizer.build(model.trainable_variables)  # a checkpoint may load before a step
        self.model = model
        on_jax = keras.backend.backend() == "jax"
        # Several steps for each call break mirrored batches, and `predict_on_batch` under JAX.
        model.steps_per_execution = 1 if hardware.mirrors or on_jax else _STEPS_PER_CALL
        # On a CPU, XLA replaces oneDNN's convolutions with slower ones. It cannot span mirrors.
        pays = on_jax or (hardware.gpus and not hardware.mirrors)
        model.jit_compile = "auto" if pays else False
        self._val_losses: list[float] = []

    def train_epoch(self, epoch: int) -> Mapping[str, float]:
        values = self._recipe.values
        metrics = self._recipe.fit(
            self.model,
            TrainingBatches(self._data.train, self._encode, values, self._seed, epoch),
            EvaluationBatches(self._data.validation, self._encode),
        )
        if values["test_flip"]:
            metrics = {**metrics, **self._validate_both_ways()}
        self._val_losses.append(float(metrics.get("val_loss", math.nan)))
        wait, patience = self._epochs_since_best(), values["plateau_patience"]
        if patience and wait and wait % patience == 0:
            self.model.optimizer.learning_rate *= values["plateau_factor"]
        return metrics

    def should_stop(self) -> bool:
        patience = self._recipe.values["patience"]
        return patience is not None and self._epochs_since_best() >= patience

    def _validate_both_ways(self) -> dict[str, float]:
        model, labels, outputs = self.model, [], []
        plain, mirrored = (
            EvaluationBatches(self._data.validation, self._encode, flip) for flip in (False, True)
        )
        for n in range(len(plain)):
            (images, batch_labels), (mirrors, _) = plain[n], mirrored[n]
            labels.append(batch_labels)
            outputs.append((model.predict_on_batch(images) + model.predict_on_batch(mirrors)) / 2)
        truth, output = (keras.ops.concatenate(part) for part in (labels, outputs))
        model.reset_metrics()
        found = model.compute_metrics(None, truth, output)
        found["loss"] = model.compute_loss(None, truth, output, training=False)
        return {f"val_{name}": float(value) for name, value in found.items()}

    def _epochs_since_best(self) -> int:
        return len(self._val_losses) - 1 - self._val_losses.index(min(self._val_losses))

    def save(self, directory: Path) -> None:
        weights.save(self.model.weights, directory / WEIGHTS_FILE)
        weights.save(self._training_state(), directory / "training.npz")
        (directory / "val_losses.json").write_text(json.dumps(self._val_losses))

    def load(self, directory: Path) -> None:
        weights.load(self.model.weights, directory / WEIGHTS_FILE)
        weights.load(self._training_state(), directory / "training.npz")
        self._val_losses = json.loads((directory / "val_losses.json").read_bytes())

    def _training_state(self) -> list[keras.Variable]:
        """The optimizer's slots, and dropout's random state, which `save_weights` omits."""
        known = {id(weight) for weight in self.model.weights}
        seeds = [variable for variable in self.model.variables if id(variable) not in known]
        return [*seeds, *self.model.optimizer.variables]
