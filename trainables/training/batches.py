"""An epoch's batches. They depend on the seed and the epoch alone, so resuming is exact."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
import numpy as np
from numpy.typing import NDArray

from trainables.data.images import Integers, Pixels
from trainables.data.splits import SearchData, Split
from trainables.errors import SettingError
from trainables.models.parameters import Values
from trainables.training import augment, mixing
from trainables.training.augment import View
from trainables.training.class_weights import class_weights

Batch = tuple[Any, ...]  # images and labels, and perhaps sample weights
Inputs = Callable[[Integers], Any]  # what the model is fed, for the images at some positions
Source = Callable[[Split, View], Inputs]  # for a model that is fed something other than images
EVALUATION_BATCH = 128
_SAMPLE_PIXELS = 1_000_000


class Scaling(NamedTuple):
    """A pixel becomes pixel * scale + offset. Each has one value, or one for each channel."""

    scale: Sequence[float] = (1 / 255,)
    offset: Sequence[float] = (0.0,)

    @classmethod
    def of(cls, normalization: str, data: SearchData) -> Scaling:
        fixed = {"unit": cls(), "symmetric": cls((2 / 255,), (-1.0,)), "none": cls((1.0,))}
        if normalization in fixed:
            return fixed[normalization]
        pixels = training_sample(data).reshape(-1, data.shape.image[2])
        deviation = np.maximum(pixels.std(axis=0), 1)
        return cls((1 / deviation).tolist(), (-pixels.mean(axis=0) / deviation).tolist())


def training_sample(data: SearchData) -> Pixels:
    """Enough images for statistics of their pixels."""
    stride = 1 + len(data.train) * math.prod(data.shape.image[:2]) // _SAMPLE_PIXELS
    return data.train.take(slice(None, None, stride))


@dataclass(frozen=True)
class Encoding:
    """The form in which a model wants its images and labels."""

    image: tuple[int, ...]  # if it has three channels and the data one, that one is repeated
    one_hot: int | None  # the number of classes, or None for integer labels
    binary: bool = False  # one output unit, whose labels are floats of shape (n, 1)
    column: bool = False  # integer labels have shape (n, 1), as in keras.datasets.cifar10
    scaling: Scaling = Scaling()  # noqa: RUF009
    heads: Any = None  # for several outputs: an Encoding for each, nested as they are
    scored_head: int = 0  # the one that is validated and exported

    def images(self, pixels: Pixels) -> NDArray[np.float32]:
        rows = pixels.reshape(-1, math.prod(pixels.shape[2:]))  # NumPy is slow on a short last axis
        scale, offset = (np.resize(np.array(v, np.float32), rows.shape[1]) for v in self.scaling)
        scaled: NDArray[np.float32] = rows * scale
        if offset.any():
            scaled += offset
        if self.repeats_grey(pixels.shape[1:]):
            scaled = scaled.repeat(3, axis=1)
        return scaled.reshape(-1, *self.image)

    def repeats_grey(self, image: Sequence[int]) -> bool:
        return math.prod(self.image) > math.prod(image)

    def scored(self, outputs: Any) -> Any:
        return keras.tree.flatten(outputs)[self.scored_head]

    def labels(self, labels: Integers, smoothing: float = 0) -> Any:
        """In the shapes that Keras's own loaders give."""
        if self.heads is not None:
            return keras.tree.map_structure(lambda head: head.labels(labels), self.heads)
        if self.binary:
            return labels[:, None].astype(np.float32)
        if self.one_hot is None:
            # A copy, since TensorFlow may compute in place on the memory that it is fed.
            return np.array(labels[:, None] if self.column else labels)
        hot = labels[:, None] == np.arange(self.one_hot)
        return np.asarray(hot * (1 - smoothing) + smoothing / self.one_hot, np.float32)


def steps_per_epoch(data: SearchData, batch_size: int) -> int:
    return math.ceil(len(data.train) / batch_size / data.epochs_per_pass)


