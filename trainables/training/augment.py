"""Augmentation: a plan for each image, and its application to whole batches of uint8 images."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from trainables.data.images import Pixels
from trainables.models.parameters import Values

Plans = NDArray[np.int32]  # a row for each image, with these columns
POSITION, FLIP, DOWN, RIGHT, CUT_TOP, CUT_LEFT, CUT_SIDE = range(7)
GREY = 128
OFF = {"flip": False, "shift": 0, "cutout": 0}


def is_on(values: Values) -> bool:
    return any(values[name] for name in OFF)


def unchanged(count: int) -> Plans:
    plans = np.zeros((count, CUT_SIDE + 1), np.int32)
    plans[:, POSITION] = np.arange(count)
    return plans


def plan(
    values: Values,
    image: tuple[int, ...],
    count: int,
    random: np.random.Generator,
    seed: int,
    turn: int,
) -> Plans:
    plans = unchanged(count)
    if values["shift"]:
        reach = np.minimum(values["shift"], np.array(image[:2]) - 1)
        plans[:, [DOWN, RIGHT]] = random.integers(-reach, reach + 1, (count, 2))
    if side := values["cutout"]:  # its centre is anywhere, so it may hang over an edge
        plans[:, [CUT_TOP, CUT_LEFT]] = random.integers(0, image[:2], (count, 2)) - side // 2
        plans[:, CUT_SIDE] = side
    if values["flip"]:
        # Alternating shows both sides of every image in any two passes; a coin toss does not.
        plans[:, FLIP] = (np.random.default_rng([seed, 0]).integers(0, 2, count) + turn) % 2
    return plans


def applied(images: NDArray[Any], plans: Plans, grey: Any = GREY) -> NDArray[Any]:
    """The images may be changed in place. If they have been scaled, `grey` must be too."""
    if (chosen := plans[:, FLIP] == 1).any():
        for channel in range(images.shape[3]):  # over twice as fast as copying pixel by pixel
            images[chosen, :, :, channel] = images[chosen, :, ::-1, channel]
    if (offsets := plans[:, [DOWN, RIGHT]]).any():
        images = shifted(images, offsets)
    if plans[:, CUT_SIDE].any():
        for image, (top, left, side) in zip(images, plans[:, CUT_TOP:].tolist(), strict=True):
            image[max(0, top) : top + side, max(0, left) : left + side] = grey
    return images


def shifted(images: Pixels, offsets: Plans) -> Pixels:
    """Move each image by its (down, right) offset, filling the edge by reflection."""
    count, height, width, channels = images.shape
    reach = int(np.abs(offsets).max())
    padded = np.pad(images, ((0, 0), (reach, reach), (reach, reach), (0, 0)), mode="reflect")
    # With columns and channels merged, each row of a crop is one contiguous copy.
    rows = padded.reshape(count, height + 2 * reach, -1)
    crops = sliding_window_view(rows, (height, width * channels), axis=(1, 2))
    top, left = (reach - offsets).T
    moved: Pixels = crops[np.arange(count), top, left * channels]
    return moved.reshape(images.shape)
