"""Finds out whether a user's model scales its own pixels, from how it behaves.

The model is shown the same images in 0-255 and in 0-1, and what reaches its first kernels is
measured. So it does not matter whether a layer, a nested model or a function does the scaling.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from trainables.builders.watching import calls_watched
from trainables.errors import SettingError
from trainables.layers import all_layers
from trainables.training.weights import is_stock

# The factor by which a model multiplies its pixels. Dividing by the deviation of 0-255 pixels
# gives about 1/60, and 1/30 for dull images.
_SCALED_DOWN, _LEFT_ALONE = 1 / 24, 1 / 3
_SCALED_DOWN_WITH_KERNEL = 1 / 100  # a custom layer's own kernel may shrink them further
_DROWNED = 20  # an offset this many times the images' spread is meant for larger pixels


@dataclass(frozen=True)
class _Signal:
    """What the images are at some layer."""

    spread: float  # the standard deviation from image to image
    size: float  # the root mean square

    @classmethod
    def of(cls, tensor: Any) -> _Signal | None:
        """None if it lies behind another kernel, or does not depend on the images."""
        values = keras.ops.convert_to_numpy(
            keras.ops.cast(keras.tree.flatten(tensor)[0], "float32")
        )
        varying = values.max(axis=0) > values.min(axis=0) if values.ndim > 1 else np.False_
        if not (np.isfinite(values).all() and varying.any()):
            return None
        values = values[:, varying].astype(np.float64)
        return cls(float(np.sqrt(values.var(axis=0).mean())), float(np.sqrt(np.mean(values**2))))


@dataclass(frozen=True)
class _Entry:
    """A layer with a kernel, which the images reach without passing another."""

    before: _Signal
    after: _Signal | None  # for a custom layer, which may scale and apply its kernel in one call


def normalization_for(model: keras.Model, image: tuple[int, ...]) -> str:
    """`none` for a model that expects pixels in 0-255, and otherwise `unit`."""
    if any("int" in str(given.dtype) for given in getattr(model, "inputs", None) or ()):
        return "none"
    pixels = _test_images(image)
    spread = float(np.sqrt(pixels.var(axis=0).mean()))
    raw, unit = _entries(model, pixels), _entries(model, pixels / 255)
    scales = {_scales_itself(raw[layer], unit.get(layer), spread) for layer in raw}
    if len(scales) > 1:
        raise _ambiguous("one of its branches scales them, and another does not")
    if scales == {True}:
        return "none"
    for layer, training in _entries(model, pixels / 255, training=True).items():
        if layer in unit and training.before.size > _DROWNED / 4 * unit[layer].before.size:
            raise _ambiguous("its augmentation suits 0-255 (see value_range), but it never scales")
    return "unit"


def _scales_itself(raw: _Entry, unit: _Entry | None, spread: float) -> bool:
    if unit is None:  # in 16 bits, a large offset rounds pixels in 0-1 away altogether
        return True
    if raw.before.spread < 4 * unit.before.spread:
        return False  # it standardises or clips each image, and so does not mind
    if unit.before.size > _DROWNED * unit.before.spread > 0:
        return raw.before.size < _DROWNED / 4 * raw.before.spread
    factor = raw.before.spread / spread
    if _SCALED_DOWN < factor < _LEFT_ALONE:
        raise _ambiguous(f"it divides them by about {1 / factor:.0f}")
    if factor >= _LEFT_ALONE and raw.after and unit.after:
        is_linear = raw.after.spread > 4 * unit.after.spread
        return is_linear and raw.after.spread / spread < _SCALED_DOWN_WITH_KERNEL
    return factor <= _SCALED_DOWN


def _ambiguous(why: str) -> SettingError:
    return SettingError(
        f"it is not clear which pixels the model expects: {why}. Set space.normalization to none "
        "for 0-255, or to unit for 0-1"
    )


def _test_images(image: tuple[int, ...]) -> NDArray[np.float32]:
    """They differ in brightness and in texture, so that no blur or edge filter hides both."""
    levels = np.linspace(32, 223, 6).reshape(-1, *(1 for _ in image))
    return (levels + np.random.default_rng(0).uniform(-32, 32, (6, *image))).astype(np.float32)


def _entries(model: keras.Model, images: NDArray[Any], training: bool = False) -> dict[int, _Entry]:
    found: dict[int, _Entry] = {}

    def watched(layer: keras.Layer, call: Callable[..., Any], *args: Any, **options: Any) -> Any:
        known = len(found)
        output = call(*args, **options)
        before = _Signal.of(args[0] if args else next(iter(options.values())))
        if before and len(found) == known:  # or else a layer within it came first
            found[id(layer)] = _Entry(before, None if is_stock(layer) else _Signal.of(output))
        # NaN marks all that lies behind a kernel.
        return keras.tree.map_structure(lambda part: part * np.nan, output)

    kernels = filter(_has_kernel, all_layers(model))
    with calls_watched(kernels, watched), keras.StatelessScope():  # no statistics or seeds change
        model(keras.ops.convert_to_tensor(images), training=training)
    return found


def _has_kernel(layer: keras.Layer) -> bool:
    if isinstance(layer, keras.layers.RNN):
        return True
    if hasattr(layer, "state_size"):  # an RNN's cell, which runs within a compiled loop
        return False
    inner = {id(weight) for part in all_layers(layer)[1:] for weight in part.weights}
    own = [weight for weight in layer.weights if id(weight) not in inner and len(weight.shape) > 1]
    return any("kernel" in weight.name for weight in own) if is_stock(layer) else bool(own)
