"""What every object of ours that Tune calls needs: a way out of Tune, and not to be pickled."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cluster.errors import StudyError


class SearchEnded(BaseException):
    """Leaves `Tuner.fit` at once, with the error if there is one.

    Tune would wrap an Exception, and at a normal end it writes and reads back files for every
    trial, which nothing here uses.
    """

    def __init__(self, error: StudyError | None = None) -> None:
        self.error = error


@contextmanager
def ending_the_search() -> Iterator[None]:
    """A StudyError in the block ends the search."""
    try:
        yield
    except StudyError as error:
        raise SearchEnded(error) from error


class Unsaved:
    def __getstate__(self) -> dict[str, Any]:
        """Tuner pickles its parts for `Tuner.restore`. Ours are rebuilt from the store instead."""
        return {}
