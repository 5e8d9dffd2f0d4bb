"""Parquet in the Hugging Face layout: a column of encoded images and a column of labels."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image, ImageOps
from pyarrow import fs

from trainables.data.images import Decoded, Labelled, Pixels, Progress, Source
from trainables.errors import InputError
from trainables.locations import open_location

_LABEL_COLUMNS = ("label", "labels", "fine_label")
_GREY_MODES = {"1", "L", "LA"}


@dataclass(frozen=True)
class _Shard:
    """One file's rows, not yet decoded."""

    path: str
    images: pa.ChunkedArray
    labels: list[Any]
    class_names: list[str] | None


def find(location: str) -> Source:
    filesystem, root = open_location(location)
    info = filesystem.get_file_info(root)
    if info.type == fs.FileType.NotFound:
        raise InputError(f"{location} does not exist")
    files = {"train": [info]} if info.is_file else _by_split(filesystem, root)
    if not files.get("train"):
        raise InputError(
            f"{location} holds no training data; expected Parquet files such as "
            "train-00000-of-00001.parquet"
        )
    stamps = {name: [(f.path, f.size, f.mtime_ns) for f in part] for name, part in files.items()}
    return Source(
        json.dumps([filesystem.type_name, stamps]),
        lambda progress: _decode(filesystem, files, progress),
    )


def _by_split(filesystem: fs.FileSystem, root: str) -> dict[str, list[fs.FileInfo]]:
    found: dict[str, list[fs.FileInfo]] = {}
    listing = filesystem.get_file_info(fs.FileSelector(root, recursive=True))
    for info in sorted(listing, key=lambda info: info.path):
        name = info.path.removeprefix(root).lower()
        if info.is_file and name.endswith(".parquet") and "/." not in name:
            found.setdefault(_split_of(name), []).append(info)
    if "train" in found and "" in found:
        raise InputError(f"{found[''][0].path} is in no split; put train or test in its name")
    # A published validation split is held-out data too, so it stands in for a missing test split.
    return {
        "train": found.get("train") or found.get("", []),
        "test": found.get("test") or found.get("validation", []),
    }


def _split_of(name: str) -> str:
    spellings = {"train": "train(ing)?", "test": "test(ing)?", "validation": "val(id|idation)?|dev"}
    for word in reversed(re.findall("[a-z]+", name)):
        for split, pattern in spellings.items():
            if re.fullmatch(pattern, word):
                return split
    return ""


def _decode(
    filesystem: fs.FileSystem, files: dict[str, list[fs.FileInfo]], progress: Progress
) -> Decoded:
    train = [_read(filesystem, info.path) for info in files["train"]]
    test = [_read(filesystem, info.path) for info in files.get("test", [])]
    # Some published sets withhold their test labels, and mark that with -1.
    test = [shard for shard in test if any(label != -1 for label in shard.labels)]
    if not any(shard.labels for shard in train):
        raise InputError(f"{train[0].path} has no rows")
    names, index = _classes(train, test)
    labels = np.array([n for shard in train + test for n in _indices(shard, index)], np.int64)
    images = _pixels(train + test, progress)
    cut = sum(len(shard.labels) for shard in train)
    return Decoded(
        Labelled(images[:cut], labels[:cut]),
        Labelled(images[cut:], labels[cut:]) if test else None,
        names,
    )


def _read(filesystem: fs.FileSystem, path: str) -> _Shard:
    try:
        table = pq.ParquetFile(path, filesystem=filesystem).read()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from error
    images = [field.name for field in table.schema if _holds_images(field.type)]
    label = next((name for name in _LABEL_COLUMNS if name in table.column_names), None)
    if len(images) != 1 or label is None:
        raise InputError(
            f"{path} needs one column of encoded images and one named label; "
            f"its columns are {', '.join(table.column_names)}"
        )
    described = json.loads((table.schema.metadata or {}).get(b"huggingface", b"{}"))
    names = described.get("info", {}).get("features", {}).get(label, {}).get("names")
    column = table[images[0]]
    if pa.types.is_struct(column.type):
        column = column.flatten()[column.type.get_field_index("bytes")]
    return _Shard(path, column, table[label].to_pylist(), names)


def _holds_images(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0)
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _classes(train: list[_Shard], test: list[_Shard]) -> tuple[tuple[str, ...], dict[Any, int]]:
    """The class names, and the class of each value that the label column may hold."""
    names = train[0].class_names
    for shard in train + test:
        if shard.class_names not in (None, names):
            raise InputError(f"{shard.path} names other classes than {train[0].path}")
    if names:
        return tuple(names), {key: n for n, name in enumerate(names) for key in (n, name)}
    seen = {label for shard in train for label in shard.labels}
    usable = [v for v in seen if isinstance(v, str) or (isinstance(v, int | float) and v >= 0)]
    values = sorted(usable, key=lambda value: (isinstance(value, str), value))
    return tuple(map(str, values)), {value: n for n, value in enumerate(values)}


def _indices(shard: _Shard, index: dict[Any, int]) -> list[int]:
    for row, label in enumerate(shard.labels):
        if isinstance(label, list | dict) or label not in index:
            raise InputError(f"{shard.path}: row {row}: label {label!r} is not a training class")
    return [index[label] for label in shard.labels]


@contextmanager
def _opened(path: str, row: int, encoded: bytes | None) -> Iterator[Image.Image]:
    if encoded is None:
        raise InputError(f"{path}: row {row} holds no image bytes; embed the images in the file")
    try:
        yield Image.open(io.BytesIO(encoded))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: row {row}: the image is damaged; mend or remove it") from error


def _pixels(shards: list[_Shard], progress: Progress) -> Pixels:
    total = sum(len(shard.labels) for shard in shards)
    rows = ((s.path, row, cell.as_py()) for s in shards for row, cell in enumerate(s.images))
    images = np.empty((0, 0, 0, 0), np.uint8)
    for at, (path, row, encoded) in enumerate(rows):
        with _opened(path, row, encoded) as image:
            pixels = _as_array(image)
        if at == 0:
            images = np.empty((total, *pixels.shape), np.uint8)
        if pixels.shape[:2] != images.shape[1:3]:
            raise InputError(
                f"{path}: row {row} is {pixels.shape[1]}x{pixels.shape[0]} but the first image is "
                f"{images.shape[2]}x{images.shape[1]}; resize them to one size"
            )
        if pixels.shape[2] > images.shape[3]:  # the first colour image, after grey ones
            images = images.repeat(3, axis=3)
        images[at] = pixels
        if at % 1000 == 0 or at + 1 == total:
            progress("decoding images", at + 1, total)
    return images


def _as_array(image: Image.Image) -> Pixels:
    if "exif" in image.info:
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):  # 16 bits, which `convert` would clip instead of scaling
        return np.atleast_3d((np.asarray(image) >> 8).astype(np.uint8))
    mode = "L" if image.mode in _GREY_MODES else "RGB"
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))
