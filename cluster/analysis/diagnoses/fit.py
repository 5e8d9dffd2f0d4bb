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
_RESTRAINS = re.compile(r"drop|decay$|^wd$|^l[12]($|_)|regulari[sz]|smoothing|cutout|augment")
_ENLARGES = re.compile(r"unit|neuron|filter|channel|width|depth|layers|blocks|hidden")


def _curve(trial: Trial, metric: str) -> list[float]:
    """Empty unless every epoch has it."""
    values = [value for epoch in trial.epochs if (value := epoch.metrics.get(metric)) is not None]
    return values if len(values) == len(trial.epochs) else []


def _accuracies(trial: Trial) -> tuple[list[float], list[float]]:
    names = (n for n in trial.epochs[0].metrics if re.fullmatch(r"(?!val_|.*top)\w*acc(uracy)?", n))
    name = next(names, "")
    train, held_out = _curve(trial, name), _curve(trial, f"val_{name}")
    return (train, held_out) if train and held_out and max(train) <= 1 else ([], [])


def capacity(evidence: Evidence) -> Iterator[Diagnosis]:
    trial = evidence.winner[1]
    require(len(trial.epochs), 3, "epochs of the winner")
    (train, held_out), loss, val_loss = (
        _accuracies(trial),
        *(_curve(trial, m) for m in ("loss", "val_loss")),
    )
    if not (train or (loss and val_loss)):
        raise TooLittleError("no metric is reported for both training and validation")
    signs, gap, noise = [], math.inf, 0.0
    if train:
        gap, noise = train[-1] - held_out[-1], evidence.accuracy_noise(held_out[-1]) or 0
        scores = (
            f"its last epoch has accuracy {train[-1]:.1%} in training and {held_out[-1]:.1%} in "
            "validation"
        )
        signs += [scores] if gap > max(0.1, 3 * noise) else []
    if loss and val_loss and gap > max(0.03, 2 * noise):
        turn = val_loss.index(lowest := min(val_loss))
        if val_loss[-1] - lowest > max(0.15 * lowest, 0.05) and loss[-1] < loss[turn]:
            signs.append(
                f"its val_loss rose from {lowest:.3g} at epoch {turn + 1} to {val_loss[-1]:.3g}, "
                f"while the training loss fell from {loss[turn]:.3g} to {loss[-1]:.3g}"
            )
    if signs:
        step, space = _move_capacity(evidence, -1)
        proof = f"{'; '.join(signs)}.".capitalize()
        yield Diagnosis("overfitting", "The winner overfits", proof, step, space)
    elif train and train[-1] < 0.85 and gap < 0.02 and _has_levelled_off(evidence, trial, train):
        step, space = _move_capacity(evidence, 1)
        proof = f"Training has levelled off, and {scores}: it does not fit even what it sees."
        yield Diagnosis("underfitting", "The winner underfits", proof, step, space)


def _has_levelled_off(evidence: Evidence, trial: Trial, train: list[float]) -> bool:
    is_flat = _late_gain(train) < 0.01 and not _is_improving(evidence, trial)
    return is_flat and trial.status == "completed"


def _capacity_of(axis: Axis) -> int:
    if axis.declared:
        return axis.declared.capacity
    name = axis.name.lower()
    return -1 if _RESTRAINS.search(name) else 1 if _ENLARGES.search(name) else 0


def _move_capacity(evidence: Evidence, wanted: int) -> tuple[str, dict[str, Domain]]:
    moves, space, winner = [], {}, evidence.winner[1]
    for axis in evidence.axes:
        if (way := wanted * _capacity_of(axis)) and axis.covers(winner):
            value, upwards = winner.params[axis.name], way > 0
            if not axis.is_numeric:
                moves += [f"turn {axis.name} {'on' if upwards else 'off'}"] * (
                    value == (not upwards)
                )
                continue
            wider = ranges.extended(axis, upwards)
            if wider or value != axis.bounds[upwards]:
                moves.append(f"{'raise' if upwards else 'lower'} {axis.name} from {value:.3g}")
            # While the search had room to go that way, and did not, its range is not the limit.
            if wider and abs(axis.place(value) - upwards) <= 0.5:
                space[axis.name] = wider
    if moves:
        also = " More augmentation or more images would help too." * (wanted < 0)
        return f"Of the searched parameters, {', or '.join(moves)}.{also}", space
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
    model, winner = evidence.task.built_in, evidence.winner[1]
    if model is None or model.size_parameter is None:
        return {}
    name, parameters = model.size_parameter, model.parameters
    values, reader = parameters.with_defaults(winner.params), parameters.declared[name].read_when
    if reader and not reader.test(values):
        return {}
    return {name: Choice(values=[values[name] * factor for factor in (1, 2, 4)])}


def _late_gain(curve: list[float]) -> float:
    """Over the last quarter."""
    return curve[-1] - max(curve[: -max(1, len(curve) // 4)])


def _gains(evidence: Evidence, trial: Trial) -> list[float]:
    return [evidence.run.ranking.gain(trial, n + 1) for n in range(len(trial.epochs))]


def _is_improving(evidence: Evidence, trial: Trial) -> bool:
    gains = _gains(evidence, trial)
    at_end = len(gains) >= evidence.run.config.search.max_epochs and gains[-1] == max(gains)
    return at_end and _late_gain(gains) > max(evidence.noise or 0, 0.05 * (gains[-1] - min(gains)))


def timing(evidence: Evidence) -> Iterator[Diagnosis]:
    trial, config = evidence.winner[1], evidence.run.config
    require(count := len(trial.epochs), 3, "epochs of the winner")
    metric, gains = config.objective.metric, _gains(evidence, trial)
    best, curve = evidence.run.ranking.best_epoch(trial) or count, _curve(trial, metric)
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
    elif 2 * best <= count == config.search.max_epochs and count >= 4 and has_fallen:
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
