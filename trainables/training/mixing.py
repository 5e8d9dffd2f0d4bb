"""mixup and CutMix: each image of a batch is blended with the one before, as is its label."""

import math

import numpy as np
from numpy.typing import NDArray

from trainables.data.images import Pixels
from trainables.models.parameters import Values

NAMES = ("mixup", "cutmix")


def is_on(values: Values) -> bool:
    return any(values[name] for name in NAMES)


def mixed(
    images: Pixels, values: Values, random: np.random.Generator
) -> tuple[Pixels, NDArray[np.float32]]:
    """Also gives the share that each keeps of itself. With both on, a coin chooses for each."""
    names = [name for name in NAMES if values[name]]
    blended, shares = images.copy(), np.empty(len(images), np.float32)
    height, width = images.shape[1:3]
    for row, name in enumerate(random.choice(names, len(images))):
        share, other = random.beta(values[name], values[name]), images[row - 1]
        if name == "mixup":
            blended[row] = np.rint(share * images[row] + (1 - share) * other)
        else:
            rows, columns = (round(side * math.sqrt(1 - share)) for side in (height, width))
            top, left = random.integers(0, (height - rows + 1, width - columns + 1))
            patch = slice(top, top + rows), slice(left, left + columns)
            blended[row][patch], share = other[patch], 1 - rows * columns / (height * width)
        shares[row] = share
    return blended, shares


def likewise(targets: NDArray[np.float32], shares: NDArray[np.float32]) -> NDArray[np.float32]:
    """For the labels, or the weights, of the same batch."""
    shares = shares.reshape(-1, *[1] * (targets.ndim - 1))
    return np.asarray(shares * targets + (1 - shares) * np.roll(targets, 1, axis=0), np.float32)
