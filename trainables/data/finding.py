"""From a data set's name or a path to its entry in the cache."""

from __future__ import annotations

import hashlib
import json
from dataclasses import replace
from typing import TYPE_CHECKING

from trainables.data import cache, listing
from trainables.data.cache import Cached
from trainables.data.images import Progress
from trainables.data.reading import Reading

if TYPE_CHECKING:
    from trainables.data.parts import Part


class Source:
    """Data that has been found but not decoded."""

    def __init__(self, dataset: str | None, path: str | None, reading: Reading) -> None:
        self._dataset, self._reading = dataset, reading
        self._files = listing.survey(path) if path else None
        self._from_tables: list[Part] = []
        stamp = self._files and self._files.stamp
        if self._files and not reading.format_1:
            from trainables.data.formats import label_tables

            # Read now, since only the table says which files belong to the data.
            if found := label_tables.read(self._files, reading):
                self._from_tables, stamp = found
        self._key = hashlib.sha256(repr((dataset, stamp, reading)).encode()).hexdigest()[:20]
        self._pointer = cache.data_folder() / f"{self._key}.json"

    @property
    def needs_download(self) -> bool:
        if self._files or self._dataset == "digits" or self._in_cache():
            return False
        from trainables.data import named

        return not named.is_here(self._dataset or "")

    def load(self, progress: Progress) -> tuple[Cached, list[str]]:
        """The entry, and notes on what has been passed over."""
        if found := self._in_cache():
            return found
        with cache.writing(self._key):
            return self._in_cache() or self._decode(progress)

    def _in_cache(self) -> tuple[Cached, list[str]] | None:
        try:
            pointer = json.loads(self._pointer.read_bytes())
        except (OSError, ValueError):
            return None
        cached = cache.lookup(pointer["fingerprint"])
        return (cached, pointer["notes"]) if cached else None

    def _decode(self, progress: Progress) -> tuple[Cached, list[str]]:
        # A run that finds the cache needs none of these.
        from trainables.data import catalog, filling, format_1, named

        reading = self._reading
        parts, notes = catalog.usable(self._parts(progress))
        if reading.format_1:
            parts = format_1.with_no_validation_split(parts)
        found = catalog.Catalog.of(parts)
        published = named.PUBLISHED.get(self._dataset or "")
        names = published.class_names if published else ()
        if found.class_names == tuple(map(str, range(len(names)))):
            found = replace(found, class_names=names)
        if reading.limit:
            found = found.limited(reading.limit, reading.seed)
        cached = filling.fill(found, reading, self._pointer.with_suffix(".partial"), progress)
        self._pointer.write_text(json.dumps({"fingerprint": cached.fingerprint, "notes": notes}))
        return cached, notes

    def _parts(self, progress: Progress) -> list[Part]:
        from trainables.data import named
        from trainables.data.formats import table

        if self._from_tables:
            return self._from_tables
        if self._files is None and self._dataset == "digits":
            return [named.digits()]
        files = self._files or listing.survey(str(named.fetch(self._dataset or "", progress)))
        return table.read(files, self._reading)
