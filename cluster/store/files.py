"""Whole files under a study's directory, on any pyarrow file system."""

import io
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from pyarrow import fs

from cluster.errors import StudyError
from cluster.store.outages import Retrier
from trainables.locations import open_location

_BLOCK_BYTES = 32 << 20  # the most of a large file that is in memory at once


class Files:
    def __init__(self, location: str, on_outage: Callable[[str], None] | None = None) -> None:
        """With `on_outage`, an outage is waited out, and that is told to it."""
        self.location = location
        self._fs, self.root = open_location(location)
        self.local = Path(self.root) if isinstance(self._fs, fs.LocalFileSystem) else None
        self._retrier = Retrier(on_outage, is_remote=self.local is None)

    @contextmanager
    def outlasting(self, on_outage: Callable[[str], None]) -> Iterator[None]:
        """Wait out outages in this block only, so that cleaning up after Ctrl-C does not."""
        self._retrier.announce = on_outage
        try:
            yield
        finally:
            self._retrier.announce = None

    def read(self, name: str) -> bytes | None:
        """The content, or None if there is no such file."""
        content = io.BytesIO()
        return content.getvalue() if self.read_into(name, content) else None

    def read_into(self, name: str, content: IO[bytes]) -> bool:
        """False if there is no such file."""

        def operation() -> bool:
            content.seek(0)
            content.truncate()
            try:
                if self.local:
                    with (self.local / name).open("rb") as file:
                        shutil.copyfileobj(file, content)
                else:
                    with self._fs.open_input_stream(self._path(name), compression=None) as stream:
                        shutil.copyfileobj(stream, content, _BLOCK_BYTES)
            except FileNotFoundError, NotADirectoryError:
                return False
            return True

        return self._retried("read", name, operation)

    def write(self, name: str, content: bytes) -> None:
        self.write_from(name, io.BytesIO(content))

    def write_from(self, name: str, content: IO[bytes]) -> None:
        """A reader sees all of the content or none of it."""
        size = content.seek(0, os.SEEK_END)

        def operation() -> None:
            content.seek(0)
            if self.local:
                return replace_file(self.local / name, content)
            with self._fs.open_output_stream(self._path(name), compression=None) as stream:
                stream.write(content.read(_BLOCK_BYTES))
                while block := content.read(_BLOCK_BYTES):
                    stream.flush()  # or pyarrow would queue the whole file in memory
                    stream.write(block)

        self._retried("write", name, operation, size)

    def delete(self, name: str) -> None:
        def operation() -> None:
            with suppress(FileNotFoundError):
                self._fs.delete_file(self._path(name))

        self._retried("delete", name, operation)

    def names(self, folder: str) -> list[str]:
        """The files at any depth under a folder, relative to it, in order."""
        return sorted(self.sizes(folder))

    def sizes(self, folder: str) -> dict[str, int]:
        start = len(self._path(folder).rstrip("/")) + 1
        return {info.path[start:]: info.size for info in self._list(folder, True) if info.is_file}

    def folders(self, folder: str) -> list[str]:
        """Those directly in it."""
        return [info.base_name for info in self._list(folder, False) if not info.is_file]

    def _list(self, folder: str, recursive: bool) -> list[fs.FileInfo]:
        base = self._path(folder).rstrip("/")
        selector = fs.FileSelector(base, allow_not_found=True, recursive=recursive)
        return self._retried("list", folder, lambda: list(self._fs.get_file_info(selector)))

    def _path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def _retried[T](self, verb: str, name: str, operation: Callable[[], T], size: int = 0) -> T:
        try:
            return self._retrier.run(operation, size)
        except OSError as error:
            raise StudyError(
                f"cannot {verb} {name or 'the files'} in {self.location}: {error.strerror or error}"
            ) from error


def replace_file(path: Path, content: IO[bytes]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("wb") as file:
            shutil.copyfileobj(content, file)
            file.flush()
            os.fsync(file.fileno())  # or a power cut could leave the name on an empty file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
