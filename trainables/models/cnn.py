"""A plain CNN: blocks of convolutions and pooling, then dense layers."""

import keras
from keras import layers

from trainables.data.images import DataShape
from trainables.parameters import Values


def build(values: Values, shape: DataShape) -> keras.Model:
    inputs = x = keras.Input(shape.image)
    pool = layers.MaxPooling2D if values["pooling"] == "max" else layers.AveragePooling2D
    kernel, per_block = values["kernel_size"], values["convs_per_block"]
    for number in range(1, values["blocks"] * per_block + 1):
        if values["padding"] == "valid" and min(x.shape[1:3]) < kernel:
            raise ValueError(
                f"the image has shrunk to {x.shape[1]}x{x.shape[2]} before convolution {number}, "
                f"whose kernel is {kernel}x{kernel}; use fewer blocks or padding: same"
            )
        width = values.get(f"width_{number}", values["width"])
        x = layers.Conv2D(
            width, kernel, padding=values["padding"], use_bias=not values["batch_norm"]
        )(x)
        ends_block = number % per_block == 0
        x = _normalised(x, values)
        if ends_block or values["inner_activation"]:
            x = layers.Activation(values["activation"])(x)
        if ends_block and min(x.shape[1:3]) >= 2:
            x = pool(2)(x)
    x = layers.Flatten()(x)
    for number in range(1, values["dense_layers"] + 1):
        units = values.get(f"units_{number}", values["units"])
        x = layers.Dense(units, use_bias=not values["batch_norm"])(dropped(x, values))
        x = layers.Activation(values["activation"])(_normalised(x, values))
    logits = layers.Dense(len(shape.class_names), dtype="float32")(dropped(x, values))
    return keras.Model(inputs, logits, name="cnn")


def dropped(x: keras.KerasTensor, values: Values) -> keras.KerasTensor:
    return layers.Dropout(values["dropout"])(x) if values["dropout"] else x


def _normalised(x: keras.KerasTensor, values: Values) -> keras.KerasTensor:
    # Keras's momentum of 0.99 lags for hundreds of steps, which misleads the first rungs.
    return layers.BatchNormalization(momentum=0.9)(x) if values["batch_norm"] else x
