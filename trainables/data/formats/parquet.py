"""Parquet in the Hugging Face layout: a column of encoded images and a column of labels."""

import json
from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from trainables.data.columns import Columns, unread_note
from trainables.data.listing import Listing, require_one_set, split_of
from trainables.data.parts import Encoded, EncodedImages, Part, names_splits
from trainables.errors import InputError

_ROWS_AT_ONCE, _BUFFER_BYTES = 64, 1 << 20


def pick(names: list[str]) -> list[str]:
    return [name for name in names if name.lower().endswith(".parquet")]


def read(listing: Listing, names: list[str], columns: Columns) -> list[Part]:
    require_one_set(listing, names)
    splits = {name: split_of(name) if listing.is_folder else "" for name in names}
    trained = "train" if "train" in splits.values() else ""
    return [
        part
        for name, split in splits.items()
        for part in _parts(listing, name, split, columns, is_trained=split == trained)
    ]


def image_columns(schema: pa.Schema) -> list[str]:
    return [field.name for field in schema if _holds_images(field.type)]


def _parts(
    listing: Listing, name: str, split: str, columns: Columns, is_trained: bool
) -> list[Part]:
    origin = listing.path(name)
    with listing.reading(name, "Parquet") as file:
        table = pq.ParquetFile(file)
        schema = table.schema_arrow
        images = image_columns(schema)
        if columns.image:
            images = [columns.find("image", images or schema.names, origin) or ""]
        others = [column for column in schema.names if column not in images]
        label, group, split_column = (
            columns.find(role, others, origin)
            if is_trained
            else next(iter(columns.candidates(role, others)), None)
            for role in ("label", "group", "split")
        )
        if len(images) != 1 or (label is None and is_trained):
            raise InputError(
                f"{origin} needs one column of encoded images and one named label; its columns "
                f"are {', '.join(schema.names)}. data.columns chooses among them"
            )
        cells = table.read([c for c in (label, group, split_column) if c]).to_pydict()
        labels = cells[label] if label else [None] * table.metadata.num_rows
        described = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    if split_column and not (columns.split or names_splits(split_column, cells[split_column])):
        split_column = None
    used = {"image": images[0], "label": label, "group": group, "split": split_column}
    part = Part(
        origin,
        split,
        labels,
        EncodedImages(partial(_images, listing, name, images[0])),
        described.get("info", {}).get("features", {}).get(label, {}).get("names"),
        cells[group] if group else None,
        unread_note("columns", (c for c in others if c not in (label, group, split_column))),
        {role: column for role, column in used.items() if column},
    )
    return part.by_split(split_column, cells[split_column]) if split_column else [part]


def _holds_images(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0)
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _images(listing: Listing, name: str, column: str) -> Iterator[Encoded]:
    """The images, read a few rows at a time, since the file may be larger than memory."""
    with listing.reading(name, "Parquet") as file:
        table = pq.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        batches = table.iter_batches(_ROWS_AT_ONCE, columns=[column], use_threads=False)
        for row, cell in enumerate(cell for batch in batches for cell in batch[0].to_pylist()):
            where = f"{listing.path(name)}: row {row}"
            content = cell["bytes"] if isinstance(cell, dict) else cell
            if not isinstance(content, bytes):
                raise InputError(f"{where} holds no image bytes; embed the images in the file")
            yield where, content
