"""The splits of a data set. A search sees training and validation, and never the test split."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from trainables.data.cache import Cached
from trainables.data.images import (
    TEST,
    TRAINING,
    DataShape,
    Integers,
    Labelled,
    Pixels,
    Sides,
    require_memory,
)


class Split:
    """Some rows of a data set."""

    def __init__(self, whole: Labelled, rows: Integers) -> None:
        self._whole = whole
        self.rows = rows
        self.labels: Integers = whole.labels[rows]

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, positions: Integers | slice) -> Pixels:
        """A copy of the images at these positions."""
        return self._whole.images[self.rows[positions]]

    @property
    def units(self) -> Integers:
        """Equal for images of one group, and for copies of one image."""
        return self.rows if self._whole.units is None else self._whole.units[self.rows]

    def stratified_positions(self, count: int) -> Integers:
        """The positions of up to this many images, with the classes in their proportions."""
        places = np.linspace(0, len(self) - 1, min(count, len(self))).astype(int)
        return np.sort(np.argsort(self.labels, kind="stable").take(places))

    def sample(self, count: int) -> Split:
        return Split(self._whole, self.rows[self.stratified_positions(count)])

    def joined(self, other: Split) -> Split:
        return Split(self._whole, np.union1d(self.rows, other.rows))

    @cached_property
    def images(self) -> Pixels:
        """Every image. This is a copy for the process; `take` avoids it."""
        shape = (len(self), *self._whole.images.shape[1:])
        require_memory(shape, 1, "read a batch at a time with take(positions), not images")
        images = self.take(slice(None))
        images.flags.writeable = False  # later trials of this worker get the same array
        return images


@dataclass(frozen=True)
class SearchData:
    train: Split
    validation: Split
    shape: DataShape
    folds: int = 1  # how many folds there are; this object is one of them
    epochs_per_pass: int = 1
    fingerprint: str = ""  # of the data set whose rows these are

    def sample(self, count: int) -> SearchData:
        """A few images of each split, to try a model on before the search."""
        train, validation = self.train.sample(count), self.validation.sample(count // 2 + 1)
        return SearchData(train, validation, self.shape, fingerprint=self.fingerprint)

    def pooled(self) -> SearchData:
        """With the validation images added to training, as for a refit. They then test nothing."""
        return replace(self, train=self.train.joined(self.validation))


class Divided(NamedTuple):
    cached: Cached
    folds: list[SearchData]  # one, without cross-validation
    test: Split
    sides: Sides

    @classmethod
    def of(cls, cached: Cached, sides: Sides, epochs_per_pass: int = 1) -> Self:
        def split(included: np.ndarray) -> Split:
            return Split(cached.whole, np.flatnonzero(included))

        count = int(sides.max()) + 1
        folds = [
            SearchData(
                split((sides >= TRAINING) & (sides != fold)),
                split(sides == fold),
                cached.shape,
                count,
                epochs_per_pass,
                cached.fingerprint,
            )
            for fold in range(count)
        ]
        return cls(cached, folds, split(sides == TEST), sides)
