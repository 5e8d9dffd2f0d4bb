"""Lets code that runs to its end, as `fit` does, be driven one epoch at a time."""

import random
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

import numpy as np

THREAD_NAME = "user's fit"


class _Closed(BaseException):
    """Unwinds a function that will not be resumed."""


class Coroutine[T]:
    """Runs a function in a thread of its own, which takes turns with the caller's.

    Keras keeps its precision and its counters of names for each thread, so a trial's repeats do
    not disturb each other. Python's and NumPy's generators are shared, and so are swapped here.
    """

    _last_to_run: Coroutine[Any] | None = None

    def __init__(self, function: Callable[[Callable[[T], None]], None]) -> None:
        """The function is given `pause`, which hands a value to the caller of `advance`."""
        self._answers: SimpleQueue[tuple[T | None, BaseException | None]] = SimpleQueue()
        self._turn = threading.Semaphore(0)
        self._is_over = False
        self._generators: tuple[Any, Any] | None = None
        self._thread = threading.Thread(
            target=self._run, args=[function], name=THREAD_NAME, daemon=True
        )

    def advance(self) -> T | None:
        """Run to the next pause, and give its value. None once the function has returned."""
        if self._is_over:
            return None
        self._swap_generators()
        if self._thread.ident is None:
            self._thread.start()
        else:
            self._turn.release()
        value, error = self._answers.get()
        if error:
            raise error
        return value

    def close(self) -> None:
        self._is_over = True
        self._turn.release()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(timeout=5)

    def _run(self, function: Callable[[Callable[[T], None]], None]) -> None:
        error = None
        try:
            function(self._pause)
        except _Closed:
            return
        except BaseException as raised:
            error = raised
        self._is_over = True
        self._answers.put((None, error))

    def _pause(self, value: T) -> None:
        if not self._is_over:
            self._answers.put((value, None))
            self._turn.acquire()
        if self._is_over:
            raise _Closed

    def _swap_generators(self) -> None:
        last, Coroutine._last_to_run = Coroutine._last_to_run, self
        if last and last is not self:
            last._generators = random.getstate(), np.random.get_state()
            if self._generators:
                random.setstate(self._generators[0])
                np.random.set_state(self._generators[1])
