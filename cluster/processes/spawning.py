"""Starts a fresh interpreter in a session of its own, and kills all that a session holds."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from cluster.errors import StudyError


def scratch_root() -> str:
    return str(Path(os.environ.get("RAY_TMPDIR") or "/tmp").absolute())


def new_scratch() -> str:
    """A private folder. Its path is short, because those of the sockets in it have a limit."""
    try:
        return tempfile.mkdtemp(prefix="tunefleet-", dir=scratch_root())
    except OSError as error:
        raise StudyError(
            f"cannot write in {scratch_root()}: {error.strerror}; set RAY_TMPDIR to another folder"
        ) from error


def environment(changes: Mapping[str, str]) -> dict[str, str]:
    # keras-tuner would take a role from these, but each child is told its role.
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("KERASTUNER_")}
    return {"KERAS_BACKEND": "tensorflow", "PYTHONUNBUFFERED": "1"} | inherited | dict(changes)


class Spawned:
    def __init__(
        self, line: int, names: Sequence[str], env: Mapping[str, str], output: int
    ) -> None:
        # -P keeps the user's files in the working directory from hiding our modules.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "cluster.processes", str(line), *names],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            pass_fds=[line],
            start_new_session=True,
        )

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def end(self) -> int:
        """Returns the exit code, or minus the fatal signal."""
        kill_session(self._process.pid)
        return self._process.wait()


def kill_session(leader: int) -> None:
    """Kill all that the leader started. The store is safe at any moment, so none needs warning."""
    for _ in range(100):
        doomed: set[psutil.Process] = set()
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if os.getsid(process.pid) == leader and process.status() != psutil.STATUS_ZOMBIE:
                    doomed |= {process, *process.children(recursive=True)}
        doomed.discard(psutil.Process())
        if not doomed:
            return
        # Parents first, or they would log their children's deaths as faults.
        for process in sorted(doomed, key=lambda process: process.pid):
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.02)
