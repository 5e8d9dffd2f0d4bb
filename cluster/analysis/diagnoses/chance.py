"""A best trial that is no better than a guess, so that the study has no winner."""

from cluster.analysis.diagnoses import imbalance, stalled
from cluster.analysis.diagnoses.diagnosis import Diagnosis
from cluster.analysis.evidence import Evidence
from cluster.analysis.guessing import guess_score, largest_class
from cluster.analysis.skill import Skill
from cluster.analysis.wording import score
from cluster.store.records import Trial

_FEW_IMAGES = 30  # of the rarest class, in validation


def no_better_than_guessing(evidence: Evidence, trial: Trial | None = None) -> Diagnosis | None:
    """Of this trial, or else of the one that `export` takes."""
    if not evidence.scored:
        return None
    trial = trial or evidence.winner[1]
    skill = Skill.of(evidence, trial)
    if skill is None or skill.beats_guessing:
        return None
    is_best = trial.original_number == evidence.winning_number
    subject = "The best trial" if is_best else f"Trial {trial.original_number}"
    headline = f"{subject} is no better than guessing"
    if skill.only_class is not None:
        headline += f": it always predicts class {skill.only_class}"
    observed = _observations(skill)
    remedy = imbalance.remedy(evidence)
    steps, space = list(remedy.steps), remedy.space
    if stall := stalled.no_learning(evidence):
        observed.append(f"{stall.headline}. {stall.evidence}")
        steps.append(stall.next_step)
        space = space | stall.space
    else:
        steps.append("Train for longer, and check that the labels fit the images.")
    if skill.only_class is None and min(evidence.class_sizes) < _FEW_IMAGES:
        steps.append("A small lead shows only on more images: see data.validation and data.folds.")
    kind = stall.kind if stall else "guessing"
    return Diagnosis(
        kind, headline, " ".join(observed), " ".join(steps), space, objective=remedy.objective
    )


def _observations(skill: Skill) -> list[str]:
    evidence, data = skill.evidence, skill.data
    names = [evidence.run.config.objective.metric, "val_accuracy"]
    names += ["val_balanced_accuracy"] if data.is_imbalanced else []
    names = [name for name in names if name in skill.metrics and guess_score(name, data)]
    names = list(dict.fromkeys(names or ["val_balanced_accuracy"]))
    own = " and ".join(f"{name} {score(skill.metrics[name])}" for name in names)
    guesses = " and ".join(score(guess_score(name, data)) for name in names)
    largest = data.shape.class_names[largest_class(data)]
    guess = f"always guessing class {largest}" if data.is_imbalanced else "a guess"
    observed = [f"It has {own}, where {guess} gives {guesses}."]
    if skill.ranks_well:
        observed.append("Its probabilities do tell the classes apart, but its predictions do not.")
    elif max(skill.lead("val_accuracy"), skill.lead("val_balanced_accuracy")) > 1e-4:
        images = sum(map(sum, data.validation_counts))
        observed.append(f"On {images} validation images, luck can give the best trial that lead.")
    if data.is_imbalanced and "val_balanced_accuracy" not in skill.metrics:
        observed.append("Accuracy alone does not show whether it finds the rare classes.")
    return observed
