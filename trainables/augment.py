"""Augmentation of whole batches of uint8 images."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from trainables.data.images import Integers, Pixels


def flipped(images: Pixels, chosen: NDArray[np.bool_]) -> Pixels:
    images = images.copy()
    for channel in range(images.shape[3]):  # over twice as fast as copying pixel by pixel
        images[chosen, :, :, channel] = images[chosen, :, ::-1, channel]
    return images


def shifted(images: Pixels, offsets: Integers) -> Pixels:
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
