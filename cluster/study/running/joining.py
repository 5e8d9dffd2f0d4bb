"""Lends this machine's cores to a keras-tuner chief."""

import os
import socket
import time
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from cluster.backends.keras_tuner.endpoint import Endpoint
from cluster.backends.keras_tuner.launch import Assignment, NoChiefError, Workers
from cluster.config.schema import MOST_TRIALS
from cluster.errors import StudyError
from cluster.processes import process_pool
from cluster.store.directory import Store
from cluster.study.observer import Observer
from cluster.study.planning import changes, machine
from cluster.study.planning.plan import ConfigSource, reading
from cluster.study.running.run_log import RunLog
from cluster.worker.context import Job


def worker(
    config: ConfigSource,
    overrides: Mapping[str, Any] | None = None,
    observer: Observer | None = None,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    name: str | None = None,
    wait: float = 600,
) -> None:
    """Train the chief's trials until the study ends, or no chief answers for `wait` seconds.

    With a name this is one worker, as in keras-tuner. Without, it is `resources.workers` of them.
    """
    observer = observer or Observer()
    with reading(config, overrides) as loaded:
        shares = machine.share_out(loaded, None).at_most(1 if name else MOST_TRIALS)
        store = Store(loaded.location)
    watched: set[int] = set()

    def has_ended(extensible: bool = True) -> bool:
        """The chief leaves as soon as it is done, so workers learn of the end from the store."""
        last = store.last_run()
        heartbeat = last and store.heartbeat(last.number)
        if last and not (heartbeat and heartbeat.outcome):
            watched.add(last.number)
        elif last and heartbeat and last.number in watched and heartbeat.outcome == "failed":
            raise StudyError("the study has failed; the chief's output says why")
        elif last and heartbeat and heartbeat.outcome == "finished":
            # If this config asks for more, a chief that extends the study may be on its way.
            awaited = extensible and not changes.is_settled(store, last, loaded)
            return last.number in watched or not awaited
        return False

    if not has_ended():
        endpoint = Endpoint(host, port, token)
        job = Job(loaded.location, 0, None, shares.gpus, uses_shared_images=True)
        assignment = Assignment(job, endpoint, name or "tuner", wait)
        observer.note(f"joining the chief at {endpoint.address} with {shares.workers} worker(s)")
        log = RunLog(store.files, f"worker-{socket.gethostname()}-{os.getpid()}-{int(time.time())}")
        with (
            process_pool(),
            closing(log),
            closing(Workers(assignment, shares.slots(), log)) as workers,
            store.files.outlasting(observer.warn),
        ):
            try:
                while workers.tend() and not has_ended():
                    time.sleep(0.5)
                    log.sync()
            except NoChiefError:
                if not has_ended(extensible=False):
                    raise
    observer.note("the study has ended")
