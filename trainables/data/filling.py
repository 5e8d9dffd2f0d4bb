"""Fills the cache from the user's files."""

import hashlib
import json
import math
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from trainables.data import cache, format_1, shards, units
from trainables.data.cache import Cached, Rows
from trainables.data.catalog import Catalog
from trainables.data.decoding import DamagedError, Decoder, WiderFormError
from trainables.data.images import DataShape, Pixels, Progress
from trainables.data.reading import Reading
from trainables.data.viewing import Form
from trainables.errors import InputError

_MOST_NAMED = 50


def fill(catalog: Catalog, reading: Reading, scratch: Path, progress: Progress) -> Cached:
    """The entry is made in `scratch`, and then takes its place whole."""
    try:
        made = _make(catalog, reading, scratch, progress)
        with cache.writing(made.fingerprint):
            if found := cache.lookup(made.fingerprint):  # the same images, from other files
                return found
            directory = cache.data_folder() / made.fingerprint
            shutil.rmtree(directory, ignore_errors=True)
            (scratch / cache.ABOUT_FILE).write_bytes(made.about())
            return replace(made, directory=scratch.rename(directory))
    except DamagedError as error:
        raise InputError(_damage_report(error.problems, scratch.with_suffix(".txt"))) from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _make(catalog: Catalog, reading: Reading, directory: Path, progress: Progress) -> Cached:
    form = Form(reading.size, reading.resize, bit_depth=16 if reading.format_1 else 0)
    decoder = Decoder(catalog.parts, form)
    while True:
        try:
            digests = _write_shards(decoder, directory, progress)
            break
        except WiderFormError as wider:
            decoder.form = wider.form
    copies = units.first_copies(digests)
    together = (
        np.arange(len(copies)) if reading.format_1 else units.units_of(catalog.groups, copies)
    )
    rows = Rows(catalog.labels, catalog.given, catalog.groups, copies, together)
    np.savez(directory / cache.ROWS_FILE, **vars(rows))
    paths = sorted(directory.iterdir())
    with ThreadPoolExecutor(4) as pool:
        files = dict(zip((p.name for p in paths), pool.map(cache.size_and_crc, paths), strict=True))
    shape = DataShape(decoder.image, catalog.class_names)
    bit_depth = 0 if reading.format_1 else decoder.form.bit_depth
    per_shard = shards.images_per_shard((decoder.count, *shape.image))
    made = Cached(directory, shape, "", decoder.count, per_shard, bit_depth, files)
    if reading.format_1:
        return replace(made, fingerprint=format_1.fingerprint(made))
    digest = hashlib.sha256(json.dumps([shape.image, shape.class_names, bit_depth]).encode())
    for content in (digests, rows.labels.data, rows.given.data, rows.groups.data):
        digest.update(content)
    return replace(made, fingerprint=digest.hexdigest())


def _write_shards(decoder: Decoder, directory: Path, progress: Progress) -> bytes:
    """Returns each image's digest."""
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    shape = (decoder.count, *decoder.image)
    cache.require_disk(math.prod(shape), f"{shape[0]:,} images of {'x'.join(map(str, shape[1:]))}")
    digests = []

    def noted(chunks: Iterator[Pixels]) -> Iterator[Pixels]:
        for chunk in chunks:
            digests.append(units.digests(chunk))
            yield chunk

    with closing(decoder.stream(progress)) as chunks:
        shards.write(noted(chunks), directory, shards.images_per_shard(shape))
    return b"".join(digests)


def _damage_report(problems: list[str], file: Path) -> str:
    if len(problems) == 1:
        return f"{problems[0]}; mend or remove it"
    lines = [f"{len(problems):,} images cannot be read; mend or remove them:"]
    lines += problems[:_MOST_NAMED]
    if len(problems) > _MOST_NAMED:
        file.write_text("\n".join([*problems, ""]), encoding="utf-8")
        lines.append(f"and more; {file} lists them all")
    return "\n  ".join(lines)
