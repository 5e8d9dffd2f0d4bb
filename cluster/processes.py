"""Child processes that cannot outlive their parent, and that print only to a log.

Ray and TensorFlow run in these, so the caller's process keeps its signals, its environment and
its terminal. A call and its answer cross a socket that only parent and child hold.
"""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from importlib import import_module
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from pkgutil import resolve_name
from queue import SimpleQueue
from typing import Any, Self

import psutil

from cluster.errors import StudyError
from trainables.credentials import redact
from trainables.errors import ExplainedError
from trainables.hardware import collect_garbage_rarely
from trainables.user_code import describe

Log = Callable[[str], None]


class DiedError(StudyError):
    """The process ended without an answer."""

    while_loading = False


class Child:
    """Calls `module:function`. The child imports it, and any `preload`, while it awaits `call`."""

    def __init__(self, target: str, env: Mapping[str, str], log: Log, preload: str = "") -> None:
        self._target, self._last_line, self.log = target, "", log
        # Short, because Ray puts sockets in it and their paths have a limit.
        self._scratch = tempfile.mkdtemp(
            prefix="tunefleet-", dir=os.environ.get("RAY_TMPDIR", "/tmp")
        )
        self._line, theirs = Pipe()
        # -P keeps the user's files in the working directory from hiding our modules.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), target, *preload.split()],
            env=_environment(self._scratch) | dict(env),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
            encoding="utf-8",
            errors="replace",
        )
        theirs.close()
        self._reader = threading.Thread(target=self._copy_output, daemon=True)
        self._reader.start()

    def call(self, *args: Any) -> Self:
        with suppress(OSError):  # it has died, which `result` reports
            self._line.send(args)
        return self

    def done(self, timeout: float = 0) -> bool:
        return self._line.poll(timeout) or self._process.poll() is not None

    def result(self) -> Any:
        while not self.done(0.2):
            pass
        with suppress(EOFError, OSError):
            if self._line.poll():
                answer, error = self._line.recv()
                if error:
                    raise error
                return answer
        loaded = Path(self._scratch, "loaded").exists()
        self.close()
        code = self._process.returncode
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
        last = f", after printing: {self._last_line[:300]}" if code > 0 else ""
        died = DiedError(f"a process ({self._target}) {how}{last}")
        died.while_loading = not loaded
        raise died

    def close(self) -> None:
        if self._line.closed:
            return
        _kill_session(self._process.pid)
        self._process.wait()
        self._line.close()
        self._reader.join(timeout=2)
        shutil.rmtree(self._scratch, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _copy_output(self) -> None:
        assert self._process.stdout
        with self._process.stdout as output:
            for line in map(redact, output):
                self._last_line = line.strip() or self._last_line
                self.log(line)


_early: ContextVar[list[tuple[Any, Child]]] = ContextVar("early")


@contextmanager
def head_starts() -> Iterator[None]:
    """Within this, `start_early` works. What `start` has not taken up is ended on leaving."""
    spares: list[tuple[Any, Child]] = []
    token = _early.set(spares)
    try:
        yield
    finally:
        _early.reset(token)
        for _, child in spares:
            child.close()


def start_early(target: str, env: Mapping[str, str], preload: str = "") -> None:
    """Let a child do its imports while this process is still busy with something else."""
    _early.get().append(((target, dict(env)), Child(target, env, lambda line: None, preload)))


def start(target: str, env: Mapping[str, str], log: Log, preload: str = "") -> Child:
    spares = _early.get([])
    for at, (key, child) in enumerate(spares):
        if key == (target, dict(env)) and not child.done():
            child.log = log
            return spares.pop(at)[1]
    return Child(target, env, log, preload)


def _environment(scratch: str) -> dict[str, str]:
    # keras-tuner would take a role from these, but each child is told its role.
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("KERASTUNER_")}
    defaults = {"TMPDIR": scratch, "KERAS_BACKEND": "tensorflow", "PYTHONUNBUFFERED": "1"}
    return defaults | inherited | {"TUNEFLEET_SCRATCH": scratch}


def call(target: str, *args: Any, env: Mapping[str, str], log: Log) -> Any:
    with Child(target, env, log) as child:
        return child.call(*args).result()


def _kill_session(leader: int) -> None:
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
        for process in doomed:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.02)


def _serve(line: Connection, target: str, preload: list[str]) -> None:
    os.set_inheritable(line.fileno(), False)
    collect_garbage_rarely()
    requests: SimpleQueue[bytes] = SimpleQueue()

    def die_with_parent() -> None:
        with suppress(EOFError, OSError):
            while True:
                requests.put(line.recv_bytes())
        _kill_session(os.getpid())
        shutil.rmtree(os.environ["TUNEFLEET_SCRATCH"], ignore_errors=True)
        os._exit(1)

    watcher = threading.Thread(target=die_with_parent, daemon=True)
    watcher.start()
    try:
        function = resolve_name(target)
        for module in preload:
            import_module(module)
        Path(os.environ["TUNEFLEET_SCRATCH"], "loaded").touch()
        line.send((function(*pickle.loads(requests.get())), None))
    except ExplainedError as error:
        line.send((None, error))
    except Exception as error:
        traceback.print_exc()
        line.send((None, StudyError(describe(error, ()))))
    watcher.join()


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])), sys.argv[2], sys.argv[3:])
