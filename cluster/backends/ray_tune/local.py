"""A private Ray on this machine, which talks to nothing outside it."""

import os
from unittest.mock import DEFAULT, patch

import ray
from ray._private.node import Node

from cluster.store.records import Run


def start(run: Run) -> None:
    # Private to Ray. Even with the dashboard and usage statistics off, the first of these starts a
    # process that asks three clouds' metadata services where it is. The others only cost time.
    unwanted = ("start_api_server", "start_monitor", "start_log_monitor")
    with patch.multiple(Node, **dict.fromkeys(unwanted, DEFAULT)):
        ray.init(
            address="local",
            num_cpus=run.workers * run.config.resources.cpus,
            num_gpus=None if run.gpus else 0,
            include_dashboard=False,
            log_to_driver=False,
            object_store_memory=80 * 2**20,  # about Ray's least: images do not pass through it
            _temp_dir=os.environ["TUNEFLEET_SCRATCH"],
        )
