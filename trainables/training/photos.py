"""Augmentation for photos, by Pillow. Each image has its own seed, so a pause changes nothing."""

import math
from collections.abc import Callable, Mapping

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from trainables.data.images import Pixels

NAMES = ("random_crop", "rotation", "color_jitter", "rand_augment")
_FILTER, _GREY = Image.Resampling.BILINEAR, "#808080"
_ASPECT = math.log(4 / 3)
_ENHANCERS = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)


def augmented(pixels: Pixels, settings: Mapping[str, float], random: np.random.Generator) -> Pixels:
    """One image."""
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    if share := settings.get("random_crop"):
        image = _cropped(image, random.uniform(1 - share, 1), random)
    if degrees := settings.get("rotation"):
        image = image.rotate(random.uniform(-degrees, degrees), _FILTER, fillcolor=_GREY)
    if strength := settings.get("color_jitter"):
        for enhancer in _ENHANCERS:
            image = enhancer(image).enhance(random.uniform(1 - strength, 1 + strength))
    if magnitude := settings.get("rand_augment"):
        for choice in random.integers(len(_RAND_AUGMENT), size=2):
            image = _RAND_AUGMENT[choice](image, magnitude * random.choice((-1, 1)))
    return np.atleast_3d(np.asarray(image))


def _cropped(image: Image.Image, area: float, random: np.random.Generator) -> Image.Image:
    widest = min(_ASPECT, -math.log(area))  # so that the crop fits
    aspect = math.exp(random.uniform(-widest, widest))
    shares = np.minimum(1, np.sqrt([area * aspect, area / aspect]))
    corner = random.uniform(0, 1 - shares)
    left, top = corner * image.size
    right, bottom = np.minimum(1, corner + shares) * image.size
    return image.resize(image.size, _FILTER, (left, top, right, bottom))


def _affine(image: Image.Image, *matrix: float) -> Image.Image:
    return image.transform(image.size, Image.Transform.AFFINE, matrix, _FILTER, fillcolor=_GREY)


# RandAugment's operations (Cubuk et al., arXiv 1909.13719). Each takes a magnitude from -1 to 1.
_RAND_AUGMENT: tuple[Callable[[Image.Image, float], Image.Image], ...] = (
    lambda image, m: image,
    lambda image, m: ImageOps.autocontrast(image),
    lambda image, m: ImageOps.equalize(image),
    lambda image, m: ImageOps.solarize(image, round(256 * (1 - abs(m)))),
    lambda image, m: ImageOps.posterize(image, round(8 - 4 * abs(m))),
    lambda image, m: ImageEnhance.Brightness(image).enhance(1 + 0.9 * m),
    lambda image, m: ImageEnhance.Contrast(image).enhance(1 + 0.9 * m),
    lambda image, m: ImageEnhance.Color(image).enhance(1 + 0.9 * m),
    lambda image, m: ImageEnhance.Sharpness(image).enhance(1 + 0.9 * m),
    lambda image, m: image.rotate(30 * m, _FILTER, fillcolor=_GREY),
    lambda image, m: _affine(image, 1, 0.3 * m, 0, 0, 1, 0),
    lambda image, m: _affine(image, 1, 0, 0, 0.3 * m, 1, 0),
    lambda image, m: _affine(image, 1, 0, 0.45 * m * image.width, 0, 1, 0),
    lambda image, m: _affine(image, 1, 0, 0, 0, 1, 0.45 * m * image.height),
)
