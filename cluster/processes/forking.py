"""Forks children from a template: a process that has imported Keras, and has run nothing.

multiprocessing's fork server cannot serve. It runs the caller's main script again, and there is
only one for the caller's whole life, with the environment that it began in.
"""

import gc
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from pkgutil import resolve_name
from typing import Self

import numpy as np
import psutil

from cluster.processes.serving import serve
from cluster.processes.spawning import Spawned, environment, kill_session, new_scratch


@dataclass(frozen=True)
class Template:
    address: str
    process: Spawned | None = None  # known only to its parent

    @classmethod
    def start(cls, names: Sequence[str], env: Mapping[str, str]) -> Self:
        address = f"{new_scratch()}/template"  # which only this user may enter
        # If the path is too long for a socket, no process starts, and `fork` finds nobody there.
        with suppress(OSError), socket.create_server(address, family=socket.AF_UNIX) as door:
            words = ["--template", str(os.getpid()), *names]
            return cls(address, Spawned(door.fileno(), words, environment(env), subprocess.DEVNULL))
        return cls(address)

    def fork(
        self, line: int, names: Sequence[str], env: Mapping[str, str], output: int
    ) -> "Forked | Spawned":
        """Waits for the template's imports. If it has died, the child starts afresh."""
        try:
            with socket.socket(socket.AF_UNIX) as request:
                request.connect(self.address)
                socket.send_fds(request, [b"."], [line, output])
                (news := Connection(request.detach())).send((names, env))
                return Forked(news.recv(), news)
        except (EOFError, OSError):
            return Spawned(line, names, env, output)

    def close(self) -> None:
        if self.process:
            self.process.end()
        shutil.rmtree(Path(self.address).parent, ignore_errors=True)


class Forked:
    def __init__(self, pid: int, news: Connection) -> None:
        self._pid, self._news = pid, news

    def has_ended(self) -> bool:
        try:
            return bool(psutil.Process(self._pid).status() == psutil.STATUS_ZOMBIE)
        except psutil.NoSuchProcess:
            return True

    def end(self) -> int:
        """Only the template learns the exit code, and it may have been killed."""
        kill_session(self._pid)
        with self._news, suppress(EOFError, OSError):
            return int(self._news.recv())
        return -signal.SIGKILL


def serve_forks(listening: int, parent: int, preload: Sequence[str]) -> None:
    door, children = socket.socket(fileno=listening), dict[int, Connection]()
    _import(preload)
    # A child that is forked for a dead parent cleans up after it.
    while os.getppid() == parent or wait([door], 0):
        _report_deaths(children)
        if not wait([door], 0.05):
            continue
        try:
            request = door.accept()[0]
            line, output = socket.recv_fds(request, 1, 2)[1]
            names, env = (news := Connection(request.detach())).recv()
        except (EOFError, OSError, ValueError):  # the asker has died
            continue
        _import(names)
        if (pid := os.fork()) == 0:
            _become_child(names[0], env, output)
            with suppress(OSError):
                news.send(os.getpid())
            door.close()
            for inherited in (news, *children.values()):
                inherited.close()
            serve(line, names)
        os.close(line)
        os.close(output)
        children[pid] = news
    shutil.rmtree(Path(door.getsockname()).parent, ignore_errors=True)


def _import(names: Sequence[str]) -> None:
    with suppress(Exception):  # the child meets it again, and reports it
        for name in names:
            resolve_name(name)
    gc.freeze()  # or each child's collector would write to the shared pages


def _become_child(target: str, env: Mapping[str, str], output: int) -> None:
    os.setsid()
    os.dup2(output, sys.stdout.fileno())
    os.dup2(output, sys.stderr.fileno())
    os.close(output)
    os.environ.update(env)
    tempfile.tempdir = None
    np.random.seed()  # or all children would draw the same numbers
    with suppress(OSError):  # its name in `top`
        Path("/proc/self/comm").write_text(target.partition(":")[0].rpartition(".")[2])


def _report_deaths(children: dict[int, Connection]) -> None:
    for pid in list(children):
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            with children.pop(pid) as news, suppress(OSError):
                news.send(os.waitstatus_to_exitcode(status))
