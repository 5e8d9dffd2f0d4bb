"""The scores of a model that ignores the images."""

import math
import re
import statistics
from collections.abc import Sequence

from cluster.store.records import DataSummary

_ACCURACY = re.compile(r"acc|((sparse_)?categorical_|binary_)?accuracy")


def is_plain_accuracy(metric: str) -> bool:
    """Under any of Keras's names for it, in training or in validation."""
    return _ACCURACY.fullmatch(metric.removeprefix("val_")) is not None


def largest_class(data: DataSummary) -> int:
    return data.class_counts.index(max(data.class_counts))


def guess_score(metric: str, data: DataSummary) -> float | None:
    """The score of always guessing the largest training class, averaged over the folds.

    For a loss, the guess is each class's share of the training images. None if the metric is not
    one that tunefleet knows, or the study has no class counts.
    """
    splits = data.validation_counts if metric.startswith("val_") else [data.class_counts]
    if not (any(data.class_counts) and splits and all(map(any, splits))):
        return None
    scores = [_score(metric.removeprefix("val_"), data, counts) for counts in splits]
    return None if None in scores else statistics.fmean(score or 0 for score in scores)


def _score(metric: str, data: DataSummary, counts: Sequence[int]) -> float | None:
    share = counts[largest_class(data)] / sum(counts)
    classes = sum(count > 0 for count in counts)
    if is_plain_accuracy(metric):
        return share
    if metric == "balanced_accuracy":
        return bool(share) / classes
    if metric == "macro_f1":
        return 2 * share / (1 + share) / classes
    if metric == "auc":
        return 0.5
    if metric == "loss":
        total = sum(data.class_counts)
        losses = (-math.log(max(seen / total, 1e-7)) for seen in data.class_counts)
        return statistics.fmean(losses, counts)
    return None
