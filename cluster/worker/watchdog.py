"""Ends a worker whose epoch never does."""

import faulthandler
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from trainables.builders.coroutine import THREAD_NAME

_GRACE_SECONDS = 10


@contextmanager
def deadline(seconds: float | None, record: Callable[[str], None]) -> Iterator[None]:
    """Past the deadline, give `record` the stuck stack and exit: Python cannot stop a thread."""
    if seconds is None:
        yield
        return
    watched, decided = threading.get_ident(), threading.Lock()

    def expire() -> None:
        if decided.acquire(blocking=False):
            try:
                fits = [t.ident for t in threading.enumerate() if t.name == THREAD_NAME]
                frames = (sys._current_frames()[thread] for thread in (watched, *fits) if thread)
                record("".join(line for frame in frames for line in traceback.format_stack(frame)))
            finally:
                os._exit(1)

    timer = threading.Timer(seconds, expire)
    timer.daemon = True
    timer.start()
    # The timer cannot fire while native code holds the interpreter's lock; this can.
    faulthandler.dump_traceback_later(seconds + _GRACE_SECONDS, exit=True, file=2)
    try:
        yield
    finally:
        decided.acquire()
        timer.cancel()
        faulthandler.cancel_dump_traceback_later()
