"""A sampler or scheduler class that the user wrote, and how its faults are reported."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cluster.errors import StudyError
from trainables.user_code import describe


@dataclass(frozen=True)
class UserClass:
    loaded: type[Any]
    label: str  # such as "search.sampler: mine.py:Mine"
    files: list[Path]  # its own, and those beside it that it imports

    @contextmanager
    def calling(self, method: str) -> Iterator[None]:
        """Any error in the block ends the run, with one line that names the file and method."""
        try:
            yield
        except (Exception, SystemExit) as error:
            raise StudyError(f"{self.label}.{method}: {describe(error, self.files)}") from error
