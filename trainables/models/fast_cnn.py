"""A CNN that learns in few epochs, after Keller Jordan's airbench (arXiv 2404.00498)."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from trainables.data.images import DataShape
from trainables.models.dense import dropped, penalty, size_of
from trainables.models.model import BuiltInModel
from trainables.models.parameters import (
    Parameter,
    Parameters,
    Values,
    per_layer,
    tapers,
)
from trainables.models.shared_parameters import LAYERS, LOOP, OPTIMIZATION

if TYPE_CHECKING:
    import keras

_ABOUT = """\
A frozen whitening layer; blocks of convolution, batch norm and activation, with
a pooling after each block's first convolution; global max pooling; and a linear head. It
follows Keller Jordan's airbench (arXiv 2404.00498). Pooling is skipped below 6x6. `width_N`
and `convs_per_block_N` set the Nth block alone. The whitening layer is fitted after
`normalization`, so `unit`, `symmetric` and `none` give the same model, but for rounding.

Muon resets the norm of each convolution's kernel at every step. `weight_decay` lowers that
norm, by `rate * weight_decay` of itself a step, until the steps make up for it. As in any
layer that feeds batch norm, a smaller kernel is then turned further by each step. `l1` and
`l2` change the direction of those kernels' steps, but cannot lower their norm."""

# fmt: off
_PARAMETERS = (
    Parameter("blocks", int, 3, "Blocks of convolutions", least=1, capacity=1),
    per_layer(Parameter("convs_per_block", int, 2, "Convolutions in each block", least=1,
                         layers=("blocks",), capacity=1)),
    per_layer(Parameter("width", int, 32, "Filters in the first block", least=1,
                         layers=("blocks",), capacity=1)),
    Parameter("growth", float, 2.0, "Filters in the later blocks, as a multiple of width",
              above=0, read_when=tapers("width", "blocks"), capacity=1),
    Parameter("stem_stride", int, 1, "The whitening layer's stride; 2 quarters the arithmetic",
              least=1, capacity=-1),
)
# fmt: on

_LOGIT_SCALE = 0.2  # pooled maxima are large; unscaled, the first steps overshoot


def build(values: Values, shape: DataShape) -> keras.Model:
    import keras
    from keras import layers

    height, width, channels = shape.image
    patch = min(2, height, width)
    inputs = keras.Input(shape.image)
    x = layers.Conv2D(
        patch * patch * channels,
        patch,
        strides=values["stem_stride"],
        trainable=False,
        name="whitening",
    )(inputs)
    for block in range(1, values["blocks"] + 1):
        filters = size_of(values, "width", block, values["growth"] if block > 1 else 1)
        x = _convolution(filters, values)(x)
        # Pooling first leaves batch norm a quarter of the values. Small images keep 3x3.
        if min(x.shape[1:3]) >= 6:
            x = layers.MaxPooling2D(2)(x)
        x = _activated(x, values)
        for _ in range(size_of(values, "convs_per_block", block, 1) - 1):
            x = _activated(_convolution(filters, values)(x), values)
    x = dropped(layers.GlobalMaxPooling2D()(x), values)
    x = layers.Dense(
        len(shape.class_names), use_bias=False, kernel_regularizer=penalty(values), dtype="float32"
    )(x)
    return keras.Model(inputs, layers.Rescaling(_LOGIT_SCALE, dtype="float32")(x), name="fast_cnn")


def initialise(model: keras.Model, sample: NDArray[np.float32]) -> None:
    """Whiten the sample's patches, and start the other convolutions by passing their input on."""
    from keras import layers

    whitening, *others = (layer for layer in model.layers if isinstance(layer, layers.Conv2D))
    _whiten(whitening, sample)
    for layer in others:
        (kernel,) = layer.get_weights()
        kept = min(kernel.shape[2:])
        kernel[..., :kept] = 0
        kernel[1, 1, range(kept), range(kept)] = 1
        layer.set_weights([kernel])


def _convolution(filters: int, values: Values) -> keras.Layer:
    import keras
    from keras import layers

    start = keras.initializers.VarianceScaling(1 / 3, distribution="uniform")
    return layers.Conv2D(
        filters,
        3,
        padding="same",
        use_bias=False,
        kernel_initializer=start,
        kernel_regularizer=penalty(values),
    )


def _activated(x: keras.KerasTensor, values: Values) -> keras.KerasTensor:
    from keras import layers

    x = layers.BatchNormalization(momentum=0.8, scale=False)(x)
    return layers.Activation(values["activation"])(x)


def _whiten(layer: keras.Layer, sample: NDArray[np.float32]) -> None:
    window = layer.kernel.shape[:3]
    patches = sliding_window_view(sample, window, axis=(1, 2, 3)).reshape(-1, np.prod(window))
    mean = patches.mean(axis=0)
    variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(patches, rowvar=False)))
    # The floor keeps directions that hold only noise from being blown up.
    filters = directions / np.sqrt(variances + 5e-4 * variances.mean() + 1e-12)
    layer.set_weights([filters.reshape(*window, -1), -mean @ filters])


MODEL = BuiltInModel(
    _ABOUT,
    Parameters(
        *_PARAMETERS,
        *LAYERS,
        *OPTIMIZATION,
        *LOOP,
        plateau_patience=2,
        optimizer="muon",
        learning_rate=1e-2,
        muon_scale=5.0,
        schedule="linear",
        warmup=0.05,
        label_smoothing=0.1,
        batch_size=128,
    ),
    build,
    size_parameter="width",
    initialise=initialise,
    renormalises_kernels=True,
)
