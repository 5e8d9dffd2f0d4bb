"""Ends a worker whose epoch never does."""

import faulthandler
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cluster.store.clock import clock
from trainables.builders.coroutine import THREAD_NAME

_GRACE_SECONDS = 10


@contextmanager
def deadline(seconds: float | None, record: Callable[[str], None]) -> Iterator[None]:
    """Past the deadline, give `record` the stuck stack and exit: Python cannot stop a thread."""
    if seconds is None:
        yield
        return
    watched, decided, done = threading.get_ident(), threading.Lock(), threading.Event()
    due = clock().read() + seconds

    def watch() -> None:
        while (left := due - clock().read()) > 0:
            with decided:
                if done.is_set():
                    return
                # This thread cannot run while native code holds the interpreter's lock; that can.
                faulthandler.dump_traceback_later(left + _GRACE_SECONDS, exit=True, file=2)
            done.wait(min(left, 1))
        with decided:
            if done.is_set():
                return
            try:
                fits = [t.ident for t in threading.enumerate() if t.name == THREAD_NAME]
                frames = (sys._current_frames()[thread] for thread in (watched, *fits) if thread)
                record("".join(line for frame in frames for line in traceback.format_stack(frame)))
            finally:
                os._exit(1)

    faulthandler.dump_traceback_later(seconds + _GRACE_SECONDS, exit=True, file=2)
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        with decided:
            done.set()
            faulthandler.cancel_dump_traceback_later()
