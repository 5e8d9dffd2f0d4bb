"""Paths and URIs, as pyarrow file systems."""

from pathlib import Path
from urllib.parse import quote

import pyarrow as pa
from pyarrow import fs

from trainables.credentials import LOGIN
from trainables.errors import InputError

_S3_OPTIONS = {
    "allow_delayed_open": True,  # a small file takes one request, and not three
    "request_timeout": 30,  # seconds without a byte
}


def open_location(location: str) -> tuple[fs.FileSystem, str]:
    if "://" not in location:
        try:
            return fs.LocalFileSystem(), str(Path(location).expanduser().resolve())
        except UnicodeEncodeError:
            raise InputError(f"this locale cannot name {location}; set LC_ALL=C.UTF-8") from None
    # People paste secret keys with slashes and paths with spaces, which a URI must have escaped.
    uri = LOGIN.sub(lambda login: quote(login[0][:-1], safe="%:") + "@", location)
    try:
        filesystem, path = fs.FileSystem.from_uri(quote(uri, safe="%/:?=&@+"))
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"cannot open {location}: {error}") from None
    if isinstance(filesystem, fs.S3FileSystem):
        # A URI cannot set a time-out, and only its pickled form gives back the other options.
        _, (options,) = filesystem.__reduce__()
        filesystem = fs.S3FileSystem(**options | _S3_OPTIONS)
    return filesystem, path.rstrip("/")


def below(location: str, name: str) -> str:
    """A folder within another. A URI keeps its options."""
    base, mark, options = location.partition("?") if "://" in location else (location, "", "")
    return f"{base.rstrip('/')}/{name}{mark}{options}"
