"""Paths and URIs, as pyarrow file systems."""

from pathlib import Path
from urllib.parse import quote

import pyarrow as pa
from pyarrow import fs

from trainables.errors import InputError


def open_location(location: str) -> tuple[fs.FileSystem, str]:
    if "://" not in location:
        return fs.LocalFileSystem(), str(Path(location).expanduser().resolve())
    try:
        filesystem, path = fs.FileSystem.from_uri(quote(location, safe="%/:?=&@+"))
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"cannot open {location}: {error}") from error
    return filesystem, path.rstrip("/")
