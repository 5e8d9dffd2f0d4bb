"""Classes of very different sizes, on which plain accuracy rewards ignoring the rare ones."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from cluster.analysis.diagnoses.diagnosis import Diagnosis
from cluster.analysis.diagnoses.remedies import can_add
from cluster.analysis.evidence import Evidence
from cluster.analysis.guessing import guess_score, is_plain_accuracy, largest_class
from cluster.analysis.wording import score
from cluster.config.space.domains import Choice, Domain

_BALANCED = "val_balanced_accuracy"


@dataclass(frozen=True)
class Remedy:
    steps: list[str] = field(default_factory=list)
    objective: str | None = None
    space: dict[str, Domain] = field(default_factory=dict)


def remedy(evidence: Evidence) -> Remedy:
    """What the study does not yet do for its rare classes. Nothing, if it has none."""
    if not (evidence.data and evidence.data.is_imbalanced):
        return Remedy()
    config, steps, objective = evidence.run.config, [], None
    if is_plain_accuracy(config.objective.metric) or config.objective.metric.endswith("loss"):
        if _BALANCED in evidence.scored[0].epochs[-1].metrics:
            objective = _BALANCED
            steps.append(f"set objective: {_BALANCED}")
        else:
            steps.append(f"report {_BALANCED} (the mean of the classes' recalls) as the objective")
    space: dict[str, Domain] = {}
    tried = (evidence.declared | config.space).get("class_weight")
    if tried is None or tried.representative_values() == ["none"]:
        if can_add(evidence, "class_weight"):
            space["class_weight"] = Choice(values=["none", "balanced"])
            steps.append("search class_weight: [none, balanced]")
        else:
            steps.append("give the rare classes more weight in your loss")
    return Remedy([f"{', and '.join(steps).capitalize()}."] if steps else [], objective, space)


def plain_accuracy(evidence: Evidence) -> Iterator[Diagnosis]:
    data, metric = evidence.data, evidence.run.config.objective.metric
    if not (data and data.is_imbalanced and is_plain_accuracy(metric)):
        return
    ratio = max(data.class_counts) / min(filter(None, data.class_counts))
    observed = (
        f"Class {data.shape.class_names[largest_class(data)]} has {ratio:.3g} times the images of "
        f"the rarest, and always guessing it gives {metric} {score(guess_score(metric, data))}."
    )
    _, trial = evidence.winner
    best = evidence.run.ranking.best_epoch(trial) or 0
    if (balanced := trial.epochs[best - 1].metrics.get(_BALANCED)) is not None:
        observed += f" The winner's {_BALANCED} is {score(balanced)}."
    found = remedy(evidence)
    yield Diagnosis(
        "imbalance",
        "Accuracy hardly counts the rare classes",
        observed,
        " ".join(found.steps),
        found.space,
        objective=found.objective,
    )
