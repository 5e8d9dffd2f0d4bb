"""Runs a plain chain of layers in an order that gives the same function with less arithmetic.

Only the model's call changes. Its layers, its weights and their gradients do not.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import takewhile
from typing import Any

import keras
from keras import layers, ops

from trainables.models.shared_parameters import ACTIVATIONS

_RISING = (keras.activations.linear, keras.activations.relu)
_OF_ONE_VALUE = [keras.activations.get(name) for name in ("linear", *ACTIVATIONS)]
_POOLS = (layers.MaxPooling2D, layers.AveragePooling2D)


def take_shortcuts(model: keras.Model) -> None:
    """The caller knows that each layer's output goes to the next one and nowhere else."""
    if is_replaced(model, "call") or len(model.inputs) != 1:
        return
    chain, declared, plain = _chain(model), model.inputs[0], model.call
    steps = list(_steps(chain, model.compute_dtype))
    rows, columns = (_pixels_read(chain, declared.shape, axis) for axis in (0, 1))
    if rows or columns:
        steps.insert(0, lambda images: images[:, :rows, :columns])

    def call(inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        is_usual = mask is None and len(getattr(inputs, "shape", ())) == len(declared.shape)
        if not is_usual or _chain(model) != chain:  # a Sequential can gain and lose layers
            return plain(inputs, training=training, mask=mask)
        # Keras passes `training` down by itself.
        return reduce(lambda x, step: step(x), steps, ops.cast(inputs, declared.dtype))

    if steps != chain:
        model.call = call


def is_replaced(owner: object, method: str) -> bool:
    """Whether the user, or an earlier call of ours, has put a function in the method's place."""
    return getattr(getattr(owner, method), "__func__", None) is not getattr(type(owner), method)


def _chain(model: keras.Model) -> list[keras.Layer]:
    return [layer for layer in model.layers if not isinstance(layer, layers.InputLayer)]


@dataclass(frozen=True)
class _Convolution:
    layer: layers.Conv2D
    inner: layers.Conv2D | None = None  # the one before it, with no activation between
    pool: layers.MaxPooling2D | None = None  # the one after it

    def __call__(self, inputs: Any) -> Any:
        kernel, bias = _composed(self.inner, self.layer) if self.inner else _weights(self.layer)
        x = self.layer.convolution_op(ops.cast(inputs, self.layer.compute_dtype), kernel)
        # A bias and a rising function commute with a maximum, which leaves them fewer values.
        x = self.pool(x) if self.pool else x
        return self.layer.activation(x if bias is None else x + bias)


def _steps(chain: list[keras.Layer], dtype: str) -> Iterator[Callable[[Any], Any]]:
    def is_plain(layer: keras.Layer, kind: type) -> bool:
        return _is_plain(layer, kind) and layer.compute_dtype == dtype and layer.autocast

    rest = list(chain)
    while rest:
        layer = rest.pop(0)
        if not is_plain(layer, layers.Conv2D):
            yield layer
            continue
        step = plain = _Convolution(layer)
        if rest and is_plain(rest[0], layers.Conv2D) and _compose_cheaply(layer, rest[0]):
            step = _Convolution(rest.pop(0), inner=layer)
        if rest and is_plain(rest[0], layers.MaxPooling2D) and step.layer.activation in _RISING:
            step = replace(step, pool=rest.pop(0))
        yield layer if step is plain else step


def _is_plain(layer: keras.Layer, *kinds: type) -> bool:
    usual = {"groups": 1, "dilation_rate": (1, 1), "data_format": "channels_last"}
    return (
        type(layer) in kinds
        and all(getattr(layer, name, value) == value for name, value in usual.items())
        and layer.activity_regularizer is None
        and layer.quantization_mode is None
        and not is_replaced(layer, "call")
        and not (type(layer) is layers.Conv2D and is_replaced(layer, "convolution_op"))
        # A user's own activation may look at the whole image.
        and getattr(layer, "activation", _RISING[0]) in _OF_ONE_VALUE
    )


def _pixels_read(chain: list[keras.Layer], shape: tuple[int | None, ...], axis: int) -> int | None:
    """None for all. A window that does not fit is dropped, with all that was computed for it."""

    def is_unpadded(layer: keras.Layer) -> bool:
        plain = _is_plain(layer, layers.Conv2D, layers.Activation, *_POOLS)
        return plain and getattr(layer, "padding", "valid") == "valid"

    windows = [
        ((getattr(layer, "pool_size", None) or layer.kernel_size)[axis], layer.strides[axis])
        for layer in takewhile(is_unpadded, chain)
        if type(layer) is not layers.Activation
    ]
    if not windows or (side := shape[1 + axis]) is None:
        return None
    for size, stride in windows:
        side = (side - size) // stride + 1
    for size, stride in reversed(windows):
        side = (side - 1) * stride + size
    return None if side == shape[1 + axis] else side


def _compose_cheaply(first: layers.Conv2D, second: layers.Conv2D) -> bool:
    """With no activation between them, two convolutions are one, whose kernel is larger."""
    is_linear = first.activation is keras.activations.linear and first.strides == (1, 1)
    sides = (a + b - 1 for a, b in zip(first.kernel_size, second.kernel_size, strict=True))
    is_cheaper = math.prod(sides) * first.kernel.shape[2] < math.prod(second.kernel.shape[:3])
    return is_linear and first.padding == second.padding == "valid" and is_cheaper


def _composed(first: layers.Conv2D, second: layers.Conv2D) -> tuple[Any, Any]:
    (inner, offset), (outer, bias) = _weights(first), _weights(second)
    margins = [(0, 0), *((side - 1, side - 1) for side in second.kernel_size), (0, 0)]
    as_images = ops.pad(ops.transpose(inner, (2, 0, 1, 3)), margins)
    kernel = ops.conv(as_images, ops.flip(outer, (0, 1)), data_format="channels_last")
    if offset is not None:
        carried = ops.matmul(offset[None], ops.sum(outer, axis=(0, 1)))[0]
        bias = carried if bias is None else bias + carried
    return ops.transpose(kernel, (1, 2, 0, 3)), bias


def _weights(layer: layers.Conv2D) -> tuple[Any, Any]:
    bias = ops.cast(layer.bias, layer.compute_dtype) if layer.use_bias else None
    return ops.cast(layer.kernel, layer.compute_dtype), bias
