"""A CNN that learns in few epochs, after Keller Jordan's airbench (arXiv 2404.00498)."""

import keras
import numpy as np
from keras import layers
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from trainables.data.images import DataShape
from trainables.models.dense import dropped, penalty, size_of
from trainables.models.parameters import Values

_LOGIT_SCALE = 0.2  # pooled maxima are large; unscaled, the first steps overshoot


def build(values: Values, shape: DataShape) -> keras.Model:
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
    whitening, *others = (layer for layer in model.layers if isinstance(layer, layers.Conv2D))
    _whiten(whitening, sample)
    for layer in others:
        (kernel,) = layer.get_weights()
        kept = min(kernel.shape[2:])
        kernel[..., :kept] = 0
        kernel[1, 1, range(kept), range(kept)] = 1
        layer.set_weights([kernel])


def _convolution(filters: int, values: Values) -> layers.Layer:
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
    x = layers.BatchNormalization(momentum=0.8, scale=False)(x)
    return layers.Activation(values["activation"])(x)


def _whiten(layer: layers.Conv2D, sample: NDArray[np.float32]) -> None:
    window = layer.kernel.shape[:3]
    patches = sliding_window_view(sample, window, axis=(1, 2, 3)).reshape(-1, np.prod(window))
    mean = patches.mean(axis=0)
    variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(patches, rowvar=False)))
    # The floor keeps directions that hold only noise from being blown up.
    filters = directions / np.sqrt(variances + 5e-4 * variances.mean() + 1e-12)
    layer.set_weights([filters.reshape(*window, -1), -mean @ filters])
