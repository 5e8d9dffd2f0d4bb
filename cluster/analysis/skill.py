"""Whether a trial scores above a guess by more than luck would give the best of many."""

import math
import statistics
from dataclasses import dataclass
from functools import cached_property

from cluster.analysis.evidence import Evidence
from cluster.analysis.guessing import guess_score, is_plain_accuracy
from cluster.store.records import DataSummary, Trial

_SIGNIFICANCE = 0.05  # the chance that a study of mere guesses gets a winner
# This much of the way from a guess to a perfect score counts, however few the images are.
_BEYOND_DOUBT = 0.75
_ROUNDING = 1e-5


@dataclass(frozen=True)
class Skill:
    """What one epoch's validation scores show."""

    evidence: Evidence
    data: DataSummary
    metrics: dict[str, float]

    @classmethod
    def of(cls, evidence: Evidence, trial: Trial) -> Skill | None:
        """At its best epoch. None if the classes' sizes or the trial's accuracy are not known."""
        data, best = evidence.data, evidence.run.ranking.best_epoch(trial)
        if not (data and best and guess_score("val_accuracy", data)):
            return None
        reported = trial.epochs[best - 1].metrics
        metrics = {
            "val_accuracy" if is_plain_accuracy(name) else name: value
            for name, value in reported.items()
            if name.startswith("val_") and value is not None
        }
        # A trainable's accuracy may be in percent.
        shares = {name: value for name, value in metrics.items() if name.endswith("accuracy")}
        if not shares.keys() & {"val_accuracy", "val_balanced_accuracy"}:
            return None
        return cls(evidence, data, metrics) if all(0 <= v <= 1 for v in shares.values()) else None

    @property
    def beats_guessing(self) -> bool:
        if self._accuracy_is_better or self._balanced_accuracy_is_better:
            return True
        # Good probabilities are of no use as they are, if the likeliest class is never more right.
        return self.ranks_well and self.lead("val_balanced_accuracy") > _ROUNDING

    @property
    def ranks_well(self) -> bool:
        """Whether its probabilities tell the classes apart, whichever class it then predicts."""
        return self._auc_is_better or self._loss_is_better

    @cached_property
    def only_class(self) -> str | None:
        """The class that it predicts for every image, where its two accuracies show that."""
        accuracy, balanced = (self.metrics.get(f"val{n}_accuracy") for n in ("", "_balanced"))
        if accuracy is None or balanced is None or not self.data.is_imbalanced:
            return None
        if abs(self.lead("val_balanced_accuracy")) > _ROUNDING:
            return None
        folds = self.data.validation_counts
        names = [
            name
            for at, name in enumerate(self.data.shape.class_names)
            if abs(accuracy - statistics.fmean(f[at] / sum(f) for f in folds)) < _ROUNDING
        ]
        return names[0] if len(names) == 1 else None

    def lead(self, metric: str) -> float:
        """How far the score is above that of a guess, or 0 if either is not known."""
        guess = guess_score(metric, self.data)
        return 0 if guess is None or metric not in self.metrics else self.metrics[metric] - guess

    @cached_property
    def _tolerated_chance(self) -> float:
        # Each epoch of each trial is a try at luck, for the predictions and for the probabilities.
        tries = 2 * sum(len(trial.epochs) for trial in self.evidence.scored)
        return _SIGNIFICANCE / max(1, tries)

    @property
    def _standard_errors(self) -> float:
        return statistics.NormalDist().inv_cdf(1 - self._tolerated_chance)

    def _stands_out(self, metric: str, noise: float) -> bool:
        room = 1 - (guess_score(metric, self.data) or 0)
        return self.lead(metric) > min(self._standard_errors * noise, _BEYOND_DOUBT * room)

    @property
    def _accuracy_is_better(self) -> bool:
        guess = guess_score("val_accuracy", self.data) or 0
        images = sum(self.evidence.class_sizes)
        if self._stands_out("val_accuracy", math.sqrt(guess * (1 - guess) / images)):
            return True
        # Each blind departure from a large majority is far likelier to lose an image than to win
        # one, so that luck is ever n images ahead has the chance odds ** n. One is always luck.
        odds, ahead = (1 - guess) / guess, self.lead("val_accuracy") * images - 1
        return odds < 1 and ahead > 0 and odds**ahead < self._tolerated_chance

    @property
    def _balanced_accuracy_is_better(self) -> bool:
        *rare, largest = sorted(self.evidence.class_sizes)
        if not rare:
            return False
        # A model that seldom predicts the rare classes has little chance of luck with them. It can
        # have done so at most for its mistakes and for their own images.
        mistakes = 1 - self.metrics.get("val_accuracy", 0)
        classes = len(rare) + 1
        departs = min(mistakes + sum(rare) / (sum(rare) + largest), 1 - 1 / classes)
        each = departs / len(rare)
        variance = departs * (1 - departs) / largest + sum(each * (1 - each) / n for n in rare)
        return self._stands_out("val_balanced_accuracy", math.sqrt(variance) / classes)

    @property
    def _auc_is_better(self) -> bool:
        sizes = self.evidence.class_sizes
        if len(sizes) < 2 or self.metrics.get("val_auc", 0) > 1:
            return False
        total = sum(sizes)
        variance = statistics.fmean((total + 1) / (12 * n * (total - n)) for n in sizes)
        return self._stands_out("val_auc", math.sqrt(variance / (len(sizes) - 1)))

    @property
    def _loss_is_better(self) -> bool:
        """Only a built-in model's loss is known to be the cross-entropy."""
        examined = self.evidence.examined
        if not (self.evidence.task.built_in and examined and examined.loss_noise):
            return False
        return -self.lead("val_loss") > self._standard_errors * examined.loss_noise
