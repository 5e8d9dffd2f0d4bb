"""Whether a training loss has stopped falling because the model can fit no more."""

import math
import statistics

from cluster.analysis.evidence import Evidence
from cluster.store.records import Trial

_FEWEST_EPOCHS = 6
_DECAYED = 0.25  # below this share of its peak, the learning rate is what holds the loss still
# The share of the epochs that each schedule stays above that.
_BRISK_SHARE = {"constant": 1.0, "linear": 0.75, "cosine": 2 / 3, "1cycle": 0.82}


def has_plateaued(evidence: Evidence, trial: Trial, loss: list[float]) -> bool:
    """The loss must already be flat while the learning rate is high, and stay so to the end."""
    brisk = min(len(loss), _brisk_epochs(evidence, trial))
    if brisk < _FEWEST_EPOCHS:
        return False
    late = loss[brisk - brisk // 3 - 1 :]
    # By a fitted line, since a loss that has levelled off still jitters from epoch to epoch.
    fall = -statistics.linear_regression(range(len(late)), late).slope * (len(late) - 1)
    # The second limit rules out a loss that creeps down slowly, but at an even pace.
    return fall <= min(0.03 * abs(late[0]), 0.1 * (loss[0] - min(loss)))


def _brisk_epochs(evidence: Evidence, trial: Trial) -> int:
    """How many epochs passed before the learning rate had decayed."""
    model, count = evidence.task.built_in, len(trial.epochs)
    planned = evidence.run.config.search.max_epochs
    values = evidence.task.parameters(evidence.declared).with_defaults(trial.params)
    if model is None:
        logged = [epoch.metrics.get("learning_rate") or 0 for epoch in trial.epochs]
        if all(logged):
            return max(n for n, rate in enumerate(logged, 1) if rate >= _DECAYED * max(logged))
        if values.get("plateau_patience"):
            return _first_cut(trial, values["plateau_patience"])
        return count * 2 // 3  # the user's code may have a schedule, so allow for a cosine
    schedule = values["schedule"]
    if schedule == "plateau":
        return _first_cut(trial, values["plateau_patience"])
    if schedule in _BRISK_SHARE:
        return math.floor(planned * _BRISK_SHARE[schedule] + 1e-9)
    spans = math.log(_DECAYED) / math.log(values["decay_factor"])
    spans = {"power": 1 / _DECAYED - 1, "piecewise": math.floor(spans) + 1}.get(schedule, spans)
    return math.floor(spans * (values["decay_epochs"] or planned / 2))


def _first_cut(trial: Trial, patience: int) -> int:
    """The epoch after which a plateau in val_loss first lowered the rate, or else the last."""
    lowest, lowest_at = math.inf, 0
    for number, epoch in enumerate(trial.epochs, 1):
        if (loss := epoch.metrics.get("val_loss")) is not None and loss < lowest:
            lowest, lowest_at = loss, number
        if number - lowest_at >= patience:
            return number
    return len(trial.epochs)
