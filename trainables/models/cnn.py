"""A plain CNN: blocks of convolutions and pooling, then dense layers."""

from typing import TYPE_CHECKING

from trainables.data.images import DataShape
from trainables.errors import InfeasibleError
from trainables.models import dense
from trainables.models.model import BuiltInModel
from trainables.models.parameters import (
    Parameter,
    Parameters,
    Values,
    at_least,
    per_layer,
    tapers,
)
from trainables.models.shared_parameters import DENSE, LAYERS, LOOP, OPTIMIZATION

if TYPE_CHECKING:
    import keras

_ABOUT = """\
Blocks of convolutions, each ending in a pooling, and then dense layers. A trial
whose image shrinks to nothing fails, with that reason, and the study goes on."""
_CONVOLUTIONS = ("blocks", "convs_per_block")

# fmt: off
_PARAMETERS = (
    Parameter("blocks", int, 3, "Blocks of convolutions, each with one 2x2 pooling", least=1,
              capacity=1),
    Parameter("convs_per_block", int, 1, "Convolutions in each block", least=1, capacity=1),
    per_layer(Parameter("width", int, 32, "Filters in each convolution", least=1,
                         layers=_CONVOLUTIONS, capacity=1)),
    Parameter("growth", float, 1.0, "Each block's filters, as a multiple of the one before",
              above=0, read_when=tapers("width", *_CONVOLUTIONS), capacity=1),
    per_layer(Parameter("kernel_size", int, 3, "The side of each convolution's kernel", least=1,
                         layers=_CONVOLUTIONS)),
    per_layer(Parameter("stride", int, 1, "Each convolution's stride", least=1,
                         layers=_CONVOLUTIONS)),
    Parameter("padding", str, "same", "valid leaves convolutions unpadded",
              choices=("same", "valid")),
    Parameter("pooling", str, "max", "The kind of pooling", choices=("max", "average", "none")),
    Parameter("inner_activation", bool, True, "Activate between the convolutions of a block",
              read_when=at_least("convs_per_block", 2)),
)
# fmt: on

_NOT_MONOTONE = ("gelu", "silu")


def build(values: Values, shape: DataShape) -> keras.Model:
    import keras
    from keras import layers

    inputs = keras.Input(shape.image)
    x = dense.normalised(inputs, values, "input")
    per_block = values["convs_per_block"]
    # Max pooling commutes with a rising activation, so pooling first gives the same result, and
    # leaves the activation a quarter of the values.
    is_rising = values["activation"] not in _NOT_MONOTONE
    normalises_after = values["batch_norm"] and values["batch_norm_position"] == "after"
    pools_first = values["pooling"] == "max" and is_rising and not normalises_after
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
    from keras import layers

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
    from keras import layers

    if values["pooling"] == "none":
        return x
    _require_side(x, 2, f"pooling {block}")
    kind = layers.MaxPooling2D if values["pooling"] == "max" else layers.AveragePooling2D
    return kind(2)(x)


def _require_side(x: keras.KerasTensor, side: int, layer: str) -> None:
    if min(x.shape[1:3]) < side:
        raise InfeasibleError(
            f"the image shrinks to nothing: it is {x.shape[1]}x{x.shape[2]} before {layer}, which "
            f"needs {side}x{side}; use fewer blocks, a smaller stride, or padding: same"
        )


MODEL = BuiltInModel(
    _ABOUT,
    Parameters(*_PARAMETERS, *LAYERS, *DENSE, *OPTIMIZATION, *LOOP, plateau_patience=2),
    build,
    size_parameter="width",
    is_chain=True,
)
