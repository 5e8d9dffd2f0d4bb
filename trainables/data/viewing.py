"""One image, as a viewer would show it, in the form that a whole data set shares."""

import io
import re
import sys
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from trainables.data.images import Pixels, Size
from trainables.errors import InputError

_GREY_MODES = {"1", "L", "LA"}
_ORIENTATION = 0x0112
_TURNS = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE"}
_TURNS |= {6: "ROTATE_270", 7: "TRANSVERSE", 8: "ROTATE_90"}
_SATURATED = 2**16 - 1
_FILTER = Image.Resampling.BILINEAR


@dataclass(frozen=True)
class Form:
    size: Size | None  # to resize to
    resize: str
    channels: int = 1
    bit_depth: int = 0  # how many bits its 16-bit images really use, or 0 if it has none

    def widened(self, channels: int, bit_depth: int) -> Self:
        return replace(
            self, channels=max(self.channels, channels), bit_depth=max(self.bit_depth, bit_depth)
        )


def of_file(content: bytes, form: Form) -> tuple[Pixels, int]:
    """The pixels, and the bit depth that they need if the file has 16 bits."""
    image: Image.Image = Image.open(io.BytesIO(content))
    low_bytes = _low_bytes(content) if _is_deep_colour(image) else None
    if form.size:  # a JPEG can be decoded at an eighth of its size, for a fraction of the work
        image.draft(None, (2 * max(form.size), 2 * max(form.size)))
    image = _upright(image)
    if image.mode == "F" or (image.mode == "I" and image.format != "PPM"):
        raise InputError("its pixels have 32 bits, and so no known range; save it with 8 or 16")
    if low_bytes:
        return of_array(np.asarray(image, np.uint16) << 8 | np.asarray(low_bytes), form)
    if image.mode.startswith("I"):  # 16 bits, which `convert` would clip instead of scaling
        return of_array(np.asarray(image).astype(np.uint16)[..., None], form)
    return _flattened_and_resized(image, form), 0


def of_array(pixels: NDArray[Any], form: Form) -> tuple[Pixels, int]:
    """The same for one decoded image, with its channels last."""
    pixels, bit_depth = as_bytes(pixels, form)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    return _flattened_and_resized(image, form), bit_depth


def as_bytes(pixels: NDArray[Any], form: Form) -> tuple[Pixels, int]:
    """16-bit pixels keep the top 8 of the bits that the data set uses."""
    if pixels.dtype == np.uint8:
        return pixels, 0
    # 65535 often marks a dead pixel or a caption, and one of those must not darken every image.
    brightest = pixels.max(initial=0, where=pixels != _SATURATED)
    needed = max(8, int(brightest).bit_length())
    shifted = pixels >> (max(needed, form.bit_depth) - 8)
    return np.minimum(shifted, 255).astype(np.uint8), needed


def _upright(image: Image.Image) -> Image.Image:
    if image.format == "TIFF":
        image.load()  # which turns it upright
    # Pillow's exif_transpose also rewrites the tags, and fails on odd ones.
    if "exif" in image.info and (turn := _TURNS.get(image.getexif().get(_ORIENTATION, 1))):
        return image.transpose(Image.Transpose[turn])
    return image


def _is_deep_colour(image: Any) -> bool:
    is_colour = image.mode == "RGB" and image.format in ("PNG", "TIFF")
    return is_colour and bool(image.tile) and "RGB;16" in str(image.tile[0].args)


def _low_bytes(content: bytes) -> Image.Image:
    """Pillow keeps each 16-bit colour's high byte. Told the wrong byte order, it keeps the low."""
    image: Any = Image.open(io.BytesIO(content))

    def swapped(argument: Any) -> Any:
        if not (isinstance(argument, str) and re.fullmatch("RGB;16[BLN]", argument)):
            return argument
        is_big = argument[-1] == "B" or (argument[-1] == "N" and sys.byteorder == "big")
        return "RGB;16L" if is_big else "RGB;16B"

    image.tile = [
        tile._replace(
            args=swapped(tile.args) if image.format == "PNG" else tuple(map(swapped, tile.args))
        )
        for tile in image.tile
    ]
    return _upright(image)


def _flattened_and_resized(image: Image.Image, form: Form) -> Pixels:
    mode = "L" if image.mode in _GREY_MODES else "RGB"
    if image.has_transparency_data:  # the colours under clear pixels are arbitrary
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != mode:
        image = image.convert(mode)
    if form.size and image.size != form.size[::-1]:
        image = _resized(image, form.size[1], form.size[0], form.resize)
    return np.atleast_3d(np.asarray(image))


def _resized(image: Image.Image, width: int, height: int, how: str) -> Image.Image:
    if how == "stretch":
        return image.resize((width, height), _FILTER)
    if how == "crop":
        return ImageOps.fit(image, (width, height), _FILTER)
    if min(width * image.height / image.width, height * image.width / image.height) <= 1:
        # So thin that `pad` would round its short side to nothing.
        image = image.resize((width, 1) if image.width > image.height else (1, height), _FILTER)
    return ImageOps.pad(image, (width, height), _FILTER, color="black")
