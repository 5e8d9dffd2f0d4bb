"""Shows that an export gives what its trial gave."""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from trainables.errors import ExportError
from trainables.training.probabilities import OutputKind, probabilities
from trainables.training.validation import Probe

Predict = Callable[[NDArray[np.float32]], Any]

# The share of an image's probability that may move to other classes, on average.
_FLOAT32, _LOWER_PRECISION = 0.001, 0.03


def require_same_outputs(predict: Predict, probe: Probe, kind: OutputKind, exact: bool) -> None:
    """`exact` is for a trial that computed in float32 on a CPU, as the export does."""
    images = probe.images.astype(np.float32)
    expected = _array(probabilities(keras.ops.convert_to_tensor(probe.outputs), kind))
    given = _array(predict(images))
    if given.shape != expected.shape or not np.allclose(given.sum(axis=1), 1, atol=1e-3):
        raise ExportError("the exported model does not give class probabilities that sum to 1")
    allowed = _FLOAT32 if exact else _LOWER_PRECISION
    if (distance := _distance(given, expected)) <= allowed:
        return
    # A model that is random at inference, as with Monte Carlo dropout, differs from itself too.
    again = np.concatenate([_array(predict(half)) for half in np.array_split(images, 2)])
    if distance > allowed + 2 * _distance(given, again):
        disagreements = np.count_nonzero(given.argmax(axis=1) != expected.argmax(axis=1))
        raise ExportError(
            f"the exported model differs from its trial: on {len(images)} validation images, "
            f"{distance:.1%} of the probability moves, and {disagreements} change class. Some of "
            "the model's state is neither a weight nor in its layer's get_config, or fit changes "
            "the model in a way that build does not"
        )


def require_same_accuracy(recorded: float | None, measured: float, images: int) -> None:
    """A custom loop reports its own score, and may feed the model as the export does not."""
    if recorded is None or math.isnan(measured):
        return
    recorded = min(1, recorded / 100) if recorded > 1 else recorded  # a percentage
    # It may also have validated on other images, which gives two samples' noise.
    mean = (recorded + measured) / 2
    if recorded - measured > 0.05 + 3 * math.sqrt(2 * mean * (1 - mean) / images):
        raise ExportError(
            f"its export has val_accuracy {measured:.4f}, against {recorded:.4f} in training; "
            "if fit prepares the images, move that into the model"
        )


def _array(tensor: Any) -> NDArray[np.float32]:
    return np.asarray(tensor, np.float32)


def _distance(one: NDArray[np.float32], other: NDArray[np.float32]) -> float:
    return float(np.abs(one - other).sum(axis=1).mean() / 2)
