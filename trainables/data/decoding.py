"""Decodes a data set as a stream of chunks, on all cores."""

import io
import math
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice

import numpy as np
from PIL import Image
from pyarrow import fs

from trainables.data import viewing
from trainables.data.images import Pixels, Progress
from trainables.data.parts import ArrayImages, Encoded, EncodedImages, Part
from trainables.data.viewing import Form
from trainables.errors import InputError

_CHUNK_PIXELS = 1_000_000
_SMALLEST_COST = 32 * 32  # in pixels: opening any image takes about this long
_CHUNKS_AHEAD = 24  # for each process; this bounds the memory if the disk is slower than they are


class DamagedError(Exception):
    def __init__(self, problems: list[str]) -> None:
        self.problems = problems  # a line for each image


class WiderFormError(Exception):
    """An image is in colour, or brighter, where none before it was. All must be decoded again."""

    def __init__(self, form: Form) -> None:
        self.form = form


@dataclass
class _Chunk:
    form: Form  # the one that its images need
    images: list[Pixels] | Pixels = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


class Decoder:
    """Making one decodes the first image, which gives the size of all."""

    def __init__(self, parts: Sequence[Part], form: Form) -> None:
        self._parts, self.count = parts, sum(len(part.labels) for part in parts)
        self._is_encoded = isinstance(parts[0].images, EncodedImages)
        self._original_pixels = 0
        first = self._first_file(form) if self._is_encoded else self._first_array(form)
        self.form, self._sides = first.form, first.images[0].shape[:2]

    @property
    def image(self) -> tuple[int, int, int]:
        return self._sides[0], self._sides[1], self.form.channels

    def stream(self, progress: Progress) -> Generator[Pixels]:
        problems: list[str] = []
        done = 0
        for chunk in self._file_chunks() if self._is_encoded else self._array_chunks(self.form):
            problems += chunk.problems
            if not problems:  # after one, the rest is read only to name them all
                if chunk.form != self.form:
                    raise WiderFormError(chunk.form)
                yield np.asarray(chunk.images)
            done += len(chunk.images) + len(chunk.problems)
            progress("decoding images", done, self.count)
        if problems:
            raise DamagedError(problems)

    def _files(self) -> Iterator[Encoded]:
        for part in self._parts:
            assert isinstance(part.images, EncodedImages)
            yield from part.images.read()

    def _first_file(self, form: Form) -> _Chunk:
        problems = []
        for item in self._files():
            if len((chunk := _decode([item], form, None)).images):
                with Image.open(io.BytesIO(_content(item))) as original:
                    self._original_pixels = original.width * original.height
                return chunk
            problems += chunk.problems
        raise DamagedError(problems)

    def _first_array(self, form: Form) -> _Chunk:
        shapes = {
            p.origin: p.images.image for p in self._parts if isinstance(p.images, ArrayImages)
        }
        first = next(iter(shapes.values()))
        for origin, image in shapes.items():
            if not math.prod(image):
                raise InputError(f"{origin} has images of shape {image}")
            if not form.size and image[:2] != first[:2]:
                raise _mixed_sizes(origin, image, first)
            form = form.widened(min(image[2], 3), 0)
        return next(self._array_chunks(form))

    def _array_chunks(self, form: Form) -> Iterator[_Chunk]:
        for part in self._parts:
            assert isinstance(part.images, ArrayImages)
            image = part.images.image
            is_ready = image[2] != 4 and form.size in (None, image[:2])
            length = max(1, _CHUNK_PIXELS // math.prod(form.size or image[:2]))
            for array in part.images.read():
                for start in range(0, len(array), length):
                    pixels, bit_depth = viewing.as_bytes(array[start : start + length], form)
                    if not is_ready:
                        pixels = np.stack([viewing.of_array(one, form)[0] for one in pixels])
                    shape = (*pixels.shape[:3], form.channels)
                    yield _Chunk(form.widened(0, bit_depth), np.broadcast_to(pixels, shape))

    def _file_chunks(self) -> Iterator[_Chunk]:
        cost = max(_SMALLEST_COST, self._original_pixels, math.prod(self._sides))
        files, length = self._files(), max(1, _CHUNK_PIXELS // cost)
        chunks = iter(lambda: list(islice(files, length)), [])
        if (count := self.count // length) < 8:  # starting processes would take longer
            yield from (_decode(chunk, self.form, self._sides) for chunk in chunks)
            return
        from joblib import Parallel, cpu_count, delayed

        processes = min(cpu_count(), count // 4)
        with Parallel(processes, return_as="generator", idle_worker_timeout=1) as pool:
            for first in chunks:
                ahead = chain([first], islice(chunks, _CHUNKS_AHEAD * processes))
                decoded = pool(delayed(_decode)(chunk, self.form, self._sides) for chunk in ahead)
                try:
                    for chunk in decoded:  # noqa: UP028
                        yield chunk
                except GeneratorExit:  # joblib would warn of the work that is dropped
                    with suppress(InputError):
                        deque(decoded, 0)
                    raise


def _content(item: Encoded) -> bytes:
    path, holder = item
    if isinstance(holder, bytes):
        return holder
    try:
        with holder.open_input_stream(path, compression=None) as stream:
            return bytes(stream.read())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error}") from error


def _decode(items: list[Encoded], form: Form, sides: tuple[int, ...] | None) -> _Chunk:
    remote = not isinstance(items[0][1], bytes | fs.LocalFileSystem)
    images, problems = [], []
    channels = bit_depth = 0
    with ThreadPoolExecutor(16) as pool:
        contents: Iterable[bytes] = pool.map(_content, items) if remote else map(_content, items)
        for (where, _), content in zip(items, contents, strict=True):
            try:
                pixels, needed = viewing.of_file(content, form)
            except Exception as error:  # each of Pillow's codecs fails in its own way
                problems.append(f"{where}: {why_unreadable(error)}")
                continue
            if sides and pixels.shape[:2] != sides:
                raise _mixed_sizes(where, pixels.shape, sides)
            channels, bit_depth = max(channels, pixels.shape[2]), max(bit_depth, needed)
            images.append(pixels)
    form = form.widened(channels, bit_depth)
    stacked = np.empty((len(images), *(images[0].shape[:2] if images else ()), form.channels), "u1")
    for row, pixels in enumerate(images):
        stacked[row] = pixels  # which repeats the channel of a grey image among colour ones
    return _Chunk(form, stacked, problems)


def why_unreadable(error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return "the image is too large to open; shrink it"
    return str(error) if isinstance(error, InputError) else "the image is damaged"


def _mixed_sizes(where: str, found: tuple[int, ...], first: tuple[int, ...]) -> InputError:
    return InputError(
        f"{where} is {found[1]}x{found[0]} but the first image is {first[1]}x{first[0]}; "
        "set data.image_size, such as 64, to resize them all"
    )
