"""A private Ray on this machine, which talks to nothing outside it."""

import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import ray
from ray._private.node import Node

from cluster.backends.ray_tune import worker_proxy
from cluster.errors import StudyError
from cluster.processes import TEMPLATE_VARIABLE
from cluster.store.records import Run
from trainables.hardware import visible_gpus
from trainables.patching import replaced

# Private to Ray. Even with the dashboard and usage statistics off, the first of these starts a
# process that asks three clouds' metadata services where it is. The others only cost time.
SKIPPED_NODE_METHODS = ("start_api_server", "start_monitor", "start_log_monitor")


@contextmanager
def _without_services() -> Iterator[None]:
    with ExitStack() as stack:
        for name in SKIPPED_NODE_METHODS:
            if not hasattr(Node, name):
                raise StudyError(f"Ray {ray.__version__} has no Node.{name}; reinstall tunefleet")
            stack.enter_context(replaced(Node, name, lambda *args, **kwargs: None))
        yield


@contextmanager
def _variable(name: str, value: str) -> Iterator[None]:
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before


def start(run: Run) -> None:
    forking = {"py_executable": shlex.join([sys.executable, "-P", "-m", worker_proxy.__name__])}
    # With no dashboard, its agent would add a traceback to our log every second.
    with _without_services(), _variable("RAY_LOGGER_LEVEL", "critical"):
        ray.init(
            address="local",
            num_cpus=run.workers * run.config.resources.cpus,
            num_gpus=len(visible_gpus()) if run.gpus else 0,  # Ray would not count MIG slices
            include_dashboard=False,
            log_to_driver=False,
            object_store_memory=80 * 2**20,  # about Ray's least: images do not pass through it
            runtime_env=forking if os.environ.get(TEMPLATE_VARIABLE) else None,
            _temp_dir=os.environ["TUNEFLEET_SCRATCH"],
        )
