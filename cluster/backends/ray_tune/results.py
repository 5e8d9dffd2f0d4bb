"""How a trial and its epochs look to Tune, and so to its callbacks."""

import math
from collections.abc import Collection
from typing import Any

from ray.tune import result as keys

from cluster.store.heads import Head
from cluster.store.records import Trial

PROBLEM = "__problem__"  # in place of a result: why the worker can train no trial at all
HEAD = "__head__"  # in a result: what the worker has committed, as JSON
PLACE = "__place__"  # in every result: where its worker is
IDLE = "__idle__"  # in place of a result: the worker must not train this trial
# Tune would overwrite a metric with one of these names, or act on it: `done` ends the trial.
_RESERVED = {
    *("trial", "epoch", "status", "perf", PROBLEM, HEAD, PLACE, IDLE),
    *keys.AUTO_RESULT_KEYS,
    *keys.DEBUG_METRICS,
    keys.DONE,
    keys.EPISODES_THIS_ITER,
    keys.EXPERIMENT_TAG,
    keys.RESULT_DUPLICATE,
    keys.SHOULD_CHECKPOINT,
    keys.TIMESTEPS_THIS_ITER,
}


class Assignment(dict[str, Any]):
    """A trial's config. Callbacks see only its parameters, and the worker gets the rest too."""

    head: Head | None = None
    avoided: Collection[str] = ()  # the places where it must not train
    is_void = False  # another Tune trial has taken its place


def trial_name(number: int) -> str:
    """The name carries the number to the worker, which leaves the config to the parameters."""
    return f"trial_{number:05}"


def trial_number(name: str) -> int:
    return int(name.removeprefix("trial_"))


def result_of(trial: Trial) -> dict[str, Any]:
    """The latest epoch's metrics, if there is one, with NaN for any that was not finite."""
    epoch = len(trial.epochs)
    result: dict[str, Any] = {"trial": trial.number, "epoch": epoch, "training_iteration": epoch}
    metrics = trial.epochs[-1].metrics if trial.epochs else {}
    for name, value in metrics.items():
        key = f"metrics/{name}" if name in _RESERVED else name
        result[key] = math.nan if value is None else value
    return result
