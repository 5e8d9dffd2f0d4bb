"""Forks children from a template: a process that has imported Keras, and has run nothing.

multiprocessing's fork server does not fit: it runs the caller's main script again, and there is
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
    """A handle on the template process, which takes requests to fork on a Unix socket."""

    address: str
    process: Spawned | None = None  # None, except in the process that started the template

    @classmethod
    def start(cls, names: Sequence[str], env: Mapping[str, str]) -> Self:
        address = f"{new_scratch()}/template"  # in a folder that only this user may enter
        # If the path is too long for a socket, no template starts, and `fork` spawns instead.
        with suppress(OSError), socket.create_server(address, family=socket.AF_UNIX) as listener:
            arguments = ["--template", str(os.getpid()), *names]
            process = Spawned(listener.fileno(), arguments, environment(env), subprocess.DEVNULL)
            return cls(address, process)
        return cls(address)

    def fork(
        self, socket_fd: int, names: Sequence[str], env: Mapping[str, str], output_fd: int
    ) -> Forked | Spawned:
        """Fork a child once the template's imports are done, or spawn one if the template died."""
        try:
            with socket.socket(socket.AF_UNIX) as request:
                request.connect(self.address)
                socket.send_fds(request, [b"."], [socket_fd, output_fd])
                control = Connection(request.detach())
                control.send((names, env))
                return Forked(control.recv(), control)
        except EOFError, OSError:
            return Spawned(socket_fd, names, env, output_fd)

    def close(self) -> None:
        if self.process:
            self.process.end()
        shutil.rmtree(Path(self.address).parent, ignore_errors=True)


class Forked:
    """A child of the template. `control` has delivered its pid, and will deliver its exit code."""

    def __init__(self, pid: int, control: Connection) -> None:
        self._pid = pid
        self._control = control

    def has_ended(self) -> bool:
        try:
            return bool(psutil.Process(self._pid).status() == psutil.STATUS_ZOMBIE)
        except psutil.NoSuchProcess:
            return True

    def end(self) -> int:
        """Kill the child and return its exit code, or -SIGKILL if the template cannot send it."""
        kill_session(self._pid)
        with self._control, suppress(EOFError, OSError):
            return int(self._control.recv())
        return -signal.SIGKILL


def serve_forks(listener_fd: int, parent_pid: int, preload: Sequence[str]) -> None:
    """The template's main loop: fork a child for each request, until the parent dies."""
    listener = socket.socket(fileno=listener_fd)
    children: dict[int, Connection] = {}
    _import(preload)
    # Requests that a dead parent left are still served, since each child deletes its own scratch.
    while os.getppid() == parent_pid or wait([listener], 0):
        _send_exit_codes(children)
        if not wait([listener], 0.05):
            continue
        try:
            request = listener.accept()[0]
            socket_fd, output_fd = socket.recv_fds(request, 1, 2)[1]
            control = Connection(request.detach())
            names, env = control.recv()
        except EOFError, OSError, ValueError:  # the requester has died
            continue
        _import(names)
        if (pid := os.fork()) == 0:
            _become_child(names[0], env, output_fd)
            with suppress(OSError):
                control.send(os.getpid())
            listener.close()
            for inherited in (control, *children.values()):
                inherited.close()
            serve(socket_fd, names)
        os.close(socket_fd)
        os.close(output_fd)
        children[pid] = control
    shutil.rmtree(Path(listener.getsockname()).parent, ignore_errors=True)


def _import(names: Sequence[str]) -> None:
    with suppress(Exception):  # the child gets the same error, and reports it
        for name in names:
            resolve_name(name)
    gc.freeze()  # or each child's collector would write to the shared pages


def _become_child(target: str, env: Mapping[str, str], output_fd: int) -> None:
    os.setsid()
    os.dup2(output_fd, sys.stdout.fileno())
    os.dup2(output_fd, sys.stderr.fileno())
    os.close(output_fd)
    os.environ.update(env)
    tempfile.tempdir = None
    np.random.seed()  # or all children would draw the same numbers
    with suppress(OSError):  # its name in `top`
        Path("/proc/self/comm").write_text(target.partition(":")[0].rpartition(".")[2])


def _send_exit_codes(children: dict[int, Connection]) -> None:
    for pid in list(children):
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            with children.pop(pid) as control, suppress(OSError):
                control.send(os.waitstatus_to_exitcode(status))
