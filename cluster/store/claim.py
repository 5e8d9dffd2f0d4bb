"""One driver for a study: a file lock on the same host, and a lease across hosts."""

import hashlib
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from cluster.errors import StudyError
from cluster.store.directory import Store
from cluster.store.records import Run
from trainables.data.cache import cache_root

HEARTBEAT_SECONDS = 5.0
LEASE_SECONDS = 30.0


def lock_name(store: Store) -> str:
    """The path of a remote study's lock file. Empty for a study on disk, which holds its own."""
    key = hashlib.sha256(store.files.root.encode()).hexdigest()[:20]
    return "" if store.files.local else str(cache_root() / "locks" / key)


def this_driver(store: Store) -> dict[str, Any]:
    """The fields of a Run that tell a later driver who has claimed the study."""
    return {
        "started": time.time(),
        "host": socket.gethostname(),
        "lock": lock_name(store),
        "pid": os.getpid(),
    }


@contextmanager
def claim(store: Store) -> Iterator[None]:
    """Hold the study for this driver, or raise if another driver is running it."""
    path = store.files.local / "lock" if store.files.local else Path(lock_name(store))
    lock = FileLock(path, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise _already_running(store, store.last_run()) from None
    except OSError as error:
        raise StudyError(f"cannot write in {path.parent}: {error.strerror}") from error
    try:
        _wait_for_lease(store)
        yield
    finally:
        lock.release()


def _wait_for_lease(store: Store) -> None:
    """Wait until the last driver has ended or stayed silent for a lease. Raise if it is alive.

    The file lock cannot exclude a driver on another host. Clocks differ between hosts, so this
    watches for its heartbeat to change.
    """
    run = store.last_run()
    if run is None or (run.host, run.lock) == (socket.gethostname(), lock_name(store)):
        return
    first = store.heartbeat(run.number)
    deadline = time.monotonic() + LEASE_SECONDS
    # An hour of silence is more than clocks disagree by.
    if first and (first.outcome or time.time() - first.seen > 3600):
        return
    while time.monotonic() < deadline:
        time.sleep(0.5)
        heartbeat = store.heartbeat(run.number)
        is_alive = heartbeat and heartbeat != first and not heartbeat.outcome
        if is_alive or store.last_run_number() != run.number:
            raise _already_running(store, store.last_run())
        if heartbeat and heartbeat.outcome:
            return


def _already_running(store: Store, run: Run | None) -> StudyError:
    who = "another driver"
    if run:
        when = datetime.fromtimestamp(run.started).strftime("%Y-%m-%d %H:%M:%S")
        who = f"process {run.pid} on {run.host}, started {when}"
    return StudyError(f"{store.files.location} is already being run by {who}; stop that one first")
