"""A plain CNN: blocks of convolutions and pooling, then dense layers."""

import keras
from keras import layers

from trainables.data.images import DataShape
from trainables.errors import InfeasibleError
from trainables.models import dense
from trainables.models.parameters import Values

_POOLS = {"max": layers.MaxPooling2D, "average": layers.AveragePooling2D}
_NOT_MONOTONE = ("gelu", "silu")


def build(values: Values, shape: DataShape) -> keras.Model:
    inputs = keras.Input(shape.image)
    x = dense.normalised(inputs, values, "input")
    per_block = values["convs_per_block"]
    # A maximum commutes with a rising function, which then has a quarter of the values to do.
    pools_first = values["pooling"] == "max" and values["activation"] not in _NOT_MONOTONE
    pools_first &= not (values["batch_norm"] and values["batch_norm_position"] == "after")
    for number in range(1, values["blocks"] * per_block + 1):
        x = dense.normalised(_convolved(x, values, number), values, "before")
        ends_block = number % per_block == 0
        if ends_block and pools_first:
            x = _pooled(x, values, number // per_block)
        if ends_block or values["inner_activation"]:
            x = layers.Activation(values["activation"])(x)
        x = dense.normalised(x, values, "after")
        if ends_block and not pools_first:
            x = _pooled(x, values, number // per_block)
    logits = dense.head(layers.Flatten()(x), values, len(shape.class_names))
    return keras.Model(inputs, logits, name="cnn")


def _convolved(x: keras.KerasTensor, values: Values, number: int) -> keras.KerasTensor:
    block = (number - 1) // values["convs_per_block"]
    kernel = dense.size_of(values, "kernel_size", number, 1)
    if values["padding"] == "valid":
        _require_side(x, kernel, f"convolution {number}")
    return layers.Conv2D(
        dense.size_of(values, "width", number, values["growth"] ** block),
        kernel,
        strides=dense.size_of(values, "stride", number, 1),
        padding=values["padding"],
        use_bias=dense.needs_bias(values),
        **dense.kernel_options(values),
    )(x)


def _pooled(x: keras.KerasTensor, values: Values, block: int) -> keras.KerasTensor:
    if values["pooling"] == "none":
        return x
    _require_side(x, 2, f"pooling {block}")
    return _POOLS[values["pooling"]](2)(x)


def _require_side(x: keras.KerasTensor, side: int, layer: str) -> None:
    if min(x.shape[1:3]) < side:
        raise InfeasibleError(
            f"the image shrinks to nothing: it is {x.shape[1]}x{x.shape[2]} before {layer}, which "
            f"needs {side}x{side}; use fewer blocks, a smaller stride, or padding: same"
        )
