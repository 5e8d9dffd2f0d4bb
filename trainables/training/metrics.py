"""Turns what a trainable reports into plain numbers."""

import math
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from trainables.errors import InputError

_ACCURACY = "(acc|accuracy|binary_accuracy|categorical_accuracy|sparse_categorical_accuracy)"


class FinalMetrics(dict[str, float]):
    """Its objective is the trial's score, whatever the earlier epochs have reported."""


def is_same(one: float, other: float) -> bool:
    """Whether two values of a metric differ by rounding at most."""
    return math.isclose(one, other, rel_tol=1e-5)


def as_number(value: Any) -> float | None:
    """An array counts as its mean, as in keras-tuner. Anything else that is no number is None."""
    if isinstance(value, str | bytes):
        return None
    try:
        return float(value)
    except TypeError, ValueError, RuntimeError:
        pass
    try:
        array = np.asarray(value.tolist() if hasattr(value, "tolist") else value)
    except TypeError, ValueError, RuntimeError:  # ragged, or on a device
        return None
    return float(array.mean()) if array.size and array.dtype.kind in "biuf" else None


def find(wanted: str, names: Collection[str]) -> str | None:
    """The name under which Keras reports a metric, which is not always the one asked for.

    `acc` is `accuracy`, and after a second `compile`, `auc` becomes `auc_1`.
    """
    if wanted in names:
        return wanted
    accuracy = re.fullmatch("(.*_)?acc(uracy)?", wanted)
    pattern = re.escape(accuracy[1] or "") + _ACCURACY if accuracy else re.escape(wanted) + r"_\d+"
    matches = [name for name in names if re.fullmatch(pattern, name)]
    return matches[0] if len(matches) == 1 else None


def numbers(reported: Mapping[Any, Any]) -> dict[str, float]:
    found = {str(name): as_number(value) for name, value in reported.items()}
    return {name: number for name, number in found.items() if number is not None}


def for_the_record(reported: Any, objective: str, required: bool = True) -> dict[str, float | None]:
    """Each metric that is a number, with None for one that is not finite."""
    if not isinstance(reported, Mapping):
        raise InputError(
            f"train_epoch returned {type(reported).__name__}, not a mapping of metrics"
        )
    found = numbers(reported)
    if name := find(objective, found if required else found.keys() & {objective}):
        found[objective] = found[name]
    elif objective in reported:
        raise InputError(f"the metric {objective} is {reported[objective]!r:.100}, not a number")
    elif required:
        raise InputError(
            f"objective.metric: {objective} is not reported; choose from {', '.join(found)}"
        )
    return {name: value if math.isfinite(value) else None for name, value in found.items()}
