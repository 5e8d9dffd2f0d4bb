"""The clock for time limits and time-outs. It stands still while no work can be done.

That is while this process is frozen, as on a sleeping laptop, or waits for the storage.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

_TICK_SECONDS, _FROZEN_SECONDS = 1.0, 5.0


class Clock:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._wall, self._processor = time.monotonic(), time.process_time()
        self._counted, self._holds = 0.0, 0

    def read(self) -> float:
        """It must be read more often than `_FROZEN_SECONDS`, since a longer gap is a freeze."""
        with self._lock:
            wall, processor = time.monotonic(), time.process_time()
            gap = wall - self._wall
            # Native code can keep other threads out for long, but it uses the processor.
            was_frozen = gap > _FROZEN_SECONDS and processor - self._processor < gap / 10
            if not (was_frozen or self._holds):
                self._counted += gap
            self._wall, self._processor = wall, processor
            return self._counted

    @contextmanager
    def held(self) -> Iterator[None]:
        self._hold(1)
        try:
            yield
        finally:
            self._hold(-1)

    def _hold(self, change: int) -> None:
        self.read()
        with self._lock:
            self._holds += change


@cache
def clock() -> Clock:
    """This process's one."""
    made = Clock()

    def tick() -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            made.read()

    threading.Thread(target=tick, daemon=True, name="tunefleet-clock").start()
    return made
