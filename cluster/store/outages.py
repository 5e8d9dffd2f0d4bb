"""Retries a storage operation: for seconds at any time, and for minutes while a study runs."""

import errno
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import ExitStack
from itertools import count

from cluster.store.clock import clock

OUTAGE_MINUTES = 15
_WAITS = (0.1, 0.4, 1.5, 3.0)  # seconds before each retry. In an outage, the last is repeated
_STALL_SECONDS, _SLOWEST_BYTES_A_SECOND = 10, 1e6
# Waiting mends none of these.
_LASTING_NUMBERS = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EPERM, errno.EROFS)
_LASTING_ON_S3 = ("ACCESS_DENIED", "NO_SUCH_BUCKET", "INVALID_ACCESS_KEY", "SIGNATURE_DOES_NOT")


class Retrier:
    def __init__(self, announce: Callable[[str], None] | None, is_remote: bool) -> None:
        """Outages are waited out only while `announce` is set. It is told of start and end."""
        self.announce, self._is_remote = announce, is_remote
        self._is_down = False

    def run[T](self, operation: Callable[[], T], size: int = 0) -> T:
        """`size` is the bytes that it sends."""
        began = time.monotonic()
        with ExitStack() as trouble:
            for tries in count():
                try:
                    answer = self._once(operation, size)
                    break
                except OSError as error:
                    waited = time.monotonic() - began
                    if tries >= len(_WAITS) or waited > _STALL_SECONDS:
                        if not self.announce or _is_lasting(error) or waited > 60 * OUTAGE_MINUTES:
                            raise
                        self._tell_down(str(error.strerror or error))
                if not tries:
                    trouble.enter_context(clock().held())
                time.sleep(_WAITS[min(tries, len(_WAITS) - 1)])
        self._tell(is_down=False, message="the storage answers again")
        return answer

    def _once[T](self, operation: Callable[[], T], size: int) -> T:
        """A request runs in a thread of its own.

        A signal raises in the main thread, where it would make pyarrow store a part of a file, and
        would not be noticed while the server is silent.
        """
        if not self._is_remote:
            return operation()
        future: Future[T] = Future()

        def request() -> None:
            try:
                future.set_result(operation())
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=request, daemon=True).start()
        if wait([future], _STALL_SECONDS + size / _SLOWEST_BYTES_A_SECOND).done:
            return future.result()
        self._tell_down("it is silent")
        with clock().held():
            return future.result()

    def _tell_down(self, why: str) -> None:
        message = f"the storage does not answer ({why}); waiting for up to {OUTAGE_MINUTES} minutes"
        self._tell(is_down=True, message=message)

    def _tell(self, is_down: bool, message: str) -> None:
        """Once for all threads."""
        was_down, self._is_down = self._is_down, is_down
        if was_down != is_down and (announce := self.announce):
            announce(message)


def _is_lasting(error: OSError) -> bool:
    is_about_a_name = isinstance(error, FileExistsError | IsADirectoryError | NotADirectoryError)
    is_refusal = any(code in str(error) for code in _LASTING_ON_S3)
    return is_about_a_name or is_refusal or error.errno in _LASTING_NUMBERS
