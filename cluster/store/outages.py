"""Retries a storage operation: for seconds at any time, and for minutes while a study runs."""

import errno
import time
from collections.abc import Callable

from cluster.store.clock import clock

OUTAGE_MINUTES = 15
_WAITS = (0.1, 0.4, 1.5, 3.0)  # seconds before each retry. In an outage, the last is repeated
# Waiting mends none of these.
_LASTING_NUMBERS = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EPERM, errno.EROFS)
_LASTING_ON_S3 = ("ACCESS_DENIED", "NO_SUCH_BUCKET", "INVALID_ACCESS_KEY", "SIGNATURE_DOES_NOT")


class Retrier:
    def __init__(self, announce: Callable[[str], None] | None) -> None:
        """Outages are waited out only while `announce` is set. It is told of start and end."""
        self.announce = announce
        self._is_down = False

    def run[T](self, operation: Callable[[], T]) -> T:
        for wait in _WAITS:
            try:
                return operation()
            except OSError:
                time.sleep(wait)
        try:
            return operation()
        except OSError as error:
            return self._outlast(operation, error)

    def _outlast[T](self, operation: Callable[[], T], error: OSError) -> T:
        deadline = time.monotonic() + 60 * OUTAGE_MINUTES
        with clock().held():
            while self.announce and not _is_lasting(error) and time.monotonic() < deadline:
                self._tell(
                    is_down=True,
                    message=f"the storage does not answer ({error.strerror or error}); "
                    f"waiting for up to {OUTAGE_MINUTES} minutes",
                )
                time.sleep(_WAITS[-1])
                try:
                    answer = operation()
                except OSError as again:
                    error = again
                else:
                    self._tell(is_down=False, message="the storage answers again")
                    return answer
        raise error

    def _tell(self, is_down: bool, message: str) -> None:
        """Once for all threads."""
        was_down, self._is_down = self._is_down, is_down
        if was_down != is_down and (announce := self.announce):
            announce(message)


def _is_lasting(error: OSError) -> bool:
    is_about_a_name = isinstance(error, FileExistsError | IsADirectoryError | NotADirectoryError)
    is_refusal = any(code in str(error) for code in _LASTING_ON_S3)
    return is_about_a_name or is_refusal or error.errno in _LASTING_NUMBERS
