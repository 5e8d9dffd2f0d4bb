"""Batches from the arrays that a user's `fit` gives to `model.fit`."""

import math
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from trainables.models.parameters import Values
from trainables.training import augment
from trainables.training.batches import Batch, Batches, Encoding


@dataclass(frozen=True)
class Augmentation:
    """The config's `flip`, `shift` and `cutout`, for images that have been scaled already."""

    values: Values
    encoding: Encoding
    image: tuple[int, int, int]  # as the data has it

    def suits(self, x: Any) -> bool:
        return isinstance(x, np.ndarray) and x[0].size == math.prod(self.encoding.image)

    def applied(self, x: Any, plans: augment.Plans) -> Any:
        height, width, _ = self.image
        grey = self.encoding.images(np.full((1, *self.image), augment.GREY, np.uint8))
        images = x.reshape(len(x), height, width, -1)
        return augment.applied(images, plans, grey.reshape(height * width, -1)[0]).reshape(x.shape)


def as_arrays(*parts: Any) -> Batch | None:
    """None if any is something else, such as a tf.data.Dataset or a generator."""
    given = keras.tree.lists_to_tuples([part for part in parts if part is not None])
    if not all(hasattr(leaf, "__array__") for leaf in keras.tree.flatten(given)):
        return None

    def converted(leaf: Any) -> Any:
        array = np.asarray(leaf)
        return array.astype(np.float32) if array.dtype == np.float64 else array

    arrays: Batch = keras.tree.map_structure(converted, given)
    return arrays


def rows_of(arrays: Batch, rows: Any) -> Batch:
    taken: Batch = keras.tree.map_structure(lambda array: array[rows], arrays)
    return taken


def count_of(arrays: Batch) -> int:
    counts = {len(array) for array in keras.tree.flatten(arrays)}
    if len(counts) > 1:
        raise ValueError(f"model.fit was given arrays of different lengths: {sorted(counts)}")
    return counts.pop()


class ArrayBatches(Batches):
    """In their order. As in Keras, the last batch may be smaller."""

    def __init__(self, arrays: Batch, size: int) -> None:
        super().__init__(count_of(arrays), size)
        self._arrays = arrays

    def between(self, start: int, stop: int) -> Batch:
        # A copy: TensorFlow may take a view's memory as it is, and then compute in place on it.
        return rows_of(self._arrays, np.arange(start, min(stop, self.count)))


class EpochBatches(Batches):
    """Their order and augmentation depend on the seed and the epoch alone, unlike Keras's own."""

    def __init__(
        self,
        arrays: Batch,
        size: int,
        seed: int,
        shuffle: bool,
        augmentation: Augmentation | None,
        epochs_per_pass: int,
    ) -> None:
        self._arrays, self._total = arrays, count_of(arrays)
        super().__init__(math.ceil(self._total / epochs_per_pass), size)
        self._seed, self._shuffle, self._parts = seed, shuffle, epochs_per_pass
        self._augmentation = augmentation
        self.start(1)

    def start(self, epoch: int) -> None:
        passes, part = divmod(epoch - 1, self._parts)
        random = np.random.default_rng([self._seed, passes + 1])
        order = random.permutation(self._total) if self._shuffle else np.arange(self._total)
        self._order = np.resize(order, (self._parts, self.count))[part]
        if how := self._augmentation:
            self._plans = augment.plan(
                how.values, how.image, self._total, random, self._seed, passes + 1
            )

    @property
    def labels(self) -> Any:
        """In the order of the arrays. None if the model is given none."""
        return self._arrays[1] if self._arrays[1:] else None

    def set_sample_weights(self, weights: Any) -> None:
        self._arrays = (*self._arrays[:2], weights)

    def between(self, start: int, stop: int) -> Batch:
        rows = self._order[start:stop]
        x, *rest = rows_of(self._arrays, rows)
        return self._augmentation.applied(x, self._plans[rows]) if self._augmentation else x, *rest


def fed(batches: Batches) -> Any:
    """In the form that `model.fit` reads fastest."""
    if keras.backend.backend() != "tensorflow":
        return batches
    from trainables.fast_path.feed import Feed

    return Feed(batches)(batches)
