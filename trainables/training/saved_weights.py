"""A model's weights in a checkpoint. Large frozen ones are in a file that checkpoints share."""

import io
import json
import math
from pathlib import Path

import keras
import numpy as np

from trainables.data import frozen_cache
from trainables.training import weights
from trainables.training.weights import Arrays

WEIGHTS_FILE, _FROZEN_FILE = "weights.npz", "frozen.json"
_FEWEST_FROZEN = 250_000  # values


class WeightsWriter:
    def __init__(self, model: keras.Model) -> None:
        """Make it before the model trains or is restored, so that every stint finds one file."""
        training = set(map(id, model.trainable_weights))
        frozen = {
            position: weight
            for position, weight in enumerate(model.weights)
            if id(weight) not in training and len(weight.shape) > 1
        }
        if sum(math.prod(weight.shape) for weight in frozen.values()) < _FEWEST_FROZEN:
            frozen = {}
        self._frozen = dict(zip(frozen, weights.values_of(list(frozen.values())), strict=True))
        self._name: str | None = None

    def write(self, arrays: Arrays, directory: Path) -> None:
        # One that has changed after all, as a moving average does, goes into the checkpoint.
        positions = [
            position if position < len(arrays) and np.array_equal(arrays[position], first) else None
            for position, first in self._frozen.items()
        ]
        own = [array for position, array in enumerate(arrays) if position not in positions]
        weights.write(own, directory / WEIGHTS_FILE)
        if len(own) < len(arrays):
            name = self._shared_file()
            (directory / _FROZEN_FILE).write_text(
                json.dumps({"file": name, "positions": positions})
            )
            (directory / f"{name}{frozen_cache.NEEDS}").touch()

    def _shared_file(self) -> str:
        if self._name is None or frozen_cache.find(self._name) is None:
            np.savez(content := io.BytesIO(), *self._frozen.values())
            self._name = frozen_cache.add(content, ".npz")
        return self._name


def read(directory: Path) -> Arrays:
    arrays = weights.read(directory / WEIGHTS_FILE)
    if (directory / _FROZEN_FILE).exists():
        about = json.loads((directory / _FROZEN_FILE).read_bytes())
        frozen = weights.read(frozen_cache.folder() / about["file"])
        for position, array in zip(about["positions"], frozen, strict=True):
            if position is not None:
                arrays.insert(position, array)
    return arrays
