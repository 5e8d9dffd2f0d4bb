"""Finds the layers within a layer."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import keras


def all_layers(model: keras.Layer) -> list[keras.Layer]:
    """The model and all within it. Private to Keras, whose `layers` omits those in custom ones."""
    return list(model._flatten_layers())
