"""Decides each image's side: training, a validation fold, or test. No unit is ever parted."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from trainables.data.cache import Rows
from trainables.data.images import TEST, TRAINING, VALIDATION, Integers, Mask, Sides, ranks_in_class
from trainables.errors import InputError

_MOST_DRAWS, _DRAWN_UNITS = 64, 200_000  # the more units, the less one draw differs from the next
_MOST_UNITS_BALANCED = 20_000  # times the folds: StratifiedGroupKFold tries each unit in each fold


@dataclass(frozen=True)
class Cut:
    """How the training images are divided. Each share is of all of them."""

    validation: float = 0.1
    folds: int | None = None
    test: float | None = None
    seed: int = 0


def sides(rows: Rows, class_names: tuple[str, ...], cut: Cut) -> Sides:
    """The user's own splits are kept, and only the missing ones are cut."""
    found = rows.given.copy()
    total = int(np.sum(found == TRAINING))
    if len(np.unique(rows.labels[found == TRAINING])) < 2:
        raise InputError("the training images are all of one class; a classifier needs two")
    has_validation = bool(np.any(found == VALIDATION))
    if has_validation and cut.folds:
        raise InputError(
            "the data has its own validation split, which is kept, so data.folds cannot be used; "
            "remove that key, or rename the split to test"
        )
    if not has_validation:
        _Pool(rows, found == TRAINING, class_names).require_each_class(cut.folds)
    if cut.test and not np.any(found == TEST):
        # What is tied to the user's validation images must not become a test image.
        is_free = (found == TRAINING) & ~np.isin(rows.units, rows.units[found == VALIDATION])
        if has_validation and is_free.sum() <= total * cut.test:
            raise InputError(
                f"only {is_free.sum()} training images share no group or copy with your validation "
                "split, too few for data.test; keep each group in one split"
            )
        pool = _Pool(rows, is_free, class_names)
        spared = 1 if has_validation else cut.folds or 2
        found[pool.hold_out(round(total * cut.test), cut.seed, "test", spared)] = TEST
    if has_validation:
        return found
    pool = _Pool(rows, found == TRAINING, class_names)
    if cut.folds:
        for fold, held in enumerate(pool.folds(cut.folds, cut.seed)):
            found[held] = fold
    else:
        found[pool.hold_out(round(total * cut.validation), cut.seed, "validation", 1)] = VALIDATION
    return found


