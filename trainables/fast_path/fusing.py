"""Swaps in TensorFlow's fused kernels, for a CPU. The weights and the arithmetic stay Keras's.

Keras 3 spells batch norm and Adam as dozens of small operations, and leaves fusing them to XLA.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from trainables.fast_path.optimizer_internals import adam_slots, is_plain_adam, unwrapped
from trainables.fast_path.shortcuts import is_replaced
from trainables.layers import all_layers
from trainables.patching import replaced

_SHORT_ROW = 8
_MAY_HAVE_GELU = (keras.layers.Activation, keras.layers.Dense)


def fuse(model: keras.Model) -> None:
    """It may be called again, to take in a new optimizer or new layers."""
    _fuse_layers(model)
    optimizer = unwrapped(getattr(model, "optimizer", None))
    if is_plain_adam(optimizer) and not optimizer.amsgrad:
        _replace(optimizer, "update_step", _adam)


def _fuse_layers(model: keras.Model) -> None:
    for layer in all_layers(model):
        if type(layer) is keras.layers.BatchNormalization:
            if layer.variable_dtype == "float32" and not (layer.renorm or layer.synchronized):
                _replace(layer, "call", _batch_norm)
        elif type(layer) in _MAY_HAVE_GELU and layer.activation is keras.activations.gelu:
            _replace(layer, "call", _with_gelu)
        elif type(layer) in (keras.layers.DepthwiseConv2D, keras.layers.SeparableConv2D):
            _replace(layer, "call", _depthwise)
        elif type(layer) is keras.layers.Conv2D and layer.compute_dtype == "bfloat16":
            _replace(layer, "convolution_op", _convolve)


def _replace(owner: object, method: str, fused: Callable[..., Any]) -> None:
    """`fused` is given the owner, and Keras's method for the cases that it does not cover."""
    if not is_replaced(owner, method):
        setattr(owner, method, partial(fused, owner, getattr(owner, method)))


def _convolve(layer: keras.layers.Conv2D, plain: Any, inputs: Any, kernel: Any) -> Any:
    """oneDNN works along each row, which short rows waste. The batch can be the row instead."""
    is_usual = layer.strides == layer.dilation_rate == (1, 1) and layer.groups == 1
    is_usual = is_usual and inputs.shape.rank == 4 and inputs.dtype == tf.bfloat16
    width = inputs.shape[2] if is_usual and layer.data_format == "channels_last" else None
    if width is None or width >= _SHORT_ROW:
        return plain(inputs, kernel)
    volume = tf.expand_dims(tf.transpose(inputs, (1, 2, 0, 3)), 0)
    outputs = tf.nn.conv3d(volume, tf.expand_dims(kernel, 2), (1,) * 5, layer.padding.upper())
    return tf.transpose(tf.squeeze(outputs, 0), (2, 0, 1, 3))


