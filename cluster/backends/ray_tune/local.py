"""A private Ray on this machine, which talks to nothing outside it."""

import os
import shlex
import sys
from unittest.mock import DEFAULT, patch

import ray
from ray._private.node import Node

from cluster.backends.ray_tune import worker_proxy
from cluster.processes import SHARED
from cluster.store.records import Run


def start(run: Run) -> None:
    # Private to Ray. Even with the dashboard and usage statistics off, the first of these starts a
    # process that asks three clouds' metadata services where it is. The others only cost time.
    unwanted = ("start_api_server", "start_monitor", "start_log_monitor")
    forking = {"py_executable": shlex.join([sys.executable, "-P", "-m", worker_proxy.__name__])}
    # With no dashboard, its agent would add a traceback to our log every second.
    quiet = patch.dict(os.environ, RAY_LOGGER_LEVEL="critical")
    with patch.multiple(Node, **dict.fromkeys(unwanted, DEFAULT)), quiet:
        ray.init(
            address="local",
            num_cpus=run.workers * run.config.resources.cpus,
            num_gpus=None if run.gpus else 0,
            include_dashboard=False,
            log_to_driver=False,
            object_store_memory=80 * 2**20,  # about Ray's least: images do not pass through it
            runtime_env=forking if os.environ.get(SHARED) else None,
            _temp_dir=os.environ["TUNEFLEET_SCRATCH"],
        )