class _Pool:
    """The images that a cut divides. Each unit counts as of the rarest class among its images."""

    def __init__(self, rows: Rows, included: Mask, class_names: tuple[str, ...]) -> None:
        self._names, self._rows = class_names, np.flatnonzero(included)
        self._labels = rows.labels[included]
        _, self._units = np.unique(rows.units[included], return_inverse=True)
        self._counts = np.bincount(self._labels, minlength=len(class_names))
        rarest_first = np.lexsort((self._labels, self._counts[self._labels]))
        _, firsts = np.unique(self._units[rarest_first], return_index=True)
        self._unit_classes = self._labels[rarest_first[firsts]]
        self._has_ties = len(firsts) < len(self._rows)
        self._has_groups = bool(np.any(rows.groups[included] >= 0))

    def require_each_class(self, folds: int | None) -> None:
        pairs = np.unique(self._units * len(self._names) + self._labels)
        present, counts = np.unique(pairs % len(self._names), return_counts=True)
        if (fewest := counts.min()) >= (folds or 2):
            return
        # A rare class in one group can still be trained on, if two others can be validated.
        if not folds and np.sum(counts > 1) > 1 and self._counts[present].min() > 1:
            return
        label = present[np.lexsort((self._counts[present], counts))[0]]
        why = f"data.folds needs {folds}" if folds else "a split needs two"
        number, plural = ("one", "") if fewest == 1 else (str(fewest), "s")
        if fewest == self._counts[label]:
            has = f"has {number} training image{plural}"
        elif self._has_groups:
            has = f"is in {number} group{plural}"
            why += ". If that column is no group, set data.columns.group to another, or to false"
        else:
            has = f"has {number} distinct training image{plural}"
        raise InputError(f"class {self._names[label]} {has}; {why}")

    def hold_out(self, wanted: int, seed: int, name: str, spared: int) -> Integers:
        """About this many rows. At least `spared` units of each class stay."""
        classes, size = np.count_nonzero(self._counts), len(self._rows)
        if min(wanted, size - wanted) < classes or not size:
            raise InputError(
                f"{size} images split into {size - wanted} for training and {wanted} for {name}, "
                f"but each needs {classes}, one for each class; change data.limit or data.{name}"
            )
        target = self._counts * wanted / size

        def mismatch(held: Mask) -> float:
            counts = self._class_counts(held)
            if not self._can_hold_out(counts):
                return np.inf
            return float(np.sum((counts - target) ** 2 / np.maximum(target, 1)))

        draws = (units[self._units] for units in self._draws(wanted / size, seed, spared))
        best = min(draws, key=mismatch, default=None)
        if best is None or mismatch(best) == np.inf:
            raise InputError(
                f"the groups are too few to hold some out for {name} and train on every class; "
                "set data.columns.group to a finer column"
            )
        return self._rows[best]

    def _class_counts(self, chosen: Mask | Integers) -> Integers:
        return np.bincount(self._labels[chosen], minlength=len(self._names))

    def _can_hold_out(self, counts: Integers) -> bool:
        """It must take some images, and not all of any class."""
        takes_a_whole_class = np.any((counts == self._counts) & (counts > 0))
        return bool(counts.any() and not takes_a_whole_class)

    def _draws(self, share: float, seed: int, spared: int) -> Iterator[Mask]:
        """Stratified choices of units. Where units differ in size, some fit better than others."""
        from sklearn.model_selection import StratifiedShuffleSplit

        classes = self._unit_classes
        sizes = np.bincount(classes)
        free = np.flatnonzero(sizes[classes] > 1)
        strata = np.count_nonzero(sizes > 1)
        count = min(max(round(share * len(classes)), strata), len(free) - strata)
        draws = max(4, min(_MOST_DRAWS, _DRAWN_UNITS // len(classes))) if self._has_ties else 1
        if strata:
            splitter = StratifiedShuffleSplit(draws, test_size=count, random_state=seed)
            for kept, held in splitter.split(free, classes[free]):
                # The held units of each class, at least one and at most all but those spared.
                quota = np.bincount(classes[free[held]], minlength=len(sizes))
                quota = np.minimum(np.maximum(quota, 1), sizes - spared)
                yield _first_of_each_class(free[np.concatenate([held, kept])], classes, quota)
        if self._has_groups:  # groups that mix classes may fit better unstratified
            from sklearn.model_selection import ShuffleSplit

            count = min(max(round(share * len(classes)), 1), len(classes) - spared)
            if count > 0:
                for _, held in ShuffleSplit(draws, test_size=count, random_state=seed).split(
                    classes
                ):
                    yield np.isin(np.arange(len(classes)), held)

    def folds(self, count: int, seed: int) -> list[Integers]:
        from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

        self.require_each_class(count)
        classes = self._unit_classes
        with warnings.catch_warnings(action="ignore"):  # of small classes, which are checked here
            if self._has_ties and len(classes) * count <= _MOST_UNITS_BALANCED:
                splitter = StratifiedGroupKFold(count, shuffle=True, random_state=seed)
                held = [h for _, h in splitter.split(self._rows, self._labels, self._units)]
            else:
                by_unit = StratifiedKFold(count, shuffle=True, random_state=seed)
                chosen = (h for _, h in by_unit.split(classes, classes))
                held = [np.flatnonzero(np.isin(self._units, units)) for units in chosen]
        for positions in held:
            if not self._can_hold_out(self._class_counts(positions)):
                raise InputError(
                    f"the groups are too few for {count} folds that each train on every class; "
                    "lower data.folds"
                )
        return [self._rows[positions] for positions in held]


def _first_of_each_class(order: Integers, classes: Integers, quota: Integers) -> Mask:
    by_class = order[np.argsort(classes[order], kind="stable")]
    labels = classes[by_class]
    chosen = np.zeros(len(classes), bool)
    chosen[by_class[ranks_in_class(labels) < quota[labels]]] = True
    return chosen
