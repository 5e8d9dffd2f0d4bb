"""An epoch's batches. They depend on the seed and the epoch alone, so resuming is exact."""

import math
from dataclasses import dataclass

import keras
import numpy as np
from numpy.typing import NDArray

from trainables import augment
from trainables.data.images import Integers, Pixels
from trainables.data.splits import Split
from trainables.parameters import Values

Batch = tuple[NDArray[np.float32], NDArray[np.float32] | Integers]
_EVALUATION_BATCH = 128


@dataclass(frozen=True)
class Encoding:
    """The form in which a model wants its images and labels."""

    image: tuple[int, ...]
    one_hot: int | None  # the number of classes, or None for integer labels
    logit: bool = False  # whether a single output unit gives a logit

    def __call__(self, images: Pixels, labels: Integers) -> Batch:
        scaled = np.multiply(images, np.float32(1 / 255)).reshape(-1, *self.image)
        if self.one_hot is None:
            return scaled, labels
        return scaled, (labels[:, None] == np.arange(self.one_hot)).astype(np.float32)


def steps_per_epoch(images: int, batch_size: int) -> int:
    return math.ceil(images / batch_size)


class TrainingBatches(keras.utils.PyDataset):
    def __init__(self, split: Split, encode: Encoding, values: Values, seed: int, epoch: int):
        super().__init__()
        self._split, self._encode = split, encode
        self.seed, self.epoch = seed, epoch
        count = len(split)
        size = min(values["batch_size"], count)
        random = np.random.default_rng([seed, epoch])
        # The last batch is filled from the first: one shape to compile, and no tiny batch to
        # upset batch norm.
        self._order = np.resize(random.permutation(count), (steps_per_epoch(count, size), size))
        reach = values["shift"]
        self._offsets = random.integers(-reach, reach + 1, (count, 2)) if reach else None
        # Alternating shows both sides of every image in any two epochs; a coin toss does not.
        phase = np.random.default_rng([seed, 0]).integers(0, 2, count)
        self._flips = (phase + epoch) % 2 == 1 if values["flip"] else None

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, index: int) -> Batch:
        return self._batch(self._order[index])

    def whole(self) -> Batch:
        """Every image, augmented for this epoch and not shuffled."""
        return self._batch(np.arange(len(self._split)))

    def _batch(self, positions: Integers) -> Batch:
        images = self._split.take(positions)
        if self._flips is not None:
            images = augment.flipped(images, self._flips[positions])
        if self._offsets is not None:
            images = augment.shifted(images, self._offsets[positions])
        return self._encode(images, self._split.labels[positions])


class EvaluationBatches(keras.utils.PyDataset):
    def __init__(self, split: Split, encode: Encoding, mirrored: bool = False) -> None:
        super().__init__()
        self._split, self._encode, self._direction = split, encode, -1 if mirrored else 1

    def __len__(self) -> int:
        return steps_per_epoch(len(self._split), _EVALUATION_BATCH)

    def __getitem__(self, index: int) -> Batch:
        rows = slice(index * _EVALUATION_BATCH, (index + 1) * _EVALUATION_BATCH)
        images = self._split.take(rows)[:, :, :: self._direction]
        return self._encode(images, self._split.labels[rows])

    def whole(self) -> Batch:
        return self._encode(self._split.take(slice(None)), self._split.labels)
