"""Joins a reader's parts into one data set, in which all is known but the pixels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from trainables.data.images import TEST, TRAINING, VALIDATION, Integers, Sides, ranks_in_class
from trainables.data.parts import Part
from trainables.errors import InputError

_SIDES = {"train": TRAINING, "": TRAINING, "validation": VALIDATION, "test": TEST}
_FEWEST_OF_A_CLASS = 2  # that `limit` keeps: one to train on and one to validate on


@dataclass(frozen=True)
class Catalog:
    parts: list[Part]  # their images, in turn, are the rows of the arrays below
    class_names: tuple[str, ...]
    labels: Integers
    given: Sides  # the split that the files put each image in
    groups: Integers  # -1 for an image that has none

    @classmethod
    def of(cls, parts: Sequence[Part]) -> Self:
        ordered = sorted(parts, key=lambda part: list(_SIDES).index(part.split))
        names, index = _classes(ordered)
        labels = np.array([n for part in ordered for n in _indices(part, index)], np.int64)
        sides = np.array([_SIDES[part.split] for part in ordered], np.int8)
        given = sides.repeat([len(part.labels) for part in ordered])
        return cls(ordered, names, labels, given, _group_numbers(ordered))

    def limited(self, limit: int, seed: int) -> Self:
        """This many of the images outside the test split, each class and split in proportion."""
        pool = np.random.default_rng(seed).permutation(np.flatnonzero(self.given != TEST))
        strata = 2 * self.labels[pool] + (self.given[pool] == TRAINING)  # a class in a split
        order, sizes = np.argsort(strata, kind="stable"), np.bincount(strata)
        pool, strata = pool[order], strata[order]
        rank = ranks_in_class(strata)
        # Images are taken in this turn: the first few of each stratum, and then all strata at the
        # same pace, so that each is as far through as the others when the limit is reached.
        turn = np.where(
            rank < _FEWEST_OF_A_CLASS, rank - _FEWEST_OF_A_CLASS, (rank + 0.5) / sizes[strata]
        )
        if limit < (least := int(np.sum(turn < 0))):
            raise InputError(f"two images of each class are {least}; raise data.limit from {limit}")
        kept = self.given == TEST
        kept[pool[np.argsort(turn, kind="stable")[:limit]]] = True
        masks = np.split(kept, np.cumsum([len(part.labels) for part in self.parts])[:-1])
        return replace(
            self,
            parts=[p.only(mask) for p, mask in zip(self.parts, masks, strict=True) if mask.any()],
            labels=self.labels[kept],
            given=self.given[kept],
            groups=self.groups[kept],
        )


def usable(parts: Sequence[Part]) -> tuple[list[Part], list[str]]:
    """The labelled images of the three splits, and a note on all that is passed over."""
    notes = [note for part in parts for note in part.notes]
    has_train = any(part.split == "train" and part.labels for part in parts)
    kept = []
    for part in (part for part in parts if part.labels):
        labelled = np.array([not _is_missing(label) for label in part.labels])
        # Some published sets withhold their labels, and mark that with -1.
        is_withheld = part.split != "train" and all(label == -1 for label in part.labels)
        count = len(labelled)
        if is_withheld or not labelled.any():
            notes.append(f"passed over {part.origin}: its {_images(count)} no labels")
        elif has_train and not part.split:
            notes.append(f"passed over {part.origin}: its name is not train, val or test")
        else:
            if missing := count - int(labelled.sum()):
                notes.append(f"passed over some of {part.origin}: {_images(missing)} no label")
            kept.append(part.only(labelled))
    if not any(_SIDES[part.split] == TRAINING for part in kept):
        why = f"; {notes[-1]}" if notes and not kept else f", only {(kept or parts)[0].origin}"
        raise InputError(f"it holds no training data{why}")
    if grouped := {part.split for part in kept if part.groups}:
        notes += [
            f"the {part.split or 'train'} split names no groups, so shared ones are not counted"
            for part in kept
            if part.split not in grouped
        ]
    return kept, list(dict.fromkeys(notes))


def _images(count: int) -> str:
    return "one image has" if count == 1 else f"{count:,} images have"


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def _classes(parts: list[Part]) -> tuple[tuple[str, ...], dict[Any, int]]:
    """The class names, and the class of each value that a label may have."""
    names = parts[0].class_names
    for part in parts:
        if part.class_names is not None and part.class_names != names:
            raise InputError(f"{part.origin} names other classes than {parts[0].origin}")
    if names:
        return tuple(names), {key: n for n, name in enumerate(names) for key in (n, name)}
    train = (part for part in parts if _SIDES[part.split] == TRAINING)
    seen = {label for part in train for label in part.labels if _is_class(label)}
    values = sorted(seen, key=lambda value: (isinstance(value, str), value))
    shown = (int(value) if isinstance(value, float) else value for value in values)
    return tuple(map(str, shown)), {value: n for n, value in enumerate(values)}


def _is_class(label: Any) -> bool:
    """Whether the label is text, or a whole number that is not negative."""
    if isinstance(label, str):
        return True
    return isinstance(label, int | float) and label >= 0 and label % 1 == 0


def _indices(part: Part, index: dict[Any, int]) -> list[int]:
    for label in part.labels:
        if isinstance(label, list | dict) or label not in index:
            raise InputError(f"{part.origin}: label {label!r} is not a training class")
    return [index[label] for label in part.labels]


def _group_numbers(parts: list[Part]) -> Integers:
    """In the order in which they appear, so that their spelling changes no split."""
    numbers: dict[str, int] = {}
    found = []
    for part in parts:
        for group in part.groups or [None] * len(part.labels):
            # One file may hold patient 7 as a number, and another as 7.0 or as 007.
            name = "" if _is_missing(group) else str(group).strip().casefold().removesuffix(".0")
            name = str(int(name)) if name.isdecimal() else name
            found.append(numbers.setdefault(name, len(numbers)) if name else -1)
    return np.array(found, np.int64)
