"""Our own pass over the validation images, after each epoch."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import keras
import numpy as np
from numpy.typing import NDArray

from trainables.data.images import Pixels
from trainables.data.splits import Split
from trainables.training import scores
from trainables.training.engine import Engine
from trainables.training.probabilities import OutputKind, output_kind, probabilities_in_numpy
from trainables.training.recipes import Recipe

_FILE = "probe.npz"
_FEWEST_IMAGES, _MOST_IMAGES, _MOST_BYTES = 4, 32, 100_000


@dataclass(frozen=True)
class Probe:
    """Some validation images and the trial's outputs for them. An export must reproduce those."""

    images: Pixels
    outputs: NDArray[np.float32]
    accuracy: float  # on all the validation images; NaN if the trial is scored on others

    def save(self, directory: Path) -> None:
        np.savez(directory / _FILE, **vars(self))

    @classmethod
    def load(cls, directory: Path) -> Self | None:
        """None for a checkpoint of format 1."""
        if not (directory / _FILE).exists():
            return None
        with np.load(directory / _FILE) as arrays:
            return cls(arrays["images"], arrays["outputs"], float(arrays["accuracy"]))


@dataclass(frozen=True)
class Validated:
    ours: dict[str, float]  # the scores that every classifier gets, and a built-in model's loss
    with_views: dict[str, float]  # a builder's own metrics, if there are test-time views
    probe: Probe


class Validator:
    def __init__(self, engine: Engine, recipe: Recipe, images: Split) -> None:
        self._engine, self._recipe, self._split = engine, recipe, images
        fitting = _MOST_BYTES // math.prod(images.take(slice(1)).shape)
        self._probed = images.stratified_positions(min(_MOST_IMAGES, max(_FEWEST_IMAGES, fitting)))

    @property
    def has_views(self) -> bool:
        return bool(self._recipe.values["test_flip"] or self._recipe.values["test_shift"])

    def validate(self) -> Validated:
        every_head = self._engine.validation_outputs()
        outputs, labels = self._engine.encoding.scored(every_head), self._split.labels
        kind = self._kind_of(outputs)
        if outputs.shape[1] == 1:
            predicted = (outputs[:, 0] > (0 if kind == "logits" else 0.5)).astype(np.int64)
        else:
            predicted = outputs.argmax(1)
        ours = {
            "val_accuracy": float(np.mean(predicted == labels)),
            "val_balanced_accuracy": scores.balanced_accuracy(labels, predicted),
            "val_macro_f1": scores.macro_f1(labels, predicted),
            "val_auc": scores.auc(labels, probabilities_in_numpy(outputs, kind)),
        }
        with_views = {}
        if self._recipe.is_compiled_by_us:
            with np.errstate(invalid="ignore"):  # a trial that diverges gives NaN
                losses = np.logaddexp.reduce(outputs, axis=1) - outputs[range(len(labels)), labels]
            ours = {"val_loss": float(losses.mean(dtype=np.float64))} | ours
        elif self.has_views and self._engine.model.compiled:
            with_views = self._as_compiled(every_head)
        probe = Probe(self._split.take(self._probed), outputs[self._probed], ours["val_accuracy"])
        return Validated(ours, with_views, probe)

    def _kind_of(self, outputs: NDArray[np.float32]) -> OutputKind:
        """The outputs of several units usually show it, which spares three calls of the model."""
        if self._recipe.is_compiled_by_us:
            return "logits"
        if outputs.shape[1] > 1:
            if not 0 <= outputs.min() <= outputs.max() <= 1.01:
                return "logits"
            if np.allclose(outputs.sum(axis=1), 1, atol=1e-4):
                return "softmax"
        return self._probed_kind

    @cached_property
    def _probed_kind(self) -> OutputKind:
        return output_kind(self._engine.model, self._engine.encoding)

    def _as_compiled(self, outputs: object) -> dict[str, float]:
        model, labels = self._engine.model, self._engine.encoding.labels(self._split.labels)
        truth, output = keras.tree.map_structure(keras.ops.convert_to_tensor, (labels, outputs))
        model.reset_metrics()
        loss = model.compute_loss(None, truth, output, training=False)
        found = model.compute_metrics(None, truth, output) | {"loss": loss}
        return {f"val_{name}": value for name, value in found.items()}
