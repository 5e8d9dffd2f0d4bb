"""From image files to one array, as a viewer would show them."""

import io
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice

import numpy as np
from PIL import Image
from pyarrow import fs

from trainables.data.images import Pixels, Progress, Size, require_room
from trainables.errors import InputError

# Where an image is, in words, and its bytes; or its path, and the file system that holds it.
Encoded = tuple[str, bytes | fs.FileSystem]

_GREY_MODES = {"1", "L", "LA"}
_ORIENTATION = 0x0112
_TURNS = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE"}
_TURNS |= {6: "ROTATE_270", 7: "TRANSVERSE", 8: "ROTATE_90"}
_CHUNK_PIXELS = 1_000_000
_SMALLEST_COST = 32 * 32  # in pixels: opening any image takes about this long


def decode(encoded: Iterable[Encoded], count: int, size: Size | None, progress: Progress) -> Pixels:
    rest = iter(encoded)
    first = next(rest)
    sample = _decode_chunk([first], size, None)
    with Image.open(io.BytesIO(_content(first))) as original:
        per_chunk = max(1, _CHUNK_PIXELS // max(_SMALLEST_COST, original.width * original.height))
    require_room(count, sample.shape[1:])
    images = np.empty((count, *sample.shape[1:]), np.uint8)
    done = 0
    chunks = _chunks(chain([first], rest), per_chunk)
    for pixels in _decode_chunks(chunks, count // per_chunk, size, sample.shape[1:3]):
        if pixels.shape[3] > images.shape[3]:  # the first colour image, after grey ones
            require_room(count, pixels.shape[1:])
            images = images.repeat(3, axis=3)
        images[done : done + len(pixels)] = pixels
        done += len(pixels)
        progress("decoding images", done, count)
    return images


def from_array(pixels: Pixels, size: Size | None) -> Pixels:
    """Decoded images, brought to the form that they would have as files."""
    if pixels.shape[3] != 4 and size in (None, pixels.shape[1:3]):
        return pixels
    require_room(len(pixels), (*(size or pixels.shape[1:3]), pixels.shape[3]))
    planes = pixels[..., 0] if pixels.shape[3] == 1 else pixels
    return np.stack([_as_array(Image.fromarray(image), size) for image in planes])


def _chunks(items: Iterator[Encoded], length: int) -> Iterator[list[Encoded]]:
    while chunk := list(islice(items, length)):
        yield chunk


def _decode_chunks(
    chunks: Iterator[list[Encoded]], count: int, size: Size | None, expected: tuple[int, ...]
) -> Iterable[Pixels]:
    if count < 8:  # starting processes would take longer
        return (_decode_chunk(chunk, size, expected) for chunk in chunks)
    from joblib import Parallel, cpu_count, delayed

    pool = Parallel(min(cpu_count(), count // 4), return_as="generator", idle_worker_timeout=1)
    decoded: Iterable[Pixels] = pool(delayed(_decode_chunk)(c, size, expected) for c in chunks)
    return decoded


def _content(item: Encoded) -> bytes:
    path, holder = item
    if isinstance(holder, bytes):
        return holder
    try:
        with holder.open_input_stream(path, compression=None) as stream:
            return bytes(stream.read())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error}") from error


def _decode_chunk(
    chunk: list[Encoded], size: Size | None, expected: tuple[int, ...] | None
) -> Pixels:
    _, holder = chunk[0]
    remote = not isinstance(holder, bytes | fs.LocalFileSystem)
    images = []
    with ThreadPoolExecutor(16) as pool:
        contents = pool.map(_content, chunk) if remote else map(_content, chunk)
        for (where, _), content in zip(chunk, contents, strict=True):
            try:
                pixels = _as_array(Image.open(io.BytesIO(content)), size)
            except Image.DecompressionBombError as error:
                raise InputError(f"{where}: the image is too large to open; shrink it") from error
            except InputError as error:
                raise InputError(f"{where}: {error}") from error
            except Exception as error:  # each of Pillow's codecs fails in its own way
                raise InputError(f"{where}: the image is damaged; mend or remove it") from error
            if expected and pixels.shape[:2] != expected:
                raise mixed_sizes(where, pixels.shape, expected)
            images.append(pixels)
    if len({image.shape for image in images}) > 1:  # grey images among colour ones
        return np.stack(np.broadcast_arrays(*images))
    return np.stack(images)


def mixed_sizes(where: str, found: tuple[int, ...], first: tuple[int, ...]) -> InputError:
    return InputError(
        f"{where} is {found[1]}x{found[0]} but the first image is {first[1]}x{first[0]}; "
        "set data.image_size, such as 64, to resize them all"
    )


def _as_array(image: Image.Image, size: Size | None) -> Pixels:
    if image.format == "TIFF":
        image.load()  # which turns it upright
    if size:  # a JPEG can be decoded at an eighth of its size, for a fraction of the work
        image.draft(None, (2 * max(size), 2 * max(size)))
    # Pillow's exif_transpose also rewrites the tags, and fails on odd ones.
    if "exif" in image.info and (turn := _TURNS.get(image.getexif().get(_ORIENTATION, 1))):
        image = image.transpose(Image.Transpose[turn])
    if image.mode == "F" or (image.mode == "I" and image.format != "PPM"):
        raise InputError("its pixels have 32 bits, and so no known range; save it with 8 or 16")
    if image.mode.startswith("I"):  # 16 bits, which `convert` would clip instead of scaling
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    mode = "L" if image.mode in _GREY_MODES else "RGB"
    if image.has_transparency_data:  # the colours under clear pixels are arbitrary
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != mode:
        image = image.convert(mode)
    if size and image.size != size[::-1]:
        image = image.resize((size[1], size[0]), Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(image))
