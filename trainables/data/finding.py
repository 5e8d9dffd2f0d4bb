"""From a data set's name or a path to its entry in the cache."""

import hashlib
import json
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from trainables.data import cache, listing
from trainables.data.cache import Cached
from trainables.data.images import Progress
from trainables.data.reading import Reading

if TYPE_CHECKING:
    from trainables.data.parts import Part


@dataclass(frozen=True)
class Remarks:
    """How the files were read. Other files may give the same entry, so these are kept apart."""

    notes: list[str]  # on what has been passed over
    columns: dict[str, str]  # the one that was read for each role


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

    def load(self, progress: Progress) -> tuple[Cached, Remarks]:
        if found := self._in_cache():
            return found
        with cache.writing(self._key):
            return self._in_cache() or self._decode(progress)

    def _in_cache(self) -> tuple[Cached, Remarks] | None:
        try:
            pointer = json.loads(self._pointer.read_bytes())
        except OSError, ValueError:
            return None
        cached = cache.lookup(pointer.pop("fingerprint"))
        return (cached, Remarks(**pointer)) if cached else None

    def _decode(self, progress: Progress) -> tuple[Cached, Remarks]:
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
        remarks = Remarks(notes, found.parts[0].columns)
        self._pointer.write_text(json.dumps({"fingerprint": cached.fingerprint} | vars(remarks)))
        return cached, remarks

    def _parts(self, progress: Progress) -> list[Part]:
        from trainables.data import named
        from trainables.data.formats import table

        if self._from_tables:
            return self._from_tables
        if self._files is None and self._dataset == "digits":
            return [named.digits()]
        files = self._files or listing.survey(str(named.fetch(self._dataset or "", progress)))
        return table.read(files, self._reading)
