"""Whole files under a study's directory, on any pyarrow file system."""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pyarrow import fs

from cluster.errors import StudyError
from cluster.store.outages import Retrier
from trainables.locations import open_location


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

        def operation() -> bytes | None:
            try:
                if self.local:
                    return (self.local / name).read_bytes()
                with self._fs.open_input_stream(self._path(name), compression=None) as stream:
                    return bytes(stream.read())
            except FileNotFoundError, NotADirectoryError:
                return None

        return self._retried("read", name, operation)

    def write(self, name: str, content: bytes) -> None:
        """A reader sees all of the content or none of it."""

        def operation() -> None:
            if self.local:
                return replace_file(self.local / name, content)
            with self._fs.open_output_stream(self._path(name), compression=None) as stream:
                stream.write(content)

        self._retried("write", name, operation, len(content))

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


def replace_file(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())  # or a power cut could leave the name on an empty file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
