"""Starts the process that runs Ray. This module itself does not load Ray."""

import secrets
from collections.abc import Mapping

from cluster.processes import Child, Log
from cluster.runner.workshop import Job

_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this binds Ray to loopback
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_LOG_TO_STDERR": "1",  # one log, with nothing left in Ray's files when it is killed
    "RAY_BACKEND_LOG_LEVEL": "warning",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",  # the store holds the study; Tune's snapshots are unused
}


def launch(job: Job, env: Mapping[str, str], log: Log) -> Child:
    token = {"RAY_AUTH_TOKEN": secrets.token_hex(32)}  # other users of this machine lack it
    env = {**env, **_ENVIRONMENT, **token}
    return Child("cluster.backends.ray_tune.tuner:search", env, log).call(job)
