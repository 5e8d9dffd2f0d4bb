"""The training and validation splits that a search sees. The test split is not among them."""

import os
from dataclasses import astuple, dataclass, replace
from functools import cached_property

import numpy as np

from trainables.data.cache import Cached
from trainables.data.images import DataShape, Integers, Labelled, Pixels
from trainables.errors import InputError

_TRAINING, _UNUSED = -1, -2


class Split:
    """Some rows of the memory-mapped images."""

    def __init__(self, whole: Labelled, rows: Integers) -> None:
        self._whole = whole
        self._pixels = np.asarray(whole.images)  # a plain view: indexing a memmap is slower
        self.rows = rows
        self.labels: Integers = whole.labels[rows]

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, positions: Integers | slice) -> Pixels:
        """A copy of the images at these positions."""
        return self._pixels[self.rows[positions]]

    def stratified_positions(self, count: int) -> Integers:
        """The positions of up to this many images, with the classes in their proportions."""
        places = np.linspace(0, len(self) - 1, min(count, len(self))).astype(int)
        return np.sort(np.argsort(self.labels, kind="stable")[places])

    def sample(self, count: int) -> "Split":
        return Split(self._whole, self.rows[self.stratified_positions(count)])

    def joined(self, other: "Split") -> "Split":
        return Split(self._whole, np.union1d(self.rows, other.rows))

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
    folds: int = 1  # how many folds there are; this object is one of them
    epochs_per_pass: int = 1

    def sample(self, count: int) -> "SearchData":
        """A few images of each split, to try a model on before the search."""
        return SearchData(
            self.train.sample(count), self.validation.sample(count // 2 + 1), self.shape
        )

    def pooled(self) -> "SearchData":
        """With the validation images added to training, as for a refit. They then test nothing."""
        return replace(self, train=self.train.joined(self.validation))


@dataclass(frozen=True)
class Cut:
    """How the training images are divided."""

    validation: float
    folds: int | None
    limit: int | None
    seed: int


def split(cached: Cached, cut: Cut) -> list[SearchData]:
    """The training and validation splits of each fold. Without folds, the list has one item."""
    whole = cached.part("train")
    # Kept beside the images, which spares each worker the import of scikit-learn.
    path = cached.directory / f"split-{'-'.join(map(str, astuple(cut)))}.npy"
    if not path.exists():
        partial = path.with_suffix(f".{os.getpid()}.npy")
        np.save(partial, _assign(whole.labels, cached.shape, cut))
        partial.replace(path)
    fold_of = np.load(path)
    return [
        SearchData(
            Split(whole, np.flatnonzero((fold_of != fold) & (fold_of != _UNUSED))),
            Split(whole, np.flatnonzero(fold_of == fold)),
            cached.shape,
            cut.folds or 1,
        )
        for fold in range(cut.folds or 1)
    ]


def _assign(labels: Integers, shape: DataShape, cut: Cut) -> Integers:
    """For each image, the fold that validates on it, or else _TRAINING or _UNUSED."""
    classes = len(np.unique(labels))
    used = min(cut.limit or len(labels), len(labels))
    if classes < 2:
        raise InputError("the training images are all of one class; a classifier needs two")
    _require_each(labels, shape, 2, "a stratified split needs two")
    held_out = used // cut.folds if cut.folds else round(used * cut.validation)
    if min(held_out, used - held_out) < classes:
        raise InputError(
            f"{used} images split into {used - held_out} for training and {held_out} for "
            f"validation, but each needs {classes}, one for each class; "
            f"change data.limit or data.{'folds' if cut.folds else 'validation'}"
        )
    from sklearn.model_selection import StratifiedKFold, train_test_split

    train, rest = train_test_split(
        np.arange(len(labels)),
        train_size=used - held_out,
        test_size=held_out,
        stratify=labels,
        random_state=cut.seed,
    )
    fold_of = np.full(len(labels), _UNUSED)
    fold_of[train] = _TRAINING
    fold_of[rest] = 0
    if lost := set(np.unique(labels)) - set(np.unique(labels[train])):
        raise InputError(
            f"class {shape.class_names[min(lost)]} is left with no training image; "
            "raise data.limit, or lower data.validation"
        )
    if cut.folds:
        rows = np.flatnonzero(fold_of != _UNUSED)
        _require_each(labels[rows], shape, cut.folds, f"data.folds needs {cut.folds}")
        folds = StratifiedKFold(cut.folds, shuffle=True, random_state=cut.seed)
        for fold, (_, held) in enumerate(folds.split(rows, labels[rows])):
            fold_of[rows[held]] = fold
    return fold_of


def _require_each(labels: Integers, shape: DataShape, least: int, why: str) -> None:
    present, counts = np.unique(labels, return_counts=True)
    if (fewest := counts.min()) < least:
        name = shape.class_names[present[counts.argmin()]]
        has = "one training image" if fewest == 1 else f"{fewest} training images"
        raise InputError(f"class {name} has {has}; {why}")
