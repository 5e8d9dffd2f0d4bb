"""The parent's end of a child. A call and its answer cross a socket that only the two hold."""

import os
import shutil
import signal
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import Any, Self

from cluster.errors import StudyError
from cluster.processes.forking import Template
from cluster.processes.spawning import Spawned, environment, new_scratch
from trainables.credentials import redact

Log = Callable[[str], None]


class DiedError(StudyError):
    """The process ended without an answer."""

    while_loading = False


class Child:
    """Calls `module:function`. The child imports it, and any `preload`, while it awaits `call`."""

    def __init__(
        self,
        target: str,
        env: Mapping[str, str],
        log: Log,
        preload: Sequence[str] = (),
        template: Template | None = None,
    ) -> None:
        self._target = target
        self._last_line = ""
        self.log = log
        self.scratch = new_scratch()
        self._connection, child_connection = Pipe()
        output, child_output = os.pipe()
        env = {"TMPDIR": self.scratch} | environment(env) | {"TUNEFLEET_SCRATCH": self.scratch}
        launch = template.fork if template else Spawned
        try:
            self._process = launch(child_connection.fileno(), [target, *preload], env, child_output)
        except BaseException:  # such as Ctrl-C, while the template imports
            os.close(output)
            shutil.rmtree(self.scratch, ignore_errors=True)
            raise
        finally:
            child_connection.close()
            os.close(child_output)
        self._reader = threading.Thread(target=self._copy_output, args=[output], daemon=True)
        self._reader.start()

    def call(self, *args: Any) -> Self:
        with suppress(OSError):  # it has died, which `result` reports
            self._connection.send(args)
        return self

    def done(self, timeout: float = 0) -> bool:
        return self._connection.poll(timeout) or self._process.has_ended()

    def result(self) -> Any:
        while not self.done(0.2):
            pass
        with suppress(EOFError, OSError):
            if self._connection.poll():
                answer, error = self._connection.recv()
                if error:
                    raise error
                return answer
        loaded = Path(self.scratch, "loaded").exists()
        self.close()
        if self._exit_code < 0:
            how = f"was killed by {signal.Signals(-self._exit_code).name}"
        else:
            how = f"exited with {self._exit_code}"
        if self._exit_code > 0:
            how += f", after printing: {self._last_line[:300]}"
        died = DiedError(f"a process ({self._target}) {how}")
        died.while_loading = not loaded
        raise died

    def close(self) -> None:
        if self._connection.closed:
            return
        self._exit_code = self._process.end()
        self._connection.close()
        self._reader.join(timeout=2)
        shutil.rmtree(self.scratch, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _copy_output(self, pipe: int) -> None:
        with open(pipe, encoding="utf-8", errors="replace") as output:
            for line in map(redact, output):
                self._last_line = line.strip() or self._last_line
                self.log(line)
