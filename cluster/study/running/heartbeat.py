"""Shows other hosts that this driver is alive, however slow its other work is."""

import threading
import time
from contextlib import suppress
from typing import Literal

from cluster.errors import StudyError
from cluster.store.claim import HEARTBEAT_SECONDS
from cluster.store.directory import Store
from cluster.store.records import Heartbeat, Run
from cluster.study.running.run_log import RunLog
from trainables.errors import ExplainedError


class HeartbeatWriter:
    def __init__(self, store: Store, run: Run, log: RunLog) -> None:
        self._store, self._run, self._log = store, run, log
        self._stopped, self._writing = threading.Event(), threading.Lock()
        self._error: ExplainedError | None = None
        self.displaced = False
        threading.Thread(target=self._beat, daemon=True).start()

    def check(self) -> None:
        if self._error:
            raise self._error

    def stop(self, outcome: Literal["finished", "interrupted", "failed"]) -> None:
        self._stopped.set()
        with self._writing, suppress(StudyError):
            if not self.displaced:
                self._store.set_heartbeat(
                    self._run.number, Heartbeat(seen=time.time(), outcome=outcome)
                )

    def _beat(self) -> None:
        pause = 1.0  # soon at first, in case another host took the same run number
        try:
            while not self._stopped.wait(pause):
                last, pause = self._store.last_run(), HEARTBEAT_SECONDS
                if last and (last.host, last.started) != (self._run.host, self._run.started):
                    self.displaced = True
                    raise StudyError(f"a driver on {last.host} has taken the study over")
                with self._writing:
                    if not self._stopped.is_set():
                        self._store.set_heartbeat(self._run.number, Heartbeat(seen=time.time()))
                        self._log.sync()
        except ExplainedError as error:
            self._error = error
