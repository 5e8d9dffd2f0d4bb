"""Diagnoses of the winner, from its curves and its units."""

import math
import re
from collections.abc import Iterator

from cluster.analysis import ranges
from cluster.analysis.diagnoses.diagnosis import Diagnosis, TooLittleError, require
from cluster.analysis.evidence import Axis, Evidence
from cluster.config.space.domains import Choice, Domain
from cluster.store.records import Trial

# The user's own parameters are known only by their names.
_LOWERS_CAPACITY = re.compile(r"drop|decay$|^wd$|^l[12]($|_)|regulari[sz]|smoothing|cutout|augment")
_RAISES_CAPACITY = re.compile(r"unit|neuron|filter|channel|width|depth|layers|blocks|hidden")


def _curve(trial: Trial, metric: str) -> list[float]:
    """The metric at each epoch, or an empty list if some epoch lacks it."""
    values = [value for epoch in trial.epochs if (value := epoch.metrics.get(metric)) is not None]
    return values if len(values) == len(trial.epochs) else []


def _accuracies(trial: Trial) -> tuple[list[float], list[float]]:
    """The training and validation accuracy curves. Top-k accuracies do not count."""
    names = (n for n in trial.epochs[0].metrics if re.fullmatch(r"(?!val_|.*top)\w*acc(uracy)?", n))
    name = next(names, "")
    train, held_out = _curve(trial, name), _curve(trial, f"val_{name}")
    return (train, held_out) if train and held_out and max(train) <= 1 else ([], [])


def capacity(evidence: Evidence) -> Iterator[Diagnosis]:
    """Whether the winner overfits or underfits."""
    _, trial = evidence.winner
    require(len(trial.epochs), 3, "epochs of the winner")
    train, held_out = _accuracies(trial)
    loss, val_loss = _curve(trial, "loss"), _curve(trial, "val_loss")
    if not (train or (loss and val_loss)):
        raise TooLittleError("no metric is reported for both training and validation")
    signs = []
    gap, noise = math.inf, 0.0  # with no accuracies, the losses alone decide
    if train:
        gap = train[-1] - held_out[-1]
        noise = evidence.accuracy_noise(held_out[-1]) or 0
        scores = (
            f"its last epoch has accuracy {train[-1]:.1%} in training and {held_out[-1]:.1%} in "
            "validation"
        )
        if gap > max(0.1, 3 * noise):
            signs.append(scores)
    if loss and val_loss and gap > max(0.03, 2 * noise):
        lowest = min(val_loss)
        lowest_at = val_loss.index(lowest)
        if val_loss[-1] - lowest > max(0.15 * lowest, 0.05) and loss[-1] < loss[lowest_at]:
            signs.append(
                f"its val_loss rose from {lowest:.3g} at epoch {lowest_at + 1} to "
                f"{val_loss[-1]:.3g}, while the training loss fell from {loss[lowest_at]:.3g} to "
                f"{loss[-1]:.3g}"
            )
    if signs:
        step, space = _move_capacity(evidence, wanted=-1)
        observed = f"{'; '.join(signs)}.".capitalize()
        yield Diagnosis("overfitting", "The winner overfits", observed, step, space)
    elif train and train[-1] < 0.85 and gap < 0.02 and _has_levelled_off(evidence, trial, train):
        step, space = _move_capacity(evidence, wanted=1)
        observed = f"Training has levelled off, and {scores}: it does not fit even what it sees."
        yield Diagnosis("underfitting", "The winner underfits", observed, step, space)


def _has_levelled_off(evidence: Evidence, trial: Trial, train: list[float]) -> bool:
    is_flat = _late_gain(train) < 0.01 and not _is_improving(evidence, trial)
    return is_flat and trial.status == "completed"


def _capacity_of(axis: Axis) -> int:
    """1 if raising the parameter lets the model fit more, -1 if less, and 0 if neither."""
    if axis.declared:
        return axis.declared.capacity
    name = axis.name.lower()
    if _LOWERS_CAPACITY.search(name):
        return -1
    return 1 if _RAISES_CAPACITY.search(name) else 0