def mixed_order(labels: Integers, units: Integers, seed: int) -> Integers:
    """For `validation_split`, which takes the last rows: the classes mixed, each unit in a run."""
    distinct, numbers = np.unique(units, return_inverse=True)
    if len(distinct) < len(units):
        places = np.random.default_rng(seed).permutation(len(distinct))
        return np.argsort(places[numbers], kind="stable")
    by_chance = 1 - np.sum((np.bincount(labels) / len(labels)) ** 2)
    if np.count_nonzero(np.diff(labels)) >= by_chance * (len(labels) - 1) / 2:
        return np.arange(len(labels))
    return np.random.default_rng(seed).permutation(len(labels))


class Batches(keras.utils.PyDataset):
    def __init__(self, count: int, size: int) -> None:
        super().__init__()
        self.count, self.size = count, size

    def __len__(self) -> int:
        return math.ceil(self.count / self.size)

    def __getitem__(self, index: int) -> Batch:
        return self.between(index * self.size, (index + 1) * self.size)

    def between(self, start: int, stop: int) -> Batch:
        raise NotImplementedError


class TrainingBatches(Batches):
    def __init__(
        self,
        data: SearchData,
        encode: Encoding,
        values: Values,
        seed: int,
        epoch: int,
        source: Source | None = None,
    ) -> None:
        self._split, self._encode, self._values = data.train, encode, values
        if mixing.is_on(values) and (encode.one_hot is None or encode.heads is not None):
            raise SettingError(
                "mixup and cutmix blend labels, so they need a model with one output, whose loss "
                "takes one-hot labels, such as categorical_crossentropy"
            )
        self._smoothing = values.get("label_smoothing", 0)
        self._class_weights = class_weights(values, data)
        self.seed, self.epoch = seed, epoch
        count, parts = len(data.train), data.epochs_per_pass
        size = min(values["batch_size"], count)
        super().__init__(steps_per_epoch(data, size) * size, size)
        passes, part = divmod(epoch - 1, parts)
        random = np.random.default_rng([seed, passes + 1])
        # The last batch is filled from the first: one shape to compile, and no tiny batch to
        # upset batch norm.
        self._order = np.resize(random.permutation(count), (parts, self.count))[part]
        self._view = augment.training_view(
            values, data.shape.image, count, random, seed, passes + 1
        )
        self._inputs = source(data.train, self._view) if source else None

    def between(self, start: int, stop: int) -> Batch:
        if mixing.is_on(self._values):
            batches = map(self._mixed, range(start, min(stop, self.count), self.size))
            return tuple(map(np.concatenate, zip(*batches, strict=True)))
        positions = self._order[start:stop]
        return self._x(positions), *self._targets(positions)

    def whole(self) -> Batch:
        """Each of the epoch's images once, augmented, and in the same order in every epoch."""
        positions = np.unique(self._order)
        labels, units = self._split.labels[positions], self._split.units[positions]
        positions = positions[mixed_order(labels, units, self.seed)]
        return self._x(positions), self._targets(positions)[0]

    def _x(self, positions: Integers) -> Any:
        if self._inputs:
            return self._inputs(positions)
        return self._encode.images(self._view.images(self._split, positions))

    def _targets(self, positions: Integers) -> list[Any]:
        """The labels, and any sample weights."""
        classes = self._split.labels[positions]
        labels = self._encode.labels(classes, self._smoothing)
        return [labels] if self._class_weights is None else [labels, self._class_weights[classes]]

    def _mixed(self, start: int) -> Batch:
        positions = self._order[start : start + self.size]
        random = np.random.default_rng([self.seed, self.epoch, 3, start])
        images = self._view.images(self._split, positions)
        images, shares = mixing.mixed(images, self._values, random)
        targets = [mixing.likewise(part, shares) for part in self._targets(positions)]
        return self._encode.images(images), *targets


class EvaluationBatches(Batches):
    def __init__(
        self,
        split: Split,
        encode: Encoding,
        size: int = EVALUATION_BATCH,
        source: Source | None = None,
    ) -> None:
        super().__init__(len(split), size)
        self._split, self._encode = split, encode
        self._inputs = source(split, augment.fixed_view(len(split))) if source else None

    def between(self, start: int, stop: int) -> Batch:
        rows = np.arange(start, min(stop, self.count))
        x = self._inputs(rows) if self._inputs else self._encode.images(self._split.take(rows))
        return x, self._encode.labels(self._split.labels[rows])

    def whole(self) -> Batch:
        return self.between(0, self.count)
