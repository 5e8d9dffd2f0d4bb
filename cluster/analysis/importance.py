"""Which parameters decide the score, by Optuna's PED-ANOVA."""

import math
import warnings

import optuna

from cluster.analysis.evidence import Evidence
from cluster.search.samplers import coding

FEWEST_TRIALS = 12


def importances(evidence: Evidence) -> dict[int, dict[str, float]]:
    """Importances at up to two epochs: the last that most trials reached, and that 24 did."""
    epochs = {evidence.common_epoch, evidence.epoch_reached_by(2 * FEWEST_TRIALS)}
    found = {epoch: importance_at(evidence, epoch) for epoch in sorted(epochs)}
    return {epoch: shares for epoch, shares in found.items() if shares}


def importance_at(evidence: Evidence, epoch: int) -> dict[str, float]:
    """Shares that add up to 1, largest first. Empty if there is too little to go on."""
    gains = evidence.gains_at(epoch)
    finite = {gain for _, gain in gains if math.isfinite(gain)}
    if len(gains) < FEWEST_TRIALS or len(finite) < 2 or len(evidence.axes) < 2:
        return {}
    worst = 2 * min(finite) - max(finite)  # given to diverged trials, in place of -inf
    distributions = {axis.name: coding.distribution(axis.domain) for axis in evidence.axes}
    study = optuna.create_study(direction="maximize")
    for trial, gain in gains:
        params = {
            axis.name: coding.encode(axis.domain, trial.params[axis.name])
            for axis in evidence.axes
            if axis.covers(trial)
        }
        used = {name: distributions[name] for name in params}
        frozen = optuna.trial.create_trial(
            params=params, distributions=used, value=max(gain, worst)
        )
        study.add_trial(frozen)
    with warnings.catch_warnings(action="ignore"):
        # The best tenth of a small study is too few trials to describe.
        best = min(0.3, max(0.1, 30 / len(gains)))
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=best)
        shares = optuna.importance.get_param_importances(study, evaluator=evaluator)
    return {name: float(share) for name, share in shares.items()}
