"""Writes and deletions that nobody need wait for."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from cluster.store.files import Files


class Background:
    """Jobs with one key run in order. On a disk they are quick, so they run at once."""

    def __init__(self, files: Files, threads: int) -> None:
        self._pool = None if files.local else ThreadPoolExecutor(threads)
        self._last: dict[object, Future[None]] = {}

    def run(self, key: object, job: Callable[[], None]) -> None:
        """An earlier job's error is raised here, or by `wait`."""
        if self._pool is None:
            return job()
        for done in [other for other, future in self._last.items() if future.done()]:
            self.wait(done)
        before = self._last.get(key)

        def in_turn() -> None:
            if before:
                before.result()  # the pool is first in, first out, so that has a thread
            job()

        self._last[key] = self._pool.submit(in_turn)

    def wait(self, key: object) -> None:
        if future := self._last.pop(key, None):
            future.result()

    def wait_for_all(self) -> None:
        for key in list(self._last):
            self.wait(key)
