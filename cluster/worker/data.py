"""From a config's `data` to decoded and divided images."""

import base64
import os
import zlib
from dataclasses import astuple

import numpy as np

from cluster.config.schema import Data
from cluster.config.space.builtin import errors_prefixed
from cluster.store.records import DataSummary
from trainables.data import cache, cutting, format_1
from trainables.data.cache import Cached
from trainables.data.columns import Columns
from trainables.data.cutting import Cut
from trainables.data.finding import Remarks, Source
from trainables.data.images import TEST, UNUSED, VALIDATION, Progress, Sides
from trainables.data.overlap import overlaps
from trainables.data.reading import Reading
from trainables.data.splits import Divided
from trainables.errors import InputError


def silent(label: str, done: int, total: int) -> None:
    pass


def find(data: Data, seed: int, as_format_1: bool = False) -> Source:
    reading = Reading(
        data.size,
        data.resize,
        Columns(**data.columns.model_dump()),
        data.images,
        data.limit,
        seed if data.limit else 0,
    )
    with errors_prefixed("data.path"):
        return Source(
            data.dataset, data.path, format_1.reading(data.size) if as_format_1 else reading
        )


def load_data(data: Data, seed: int, progress: Progress = silent) -> Divided:
    """As the files are now."""
    cached, _ = _decoded(data, seed, progress, as_format_1=False)
    return Divided.of(cached, _cut(cached, data, seed, as_format_1=False), data.epochs_per_pass)


def summarise(
    data: Data, seed: int, progress: Progress = silent, as_format_1: bool = False
) -> DataSummary:
    """What a study of the files as they are now would record."""
    cached, remarks = _decoded(data, seed, progress, as_format_1)
    return _summary(Divided.of(cached, _cut(cached, data, seed, as_format_1)), remarks, as_format_1)


def study_data(data: Data, seed: int, summary: DataSummary, progress: Progress = silent) -> Divided:
    """The images that a study began with. The files are read only if the cache lacks them."""
    cached = cache.lookup(summary.fingerprint)
    if cached is None:
        cached, _ = _decoded(data, seed, progress, summary.is_format_1)
    if cached.fingerprint != summary.fingerprint:
        raise InputError(f"{data.path or data.dataset} holds other images than the study's")
    if summary.sides is None:
        sides = _cut(cached, data, seed, as_format_1=True)
    else:
        sides = np.frombuffer(zlib.decompress(base64.b64decode(summary.sides)), np.int8)
    return Divided.of(cached, sides, data.epochs_per_pass)


def _decoded(
    data: Data, seed: int, progress: Progress, as_format_1: bool
) -> tuple[Cached, Remarks]:
    source = find(data, seed, as_format_1)
    with errors_prefixed("data.path" if data.path else "data.dataset"):
        return source.load(progress)


def _cut(cached: Cached, data: Data, seed: int, as_format_1: bool) -> Sides:
    cut = Cut(data.validation, data.folds, data.test, seed)
    key = (*astuple(cut), *([data.limit] if as_format_1 else []))
    # Kept beside the images, which spares the next run the import of scikit-learn.
    path = cached.directory / f"sides-{'-'.join(map(str, key))}.npy"
    if not path.exists():
        with errors_prefixed("data"):
            if as_format_1:
                sides = format_1.sides(cached, cut, data.limit)
            else:
                sides = cutting.sides(cached.rows, cached.shape.class_names, cut)
        with cache.writing(cached.fingerprint):
            np.save(partial := path.with_suffix(f".{os.getpid()}.npy"), sides)
            partial.replace(path)
    found: Sides = np.load(path)
    return found


def _summary(divided: Divided, remarks: Remarks, as_format_1: bool) -> DataSummary:
    cached, folds, test, sides = divided
    rows, classes = cached.rows, len(cached.shape.class_names)
    used = sides != UNUSED
    given = {"validation": VALIDATION, "test": TEST}
    return DataSummary(
        fingerprint=cached.fingerprint,
        shape=cached.shape,
        train=len(folds[0].train),
        validation=len(folds[0].validation),
        test=len(test),
        class_counts=np.bincount(folds[0].train.labels, minlength=classes).tolist(),
        validation_counts=[
            np.bincount(fold.validation.labels, minlength=classes).tolist() for fold in folds
        ],
        independent_validation=len(np.unique(rows.units[sides >= VALIDATION])),
        groups=len(np.unique(rows.groups[rows.groups >= 0])),
        copies=int(used.sum()) - len(np.unique(rows.copies[used])),
        given=[name for name, side in given.items() if np.any(rows.given == side)],
        overlaps=overlaps(rows, sides),
        bit_depth=cached.bit_depth or None,
        mislabelled_copies=int(np.sum(rows.labels[used] != rows.labels[rows.copies[used]])),
        notes=remarks.notes,
        columns=remarks.columns,
        sides=None if as_format_1 else base64.b64encode(zlib.compress(sides.data)).decode(),
    )
