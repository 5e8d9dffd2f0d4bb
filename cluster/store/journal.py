"""Tells the driver of each change to a trial by a local file, so that it need not poll."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from cluster.store.heads import Head
from cluster.store.records import Trial

_NAME, _WARNING = "journal", b"!"


class JournalWriter:
    def __init__(self, folder: Path, stored: Mapping[int, Trial]) -> None:
        """The reader has the `stored` trials already."""
        self._file = (folder / _NAME).open("ab", buffering=0)
        self._told = {number: len(trial.epochs) for number, trial in stored.items()}

    def add(self, trial: Trial) -> None:
        head = Head.of(trial, "", min(self._told.get(trial.number, 0), len(trial.epochs)))
        with suppress(OSError):  # it only shows progress
            self._file.write(head.model_dump_json().encode() + b"\n")
            self._told[trial.number] = len(trial.epochs)

    def warn(self, message: str) -> None:
        with suppress(OSError):
            self._file.write(_WARNING + json.dumps(message).encode() + b"\n")


class JournalReader:
    def __init__(self, folder: Path, warn: Callable[[str], None]) -> None:
        self._path, self._position, self._warn = folder / _NAME, 0, warn

    def news(self) -> Iterator[Head]:
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._position)
            for line in file.readlines():
                if line.endswith(b"\n"):  # or it is still being written
                    self._position += len(line)
                    with suppress(ValueError):  # a full disk may have cut it short
                        if line.startswith(_WARNING):
                            self._warn(json.loads(line[1:]))
                        else:
                            yield Head.model_validate_json(line)
