"""The child's end: it answers one call, and dies with its parent."""

import os
import pickle
import shutil
import threading
import traceback
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from pkgutil import resolve_name
from queue import SimpleQueue

from cluster.errors import StudyError
from cluster.processes.spawning import kill_session
from trainables.errors import ExplainedError
from trainables.user_code import describe


def serve(socket_fd: int, names: Sequence[str]) -> None:
    """The first name is the function to call. The others are modules that it will need."""
    os.set_inheritable(socket_fd, False)
    connection = Connection(socket_fd)
    scratch = os.environ["TUNEFLEET_SCRATCH"]
    requests: SimpleQueue[bytes] = SimpleQueue()

    def die_with_parent() -> None:
        with suppress(EOFError, OSError):
            while True:
                requests.put(connection.recv_bytes())
        kill_session(os.getpid())
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(1)

    watcher = threading.Thread(target=die_with_parent, daemon=True)
    watcher.start()
    try:
        function, *_ = [resolve_name(name) for name in names]
        Path(scratch, "loaded").touch()
        connection.send((function(*pickle.loads(requests.get())), None))
    except ExplainedError as error:
        connection.send((None, error))
    except Exception as error:
        traceback.print_exc()
        connection.send((None, StudyError(describe(error, ()))))
    watcher.join()
