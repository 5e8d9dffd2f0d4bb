"""Scores of a classifier's answers. They equal scikit-learn's, which takes a second to import."""

import math

import numpy as np
from numpy.typing import NDArray

from trainables.data.images import Integers

_COLUMNS_AT_ONCE = 16  # a cache line of float32, so that each is read from memory once


def balanced_accuracy(labels: Integers, predicted: Integers) -> float:
    """The mean recall of the classes that are among the labels."""
    sizes, right = np.bincount(labels), np.bincount(labels, predicted == labels)
    return float(np.mean(right[sizes > 0] / sizes[sizes > 0]))


def macro_f1(labels: Integers, predicted: Integers) -> float:
    """The mean F1 of the classes that are among the labels or the predictions."""
    mentions = np.bincount(np.concatenate([labels, predicted]))
    right = np.bincount(labels, predicted == labels, len(mentions))
    return float(np.mean(2 * right[mentions > 0] / mentions[mentions > 0]))


def auc(labels: Integers, probabilities: NDArray[np.float32]) -> float:
    """The mean area under the ROC curves of the classes that are among the labels.

    Each is scored against the rest; of two classes, only the second is. It is NaN if there is
    one class alone, or a probability is NaN.
    """
    sizes, classes = np.bincount(labels), probabilities.shape[1]
    if np.count_nonzero(sizes) < 2 or np.isnan(probabilities.max()):
        return math.nan
    rows_of_class = np.split(np.argsort(labels), np.cumsum(sizes)[:-1])
    areas = []
    for first in range(1 if classes == 2 else 0, len(sizes), _COLUMNS_AT_ONCE):
        columns = probabilities[:, first : first + _COLUMNS_AT_ONCE].copy().T.copy()
        for column, rows in zip(columns, rows_of_class[first:], strict=False):
            if len(rows):
                areas.append(_area(np.sort(column[rows]), np.sort(column)))
    return float(np.mean(areas))


def _area(positives: NDArray[np.float32], everything: NDArray[np.float32]) -> float:
    """The chance that a positive outscores a negative, with a tie as half. Both are sorted."""
    below, up_to = (np.searchsorted(everything, positives, side) for side in ("left", "right"))
    count = len(positives)
    # The positives' wins over each other, and their ties with themselves, come to count^2 / 2.
    wins = (int(below.sum() + up_to.sum()) - count**2) / 2
    return wins / (count * (len(everything) - count))
