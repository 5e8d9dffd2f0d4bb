"""Dense layers on the flattened image."""

import keras
from keras import layers

from trainables.data.images import DataShape
from trainables.models import dense
from trainables.models.parameters import Values


def build(values: Values, shape: DataShape) -> keras.Model:
    inputs = keras.Input(shape.image)
    x = dense.normalised(layers.Flatten()(inputs), values, "input")
    return keras.Model(inputs, dense.head(x, values, len(shape.class_names)), name="mlp")
