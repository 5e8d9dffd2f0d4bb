"""Parquet in the Hugging Face layout: a column of encoded images and a column of labels."""

import json
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from trainables.data.decoding import Encoded
from trainables.data.listing import Listing, require_one_set, split_of
from trainables.data.parts import Part
from trainables.errors import InputError

_LABEL_COLUMNS = ("label", "labels", "fine_label")


def pick(names: list[str]) -> list[str]:
    return [name for name in names if name.lower().endswith(".parquet")]


def read(listing: Listing, names: list[str]) -> list[Part]:
    require_one_set(listing, names)
    return [_part(listing, name, split_of(name) if listing.is_folder else "") for name in names]


def _part(listing: Listing, name: str, split: str) -> Part:
    with listing.reading(name, "Parquet") as file:
        table = pq.ParquetFile(file)
        schema = table.schema_arrow
        images = [field.name for field in schema if _holds_images(field.type)]
        label = next((column for column in _LABEL_COLUMNS if column in schema.names), None)
        if len(images) != 1 or label is None:
            raise InputError(
                f"{listing.path(name)} needs one column of encoded images and one named label; "
                f"its columns are {', '.join(schema.names)}"
            )
        described = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
        labels = table.read([label])[label].to_pylist()
    classes = described.get("info", {}).get("features", {}).get(label, {}).get("names")
    return Part(listing.path(name), split, labels, _images(listing, name, images[0]), classes)


def _holds_images(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0)
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _images(listing: Listing, name: str, column: str) -> Iterator[Encoded]:
    """The images, read a few rows at a time, since the file may be far larger than the result."""
    with listing.reading(name, "Parquet") as file:
        batches = pq.ParquetFile(file).iter_batches(256, columns=[column])
        for row, cell in enumerate(cell for batch in batches for cell in batch[0].to_pylist()):
            where = f"{listing.path(name)}: row {row}"
            content = cell["bytes"] if isinstance(cell, dict) else cell
            if content is None:
                raise InputError(f"{where} holds no image bytes; embed the images in the file")
            yield where, content