def _depthwise(layer: keras.Layer, plain: Any, inputs: Any) -> Any:
    """oneDNN's gradient is many times slower for an image that is smaller than the kernel."""
    is_usual = layer.strides == layer.dilation_rate == (1, 1) and layer.padding == "same"
    sides = inputs.shape[1:3] if is_usual and layer.data_format == "channels_last" else ()
    if not any(side and side < size for side, size in zip(sides, layer.kernel_size, strict=False)):
        return plain(inputs)
    margins = [((size - 1) // 2, size // 2) for size in layer.kernel_size]
    with replaced(layer, "padding", "valid"):
        return plain(tf.pad(inputs, [(0, 0), *margins, (0, 0)]))


def _with_gelu(layer: keras.Layer, plain: Any, *args: Any, **options: Any) -> Any:
    def activate(x: Any) -> Any:
        fits = isinstance(x, tf.Tensor) and x.dtype in (tf.float32, tf.bfloat16, tf.float16)
        return _gelu(x) if fits else keras.activations.gelu(x)

    if layer.activation is not keras.activations.gelu:
        return plain(*args, **options)
    with replaced(layer, "activation", activate):
        return plain(*args, **options)


@tf.custom_gradient  # type: ignore[untyped-decorator]
def _gelu(inputs: Any) -> Any:
    """In 16 bits, each of its operations would convert every value there and back."""
    x = tf.cast(inputs, tf.float32)
    below = 0.5 + 0.5 * tf.math.erf(x * 0.5**0.5)

    def gradient(upstream: Any) -> Any:
        slope = below + x * tf.exp(-0.5 * tf.square(x)) * (2 * math.pi) ** -0.5
        return upstream * tf.cast(slope, upstream.dtype)

    return tf.cast(x * below, inputs.dtype), gradient


def _batch_norm(
    layer: keras.layers.BatchNormalization,
    plain: Any,
    inputs: Any,
    training: bool | None = None,
    mask: Any = None,
) -> Any:
    fits = inputs.shape.rank == 4 and layer.axis in (-1, 3) and layer.epsilon >= 1e-4
    # At inference TensorFlow would fuse the activation in too, and it has no kernel for some.
    learns = training and layer.trainable
    if not (fits and learns and mask is None and inputs.dtype in (tf.float32, tf.bfloat16)):
        return plain(inputs, training=training, mask=mask)
    if inputs.shape[3] < 8 and inputs.shape[2] and not (layer.scale or layer.center):
        return _few_channels(layer, inputs)
    outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(
        inputs,
        layer.gamma.value if layer.scale else tf.ones_like(layer.moving_mean.value),
        layer.beta.value if layer.center else tf.zeros_like(layer.moving_mean.value),
        epsilon=layer.epsilon,
    )
    count = tf.cast(tf.size(inputs) // inputs.shape[3], tf.float32)
    _track(layer, mean, variance * (count - 1) / count)  # Keras keeps the biased estimate
    return tf.cast(outputs, layer.compute_dtype)


def _few_channels(layer: keras.layers.BatchNormalization, inputs: Any) -> Any:
    """With columns and channels merged, since vector instructions need a long last axis."""
    _, _, width, channels = inputs.shape
    rows = tf.reshape(tf.cast(inputs, tf.float32), (-1, width * channels))

    def by_channel(values: Any) -> Any:
        return tf.reduce_mean(tf.reshape(tf.reduce_mean(values, 0), (width, channels)), 0)

    centred = rows - tf.tile(mean := by_channel(rows), [width])
    variance = by_channel(tf.square(centred))
    _track(layer, mean, variance)
    outputs = centred * tf.tile(tf.math.rsqrt(variance + layer.epsilon), [width])
    return tf.cast(tf.reshape(outputs, tf.shape(inputs)), layer.compute_dtype)


def _track(layer: keras.layers.BatchNormalization, mean: Any, variance: Any) -> None:
    for average, latest in ((layer.moving_mean, mean), (layer.moving_variance, variance)):
        # Through Keras's variable, which a stateless call must leave as it is.
        average.assign(average.value + (latest - average.value) * (1 - layer.momentum))


def _adam(optimizer: Any, plain: Any, gradient: Any, variable: Any, learning_rate: Any) -> None:
    settings = (optimizer.beta_1, optimizer.beta_2, optimizer.epsilon)
    rate = keras.ops.cast(learning_rate, "float32")
    is_dense = isinstance(gradient, tf.Tensor) and gradient.dtype == variable.dtype == tf.float32
    is_scalar = rate.shape.rank == 0 and all(isinstance(value, int | float) for value in settings)
    if not (is_dense and is_scalar):
        plain(gradient, variable, learning_rate)
        return
    beta_1, beta_2, epsilon = map(float, settings)
    step = tf.cast(optimizer.iterations + 1, tf.float32)
    momentum, velocity = adam_slots(optimizer, variable)
    tf.raw_ops.ResourceApplyAdam(
        var=variable.handle,
        m=momentum.value.handle,
        v=velocity.value.handle,
        beta1_power=beta_1**step,
        beta2_power=beta_2**step,
        lr=rate,
        beta1=beta_1,
        beta2=beta_2,
        epsilon=epsilon,
        grad=gradient,
    )
