"""Starts a fresh interpreter in a session of its own, and kills all that a session holds."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from cluster.errors import StudyError
from trainables.hardware import kernel_choices

_DEFAULTS = {
    "KERAS_BACKEND": "tensorflow",
    "PYTHONUNBUFFERED": "1",
    # Otherwise glibc gives each step's tensors back to the kernel, and faults them in again.
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(256 * 2**20),
    "MALLOC_TOP_PAD_": str(64 * 2**20),
}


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


def own_scratch() -> Path:
    """In a child: its private folder, which the parent knows as `Child.scratch`."""
    return Path(os.environ["TUNEFLEET_SCRATCH"])


def environment(changes: Mapping[str, str]) -> dict[str, str]:
    # keras-tuner would take a role from these, but each child is told its role.
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("KERASTUNER_")}
    return _DEFAULTS | kernel_choices() | inherited | dict(changes)


class Spawned:
    """A child in a new interpreter. It inherits a socket, and prints to a file descriptor."""

    def __init__(
        self, socket_fd: int, names: Sequence[str], env: Mapping[str, str], output_fd: int
    ) -> None:
        # -P keeps the user's files in the working directory from hiding our modules.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "cluster.processes", str(socket_fd), *names],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output_fd,
            stderr=subprocess.STDOUT,
            pass_fds=[socket_fd],
            start_new_session=True,
        )

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def end(self) -> int:
        """Kill the child, and return its exit code, or minus the signal that ended it."""
        kill_session(self._process.pid)
        return self._process.wait()


def kill_session(leader: int) -> None:
    """SIGKILL every process that the leader started. A kill never damages the store."""
    for _ in range(100):
        alive: set[psutil.Process] = set()
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if os.getsid(process.pid) == leader and process.status() != psutil.STATUS_ZOMBIE:
                    alive |= {process, *process.children(recursive=True)}
        alive.discard(psutil.Process())
        if not alive:
            return
        # Several are stopped first, or one could log another's death as a fault.
        signals = [signal.SIGSTOP, signal.SIGKILL] if len(alive) > 1 else [signal.SIGKILL]
        for number in signals:
            for process in sorted(alive, key=lambda process: process.pid):
                with suppress(psutil.Error):
                    process.send_signal(number)
        time.sleep(0.02)
