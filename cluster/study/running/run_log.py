"""A log in the study, for all that Ray, TensorFlow and the user's code print."""

import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from cluster.errors import StudyError
from cluster.store.files import Files


class RunLog:
    """Object stores cannot append, so there the log grows on local disk and is copied over."""

    def __init__(self, files: Files, name: str) -> None:
        self._files, self._name = files, f"logs/{name}.log"
        self._lock = threading.Lock()
        try:
            if files.local:
                (files.local / "logs").mkdir(parents=True, exist_ok=True)
                self._file = Path(files.local, self._name).open("a+b", buffering=0)  # noqa: SIM115
            else:
                self._file = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        except OSError as error:
            raise StudyError(f"cannot write {self.location}: {error.strerror}") from error
        self._copied = 0

    @property
    def location(self) -> str:
        return f"{self._files.location.partition('?')[0]}/{self._name}"

    def __call__(self, line: str) -> None:
        with self._lock, suppress(OSError, ValueError):  # a full disk is reported by the store
            self._file.write(line.encode())

    def sync(self) -> None:
        # Only after growth by a tenth, or a long log would be sent over and over.
        if self._file.tell() > self._copied * 1.1:
            self._copy()

    def close(self) -> None:
        with self._file:
            self._copy()

    def _copy(self) -> None:
        if not self._files.local:
            with self._lock:
                self._file.seek(0)
                content = self._file.read()
            self._files.write(self._name, content)
            self._copied = len(content)
