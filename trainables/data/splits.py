"""The training and validation splits that a search sees. The test split is not among them."""

import os
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trainables.data.cache import Cached
from trainables.data.images import DataShape, Integers, Labelled, Pixels
from trainables.errors import InputError


class Split:
    """Some rows of the shared images."""

    def __init__(self, whole: Labelled, rows: Integers) -> None:
        self._pixels = np.asarray(whole.images)  # a plain view: indexing a memmap is slower
        self._rows = rows
        self.labels: Integers = whole.labels[rows]

    def __len__(self) -> int:
        return len(self._rows)

    def take(self, positions: Integers | slice) -> Pixels:
        """A copy of the images at these positions."""
        return self._pixels[self._rows[positions]]

    @cached_property
    def images(self) -> Pixels:
        """Every image. This is a copy for the process; `take` avoids it."""
        images = self.take(slice(None))
        images.flags.writeable = False  # later trials of this worker get the same array
        return images


@dataclass(frozen=True)
class SearchData:
    train: Split
    validation: Split
    shape: DataShape

    def sample(self, count: int) -> "SearchData":
        """A few images, for a rehearsal."""
        rows = np.arange(min(count, len(self.train)))
        few = Split(Labelled(self.train.take(rows), self.train.labels[rows]), rows)
        return SearchData(few, few, self.shape)


def split(cached: Cached, validation: float, limit: int | None, seed: int) -> SearchData:
    whole = cached.part("train")
    # Kept beside the images, which spares each worker the import of scikit-learn.
    path = cached.directory / f"split-{validation}-{limit}-{seed}.npz"
    if not path.exists():
        train, held_out = _stratify(whole.labels, cached.shape, validation, limit, seed)
        partial = path.with_suffix(f".{os.getpid()}.npz")
        np.savez(partial, train=train, validation=held_out)
        partial.replace(path)
    with np.load(path) as rows:
        return SearchData(
            Split(whole, rows["train"]), Split(whole, rows["validation"]), cached.shape
        )


def _stratify(
    labels: Integers, shape: DataShape, validation: float, limit: int | None, seed: int
) -> tuple[Integers, Integers]:
    present, counts = np.unique(labels, return_counts=True)
    if len(present) < 2:
        raise InputError("the training images are all of one class; a classifier needs two")
    if counts.min() < 2:
        name = shape.class_names[present[counts.argmin()]]
        raise InputError(f"class {name} has one training image; a stratified split needs two")
    used = min(limit or len(labels), len(labels))
    held_out = round(used * validation)
    if min(held_out, used - held_out) < len(present):
        raise InputError(
            f"{used} images split into {used - held_out} for training and {held_out} for "
            f"validation, but each needs {len(present)}, one for each class; "
            "change data.limit or data.validation"
        )
    from sklearn.model_selection import train_test_split

    train, rest = train_test_split(
        np.arange(len(labels)),
        train_size=used - held_out,
        test_size=held_out,
        stratify=labels,
        random_state=seed,
    )
    return np.sort(train), np.sort(rest)
