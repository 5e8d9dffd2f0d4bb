"""Diagnoses of the winner, from its curves and its units."""

import math
import re
from collections.abc import Iterator

from cluster.analysis.diagnoses.capacity import move_capacity
from cluster.analysis.diagnoses.diagnosis import Diagnosis, TooLittleError, require
from cluster.analysis.diagnoses.plateau import has_plateaued
from cluster.analysis.diagnoses.remedies import replacing, winning_rate
from cluster.analysis.evidence import Evidence
from cluster.analysis.guessing import guess_score
from cluster.config.space.domains import Domain
from cluster.store.records import Trial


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
        step, space = move_capacity(evidence, wanted=-1)
        observed = f"{'; '.join(signs)}.".capitalize()
        yield Diagnosis("overfitting", "The winner overfits", observed, step, space)
    elif train and _is_low_on_both(train, held_out) and _has_levelled_off(evidence, trial, train):
        step, space = move_capacity(evidence, wanted=1)
        observed = f"Training has levelled off, and {scores}: it does not fit even what it sees."
        yield Diagnosis("underfitting", "The winner underfits", observed, step, space)


def _is_low_on_both(train: list[float], held_out: list[float]) -> bool:
    lately = max(held_out[-max(1, len(held_out) // 4) :])  # one epoch's score may dip by chance
    return train[-1] < 0.85 and train[-1] - lately < 0.02


def _has_levelled_off(evidence: Evidence, trial: Trial, train: list[float]) -> bool:
    # Accuracy stays at the largest class's share for a long time while the loss falls.
    guess = guess_score("accuracy", evidence.data) if evidence.data else None
    if trial.status != "completed" or train[-1] < (guess or 0) + 0.02:
        return False
    is_flat = _late_gain(train) < 0.02 and not _is_improving(evidence, trial)
    return is_flat and has_plateaued(evidence, trial, _curve(trial, "loss"))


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
        yield Diagnosis(
            "dead_units",
            "Many of the winner's ReLU units are dead",
            f"These gave 0 for every validation image tried: {counts}.",
            "Lower the learning rate, or use leaky_relu or batch normalisation.",
            _against_dead_units(evidence),
        )


def _against_dead_units(evidence: Evidence) -> dict[str, Domain]:
    model, tried = evidence.task.built_in, evidence.run.config.space.get("activation")
    if model and model.parameters.find("activation") and not (tried and tried.holds("leaky_relu")):
        leaky = replacing(evidence, "activation", ["leaky_relu", "relu"])
        return {"activation": evidence.early_ranks.spare("activation", leaky)}
    name, rate = winning_rate(evidence) or ("", 0.0)
    if not rate:
        return {}
    lower = replacing(evidence, name, [rate / 10, rate / 3, rate])
    return {name: evidence.early_ranks.spare(name, lower)}
