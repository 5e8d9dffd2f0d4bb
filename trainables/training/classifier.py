"""The trainable for Keras image classifiers: the tuned code path."""

import json
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trainables.data.splits import SearchData
from trainables.hardware import Hardware
from trainables.training import engine, metrics, saved_weights, weights
from trainables.training.batches import EvaluationBatches, TrainingBatches
from trainables.training.engine import Engine, fresh_session
from trainables.training.hidden_state import require_restorable_randomness
from trainables.training.patience import Guide, Patience
from trainables.training.recipes import Recipe
from trainables.training.validation import Probe, Validated, Validator

TRAINING_FILE, SCALING_FILE = "training.npz", "scaling.json"


class Classifier:
    def __init__(
        self,
        recipe: Recipe,
        data: SearchData,
        hardware: Hardware,
        seed: int,
        max_epochs: int,
        guide: Guide | None = None,
    ) -> None:
        self._recipe, self._data, self._seed = recipe, data, seed

        def build() -> Engine:
            fresh_session(hardware.precision, seed)
            return Engine(recipe, data, hardware, max_epochs)

        if recipe.structure and hardware.fast_path:
            key = (recipe.structure, data, hardware, seed, max_epochs)
            self.engine = engine.borrow(key) or build()
            weakref.finalize(self, engine.give_back, key, self.engine)
        else:
            self.engine = build()
        recipe.set_runtime_parameters(getattr(self.engine.trainer, "optimizer", None))
        self._validator = Validator(self.engine, recipe, data.validation)
        self._patience = Patience(recipe, guide)
        self._probe: Probe | None = None

    def batches(self, epoch: int) -> TrainingBatches:
        encoding, source = self.engine.encoding, self.engine.source
        values = self._recipe.values
        return TrainingBatches(self._data, encoding, values, self._seed, epoch, source)

    def train_epoch(self, epoch: int) -> Mapping[str, float]:
        reported = self._fit(epoch)
        self._patience.observe(reported, self.engine.trainer.optimizer)
        return reported

    def should_stop(self) -> bool:
        return self._patience.has_run_out()

    def _fit(self, epoch: int) -> Mapping[str, float]:
        recipe, train = self._recipe, self.batches(epoch)
        if recipe.is_compiled_by_us or self._validator.has_views:
            logs = self.engine.fit(epoch, train)
        else:
            # In batches of the same size, as in Keras: a user's metric may be a mean over batches.
            size, source = recipe.values["batch_size"], self.engine.source
            held_out = EvaluationBatches(self._data.validation, self.engine.encoding, size, source)
            logs = self.engine.fit(epoch, train, held_out)
        validated = self._validator.validate()
        self._probe = validated.probe
        return combined(recipe.training_metrics(logs), validated)

    def save(self, directory: Path) -> None:
        self.engine.weights_writer.write(weights.values_of(self.engine.model.weights), directory)
        weights.write(weights.values_of(self.engine.training_state), directory / TRAINING_FILE)
        (directory / SCALING_FILE).write_text(json.dumps(self.engine.encoding.scaling))
        self._patience.save(directory)
        if self._probe:
            self._probe.save(directory)

    def load(self, directory: Path) -> None:
        weights.set_weights(self.engine.model, saved_weights.read(directory))
        weights.assign(self.engine.training_state, weights.read(directory / TRAINING_FILE))
        self._patience.load(directory)
        self._probe = Probe.load(directory)
        if not self._recipe.is_compiled_by_us:
            require_restorable_randomness(self.engine.model, self.batches(1)[0])


def combined(logs: Mapping[str, Any], validated: Validated) -> dict[str, float]:
    """Keras's logs, with our own metrics where it has none of that meaning."""
    found = metrics.numbers({**logs, **validated.with_views})
    return found | {k: v for k, v in validated.ours.items() if not metrics.find(k, found)}
