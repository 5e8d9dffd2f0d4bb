"""How the first release read and split data. A study that it began goes on by these rules.

It knew no groups, copies or tables, kept the top 8 bits of 16, and applied `limit` after decoding.
"""

import hashlib
import json
import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from trainables.data.cache import Cached
from trainables.data.columns import Columns
from trainables.data.images import TEST, TRAINING, UNUSED, Sides, Size
from trainables.data.reading import Reading
from trainables.errors import InputError

if TYPE_CHECKING:
    from trainables.data.cutting import Cut
    from trainables.data.parts import Part

_HASHED_AT_ONCE = 16_000_000  # bytes


def reading(size: Size | None) -> Reading:
    return Reading(size, columns=Columns(group=False, split=False), format_1=True)


def with_no_validation_split(parts: list[Part]) -> list[Part]:
    """A given one served as the test split, or else joined the end of the training images."""
    is_tested = any(part.split == "test" for part in parts)
    renamed = {"": "train", "validation": "" if is_tested else "test"}
    return [replace(part, split=renamed.get(part.split, part.split)) for part in parts]


def fingerprint(cached: Cached) -> str:
    digest = hashlib.sha256(json.dumps([cached.shape.image, cached.shape.class_names]).encode())
    length = max(1, _HASHED_AT_ONCE // math.prod(cached.shape.image))
    for side in (TRAINING, TEST):
        rows = np.flatnonzero(cached.rows.given == side)
        for start in range(0, len(rows), length):
            digest.update(cached.whole.images[rows[start : start + length]].data)
        digest.update(cached.rows.labels[rows].data)
    return digest.hexdigest()


def sides(cached: Cached, cut: Cut, limit: int | None) -> Sides:
    from sklearn.model_selection import StratifiedKFold, train_test_split

    labels = cached.rows.labels[cached.rows.given == TRAINING]  # they are the first rows
    used = min(limit or len(labels), len(labels))
    held_out = used // cut.folds if cut.folds else round(used * cut.validation)
    found = np.where(cached.rows.given == TEST, TEST, UNUSED).astype(np.int8)
    try:
        train, rest = train_test_split(
            np.arange(len(labels)),
            train_size=used - held_out,
            test_size=held_out,
            stratify=labels,
            random_state=cut.seed,
        )
        found[train], found[rest] = TRAINING, 0
        if cut.folds:
            rows = np.union1d(train, rest)
            folds = StratifiedKFold(cut.folds, shuffle=True, random_state=cut.seed)
            for fold, (_, held) in enumerate(folds.split(rows, labels[rows])):
                found[rows[held]] = fold
    except ValueError as error:  # the data or the config is not the study's
        raise InputError(f"these images cannot be split as the study's were: {error}") from error
    return found
