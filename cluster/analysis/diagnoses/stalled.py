"""A study in which nothing has learned, so that its ranking is chance."""

import math

from cluster.analysis.diagnoses.diagnosis import Diagnosis
from cluster.analysis.diagnoses.remedies import replacing, winning_rate
from cluster.analysis.evidence import Evidence
from cluster.analysis.guessing import guess_score
from cluster.analysis.rates import rate_name
from cluster.analysis.skill import Skill
from cluster.config.space.domains import Domain, Range

_TOO_LOW, _TOO_HIGH = 2e-4, 0.05  # learning rates


def no_learning(evidence: Evidence) -> Diagnosis | None:
    config, shape = evidence.run.config, evidence.run.shape
    losses = [e.metrics.get("loss") for trial in evidence.scored for e in trial.epochs]
    if not (evidence.task.is_keras_model and shape and all(losses) and evidence.scored[0].ended):
        return None
    lowest = min(filter(None, losses))
    data = evidence.data
    guess = (data and guess_score("loss", data)) or math.log(len(shape.class_names))
    if lowest < 0.95 * guess:
        return None
    # With one large class a guess has a low loss, and a model with class weights may stay above it.
    skill = Skill.of(evidence, evidence.winner[1]) if data and data.is_imbalanced else None
    if skill and skill.beats_guessing:
        return None
    observed = f"The lowest training loss is {lowest:.3g}, and a guess would give {guess:.3g}."
    headline = "No trial has learned much"
    space = evidence.run.findings.declared | config.space
    name = rate_name(space) or ""
    rates = [rate for t in evidence.trials if isinstance(rate := t.params.get(name), float)]
    # Scores at chance show no trend, so this goes by the rates that usually work.
    if rates and (max(rates) < _TOO_LOW or min(rates) > _TOO_HIGH):
        ends = (max(rates), 1e-2) if max(rates) < _TOO_LOW else (1e-4, min(rates))
        low, high = (float(f"{end:.2g}") for end in ends)
        wider: Domain = Range(min=low, max=high, log=True, when=space[name].when)
        if config.search.sampler == "grid":
            wider = wider.model_copy(update={"points": 4})
        wider = evidence.early_ranks.spare(name, wider)
        tried = f" {name} was between {min(rates):.2g} and {max(rates):.2g}."
        step = f"Search {name} over {wider}, or run tunefleet lr-find."
        return Diagnosis("no_learning", headline, observed + tried, step, {name: wider})
    step = "Run tunefleet lr-find, train for longer, and check that the labels fit the images."
    return Diagnosis("no_learning", headline, observed, step, _rates_around_fixed_one(evidence))


def _rates_around_fixed_one(evidence: Evidence) -> dict[str, Domain]:
    """A tenth of the learning rate to ten times it, if it was not searched."""
    name, rate = winning_rate(evidence) or ("", 0.0)
    if not rate or any(axis.name == name for axis in evidence.axes):
        return {}
    return {name: replacing(evidence, name, [rate / 10, rate, rate * 10])}
