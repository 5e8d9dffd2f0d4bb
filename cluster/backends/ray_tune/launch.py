"""Starts the process that runs Ray. This module itself does not load Ray."""

import os
import secrets
from collections.abc import Mapping, Sequence

from cluster.backends.capacity import Node
from cluster.backends.ray_tune import callback_transfer
from cluster.errors import StudyError
from cluster.processes import Child, Log, call, start, start_early
from cluster.processes.spawning import scratch_root
from cluster.worker.context import Job

_ANYWHERE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",  # the store holds the study; Tune's snapshots are unused
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",  # our searcher sets the real limit
}
_LOCAL = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this binds Ray to loopback
    "RAY_AUTH_MODE": "token",
    "RAY_LOG_TO_STDERR": "1",  # one log, with nothing left in Ray's files when it is killed
    "RAY_BACKEND_LOG_LEVEL": "warning",
    "RAY_worker_register_timeout_seconds": "600",  # Ray would kill one that takes a minute to start
    "RAY_worker_maximum_startup_concurrency": "1000",  # by default, only one for each core
    # Tune's actors have a runtime environment, so they could not use these workers.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}
_SEARCH = "cluster.backends.ray_tune.tuner:search"
_LONGEST_ROOT = 20
_TOKEN = secrets.token_hex(32)  # keeps this machine's other users out of a local Ray


def _environment(address: str | None, env: Mapping[str, str]) -> dict[str, str]:
    return {**env, **_ANYWHERE} | ({} if address else _LOCAL | {"RAY_AUTH_TOKEN": _TOKEN})


def warm_up(env: Mapping[str, str]) -> None:
    start_early(_SEARCH, _environment(None, env))


class TuneProcess:
    """The child process that runs Tune. Its result updates the caller's callbacks."""

    def __init__(self, child: Child, callbacks: Sequence[object]) -> None:
        self._child, self._callbacks = child, callbacks
        self.scratch = child.scratch

    def done(self, timeout: float = 0) -> bool:
        return self._child.done(timeout)

    def result(self) -> None:
        states, error = self._child.result()
        for callback, state in zip(self._callbacks, states, strict=True):
            callback_transfer.restore(callback, state)
        if error:
            raise error

    def close(self) -> None:
        self._child.close()


def launch(
    job: Job, address: str | None, env: Mapping[str, str], log: Log, callbacks: Sequence[object]
) -> TuneProcess:
    if not address and len(os.fsencode(scratch_root())) > _LONGEST_ROOT:
        raise StudyError(
            f"{scratch_root()} leaves no room for the names of Ray's sockets; "
            f"set RAY_TMPDIR to a path of at most {_LONGEST_ROOT} characters"
        )
    packed = callback_transfer.pack(callbacks) if callbacks else None
    child = start(_SEARCH, _environment(address, env), log)
    return TuneProcess(child.call(job, address, packed), callbacks)


def survey(address: str) -> tuple[list[Node], list[tuple[Node, str, str]]]:
    target = "cluster.backends.ray_tune.nodes:survey"
    promised, live = call(target, address, env=_ANYWHERE, log=lambda line: None)
    return promised, live
