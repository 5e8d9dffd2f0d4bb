"""What the diagnoses need to know before they put a parameter in the next study's space."""

from collections.abc import Sequence
from typing import Any

from cluster.analysis.evidence import Evidence
from cluster.analysis.rates import rate_name
from cluster.config.space.domains import Choice

# Only training a builder shows for sure what reaches it. These are signs that something may not.
_OWN_STEP = r"def (train_step|compute_loss)\b"
_OWN_WEIGHTS = r"\b(class|sample)_weight\s*="
_OWN_FIT = r"def fit\b"
_OWN_BATCHES = r"Dataset|Sequence|\.flow\(|\byield\b"


def can_add(evidence: Evidence, name: str) -> bool:
    """Whether tunefleet would apply this built-in parameter to the study's model."""
    if evidence.task.parameters(evidence.declared).find(name) is None:
        return False
    if evidence.task.built_in:
        return True
    if evidence.run.findings.traits.own_loop:
        return False
    mentions = evidence.code_mentions
    if name == "class_weight":
        return not (mentions(_OWN_STEP) or mentions(_OWN_WEIGHTS))
    return not (mentions(_OWN_FIT) and mentions(_OWN_BATCHES))


def winning_value(evidence: Evidence, name: str) -> Any:
    """As the winner had it, if only by default. None if it did not read the parameter."""
    parameters = evidence.task.parameters(evidence.declared)
    values, parameter = parameters.with_defaults(evidence.winner[1].params), parameters.find(name)
    if parameter and parameter.read_when and not parameter.read_when.test(values):
        return None
    return values.get(name)


def winning_rate(evidence: Evidence) -> tuple[str, float] | None:
    """The name and value of the winner's learning rate."""
    known = evidence.task.parameters(evidence.declared).declared
    name = rate_name([*evidence.winner[1].params, *known])
    rate = winning_value(evidence, name) if name else None
    return (name, rate) if name and isinstance(rate, float) and rate > 0 else None


def replacing(evidence: Evidence, name: str, values: Sequence[Any]) -> Choice:
    """These values, under the same condition as the parameter has now."""
    before = evidence.run.config.space.get(name)
    tidy = (float(f"{value:.3g}") if isinstance(value, float) else value for value in values)
    return Choice(values=list(dict.fromkeys(tidy)), when=before.when if before else {})
