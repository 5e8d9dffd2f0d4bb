"""From a data set's name or a path to a source of images."""

import tempfile
from dataclasses import replace
from pathlib import Path

from trainables.data import listing
from trainables.data.images import Decoded, Progress, Size, Source


def find(dataset: str | None, path: str | None, size: Size | None) -> Source:
    files = listing.survey(path) if path else None
    identity = repr((dataset, files and files.stamp, size))
    return Source(identity, lambda progress: _decode(dataset, files, size, progress))


def _decode(
    dataset: str | None, files: listing.Listing | None, size: Size | None, progress: Progress
) -> Decoded:
    # A worker that finds the cache needs none of these.
    from trainables.data import named, parts
    from trainables.data.formats import table

    if files:
        found = table.read(files)
    elif dataset == "digits":
        found = [named.digits()]
    else:
        with tempfile.TemporaryDirectory() as scratch:
            named.fetch(dataset or "", Path(scratch), progress)
            found = table.read(listing.survey(scratch))
    decoded = parts.assemble(found, size, progress)
    names = named.PUBLISHED[dataset].class_names if dataset in named.PUBLISHED else ()
    is_numbered = decoded.class_names == tuple(map(str, range(len(names))))
    return replace(decoded, class_names=names) if is_numbered else decoded
