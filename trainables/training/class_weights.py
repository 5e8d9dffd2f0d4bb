"""Each class's weight in the training loss."""

import numpy as np
from numpy.typing import NDArray

from trainables.data.splits import SearchData
from trainables.models.class_weight import by_index, is_weighted
from trainables.models.parameters import Values


def class_weights(values: Values, data: SearchData) -> NDArray[np.float32] | None:
    """By class index, or None without `class_weight`. As in Keras, a class left out weighs 1."""
    if not is_weighted(values):
        return None
    names = data.shape.class_names
    weights = np.ones(len(names), np.float32)
    if values["class_weight"] == "balanced":
        present, counts = np.unique(data.train.labels, return_counts=True)
        weights[present] = len(data.train) / (len(present) * counts)
    else:
        given = by_index(values["class_weight"], names)
        weights[list(given)] = list(given.values())
    return weights
