"""Augmentation: a plan for each image, and its application to whole batches of uint8 images."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from trainables.data.images import Integers, Pixels
from trainables.data.splits import Split
from trainables.models.parameters import Values
from trainables.training import mixing, photos

Plans = NDArray[np.int32]  # a row for each image, with these columns
POSITION, FLIP, DOWN, RIGHT, CUT_TOP, CUT_LEFT, CUT_SIDE = range(7)
GREY = 128
OFF = {"flip": False, "shift": 0, "cutout": 0}


@dataclass(frozen=True)
class View:
    """One way to show each image of a split."""

    plans: Plans
    photo: Mapping[str, float] = field(default_factory=dict)  # the settings that are on
    seed: tuple[int, ...] = ()  # for those

    @property
    def moves_pixels(self) -> bool:
        """Whether it does more than mirror some images."""
        return bool(self.photo or self.plans[:, DOWN:].any())

    def images(self, split: Split, positions: Integers) -> Pixels:
        images = split.take(positions)
        for row, position in enumerate(positions.tolist() if self.photo else ()):
            random = np.random.default_rng([*self.seed, position])
            images[row] = photos.augmented(images[row], self.photo, random)
        return applied(images, self.plans[positions])


def is_on(values: Values) -> bool:
    return any(values[name] for name in OFF)


def needs_the_cpu(values: Values) -> bool:
    return any(values[name] for name in (*photos.NAMES, *mixing.NAMES))


def endless(values: Values) -> str | None:
    """A parameter that gives an image a new look in every epoch, if one does."""
    names = () if values["views"] else ("shift", "cutout", *photos.NAMES)
    return next((name for name in (*mixing.NAMES, *names) if values[name]), None)


def training_view(
    values: Values,
    image: tuple[int, ...],
    count: int,
    random: np.random.Generator,
    seed: int,
    turn: int,
) -> View:
    """For pass number `turn`. With `views`, the passes go round that many."""
    if values["views"]:
        turn = (turn - 1) % values["views"] + 1
        random = np.random.default_rng([seed, turn, 1])
    photo = {name: values[name] for name in photos.NAMES if values[name]}
    plans = plan(values, image, count, random, seed, turn)
    return View(plans, photo, (seed, turn, 2) if photo else ())


def fixed_view(count: int, flip: int = 0, down: int = 0, right: int = 0) -> View:
    plans = unchanged(count)
    plans[:, [FLIP, DOWN, RIGHT]] = flip, down, right
    return View(plans)


def validation_views(values: Values, image: tuple[int, ...], count: int) -> list[View]:
    """Those that `views.averaged` makes with layers."""
    reach = min(values["test_shift"], image[0] - 1, image[1] - 1)
    return [
        fixed_view(count, flip, move, -move if flip else move)
        for flip in ((0, 1) if values["test_flip"] else (0,))
        for move in ((0, reach, -reach) if reach else (0,))
    ]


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