def _move_capacity(evidence: Evidence, wanted: int) -> tuple[str, dict[str, Domain]]:
    """Advice, and changes to the space, that raise (1) or lower (-1) the winner's capacity."""
    _, winner = evidence.winner
    moves, space = [], {}
    for axis in evidence.axes:
        direction = wanted * _capacity_of(axis)
        if direction == 0 or not axis.covers(winner):
            continue
        value, upwards = winner.params[axis.name], direction > 0
        if not axis.is_numeric:
            opposite = not upwards
            if value == opposite:  # a flag that is set the wrong way
                moves.append(f"turn {axis.name} {'on' if upwards else 'off'}")
            continue
        low, high = axis.bounds
        wider = ranges.extended(axis, upwards)
        if wider or value != (high if upwards else low):
            moves.append(f"{'raise' if upwards else 'lower'} {axis.name} from {value:.3g}")
        # If the winner is in the other half of the range, the range is not what limits it.
        edge = 1 if upwards else 0
        if wider and abs(axis.place(value) - edge) <= 0.5:
            space[axis.name] = wider
    if moves:
        advice = f"Of the searched parameters, {', or '.join(moves)}."
        if wanted < 0:
            advice += " More augmentation or more images would help too."
        return advice, space
    config = evidence.run.config
    if wanted > 0:
        space = _larger(evidence)
        advice = "search a wider or deeper model, or less regularisation"
    else:
        advice = "search dropout or weight_decay, add flip or shift, or get more images"
        if _has_parameter(evidence, "dropout") and "dropout" not in config.space:
            space = {"dropout": Choice(values=[0.0, 0.2, 0.4])}
    return f"No searched parameter moves capacity that way; {advice}.", space


def _has_parameter(evidence: Evidence, name: str) -> bool:
    model = evidence.task.built_in
    return model is not None and name in model.parameters.declared


def _larger(evidence: Evidence) -> dict[str, Domain]:
    """A built-in model's size parameter at 1, 2 and 4 times the winner's value."""
    model = evidence.task.built_in
    _, winner = evidence.winner
    if model is None or model.size_parameter is None:
        return {}
    name, parameters = model.size_parameter, model.parameters
    values = parameters.with_defaults(winner.params)
    condition = parameters.declared[name].read_when
    if condition and not condition.test(values):
        return {}
    return {name: Choice(values=[values[name] * factor for factor in (1, 2, 4)])}


def _late_gain(curve: list[float]) -> float:
    """How far the curve ends above the best that it reached before its last quarter."""
    return curve[-1] - max(curve[: -max(1, len(curve) // 4)])


def _gains(evidence: Evidence, trial: Trial) -> list[float]:
    return [evidence.run.ranking.gain(trial, n + 1) for n in range(len(trial.epochs))]


def _is_improving(evidence: Evidence, trial: Trial) -> bool:
    gains = _gains(evidence, trial)
    at_end = len(gains) >= evidence.run.config.search.max_epochs and gains[-1] == max(gains)
    return at_end and _late_gain(gains) > max(evidence.noise or 0, 0.05 * (gains[-1] - min(gains)))


def timing(evidence: Evidence) -> Iterator[Diagnosis]:
    """Whether the winner needed more epochs than max_epochs, or far fewer."""
    _, trial = evidence.winner
    config, count = evidence.run.config, len(trial.epochs)
    require(count, 3, "epochs of the winner")
    metric = config.objective.metric
    gains, curve = _gains(evidence, trial), _curve(trial, metric)
    best = evidence.run.ranking.best_epoch(trial) or count
    slack = max(2 * (evidence.noise or 0), 0.1 * (max(gains) - min(gains)))
    has_fallen = max(gains) - gains[-1] > slack
    if _is_improving(evidence, trial):
        before = count - max(1, count // 4)
        yield Diagnosis(
            "still_improving",
            "The winner was still improving",
            f"Its {metric} went from {curve[before - 1]:.4g} at epoch {before} to {curve[-1]:.4g} "
            f"at epoch {count}, its last.",
            f"Set search.max_epochs to {2 * count}, or export with --more-epochs {count}.",
            search={"max_epochs": min(10_000, 2 * count)},
        )
    elif count == config.search.max_epochs and count >= 4 and best <= count / 2 and has_fallen:
        enough = max(config.search.min_epochs, math.ceil(1.5 * best))
        yield Diagnosis(
            "peaked_early",
            "The winner peaked early",
            f"Its {metric} was best at epoch {best}, with {curve[best - 1]:.4g}, and was "
            f"{curve[-1]:.4g} by epoch {count}.",
            f"The export takes epoch {best}. To save time, set search.max_epochs to {enough}.",
            search={"max_epochs": enough},
        )


def dead_units(evidence: Evidence) -> Iterator[Diagnosis]:
    if not evidence.task.is_keras_model:
        return
    if evidence.examined is None or not evidence.examined.layers:
        raise TooLittleError("the winner's model is examined when a run ends")
    layers = [layer for layer in evidence.examined.layers if layer.units >= 8]
    if dead := [layer for layer in layers if 2 * layer.dead > layer.units]:
        counts = ", ".join(f"{layer.dead} of {layer.units} in {layer.name}" for layer in dead)
        is_ours = _has_parameter(evidence, "activation")
        yield Diagnosis(
            "dead_units",
            "Many of the winner's ReLU units are dead",
            f"These gave 0 for every validation image tried: {counts}.",
            "Lower the learning rate, or use leaky_relu or batch normalisation.",
            {"activation": Choice(values=["leaky_relu", "relu"])} if is_ours else {},
        )
