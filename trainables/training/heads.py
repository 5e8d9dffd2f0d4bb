"""The name and the loss of each of a model's outputs."""

from typing import Any

import keras


def head_names(model: keras.Model, outputs: Any) -> list[str]:
    """As they appear in the names of metrics."""
    paths = ["_".join(map(str, path)) for path, _ in keras.tree.flatten_with_path(outputs)]
    return paths if isinstance(outputs, dict) else getattr(model, "output_names", None) or paths


def head_losses(model: keras.Model, outputs: Any) -> list[Any]:
    names, given = head_names(model, outputs), model.loss
    if isinstance(given, dict):
        losses = [given.get(name) for name in names]
    elif isinstance(given, list | tuple):
        losses = keras.tree.flatten(given)
    else:
        losses = [given] * len(names)
    return [keras.losses.get(loss) for loss in losses]
