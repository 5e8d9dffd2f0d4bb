"""The leaders' scores on fresh seeds. They are the trials of a second study within the first."""

import math
import statistics
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from cluster.store.directory import Store
from cluster.store.ranking import Ranking
from cluster.store.records import Run, Trial
from trainables.locations import below

FOLDER = "confirmation"


@dataclass(frozen=True)
class Confirmed:
    trial: int  # its number in the study
    params: dict[str, Any]
    scores: list[float | None]  # one for each seed; None where it diverged
    mean: float | None
    margin: float | None  # half the width of the mean's 95% interval

    @classmethod
    def of(cls, number: int, seeds: list[Trial], ranking: Ranking) -> Confirmed:
        from scipy.special import stdtrit

        scores = [ranking.score(trial) for trial in seeds]
        known = [score for score in scores if score is not None]
        margin = None
        if len(known) > 1:
            error = statistics.stdev(known) / math.sqrt(len(known))
            margin = float(stdtrit(len(known) - 1, 0.975)) * error
        mean = statistics.fmean(known) if known else None
        return cls(number, seeds[0].params, scores, mean, margin)


@dataclass(frozen=True)
class Confirmation:
    store: Store
    run: Run
    standings: list[Confirmed]  # best first
    best_seeds: list[Trial]  # the best seed of each standing that has a score

    @classmethod
    def of(cls, store: Store, run: Run, trials: list[Trial]) -> Confirmation:
        ranking = run.ranking
        seeds = defaultdict(list)
        for trial in trials:
            seeds[trial.origin or 0].append(trial)

        def sort_key(standing: Confirmed) -> tuple[float, float]:
            # A trial that diverges on some seeds is no safe choice, whatever the others score.
            share_diverged = standing.scores.count(None) / len(standing.scores)
            return share_diverged, -ranking.objective.gain(standing.mean or 0)

        standings = [Confirmed.of(number, group, ranking) for number, group in seeds.items()]
        standings.sort(key=sort_key)
        best = (ranking.best_first(seeds[standing.trial])[0] for standing in standings)
        return cls(store, run, standings, [trial for trial in best if trial.has_score])

    @property
    def is_clear(self) -> bool | None:
        """Whether the first beats the second by Welch's t-test; None if scores are lacking."""
        from scipy.stats import ttest_ind_from_stats

        if any(None in standing.scores for standing in self.standings[:2]):
            return None
        samples = [[s for s in c.scores if s is not None] for c in self.standings[:2]]
        if len(samples) < 2 or min(map(len, samples)) < 2:
            return None
        mean1, mean2 = map(statistics.fmean, samples)
        std1, std2 = map(statistics.stdev, samples)
        count1, count2 = map(len, samples)
        if std1 == 0 and std2 == 0:
            return mean1 != mean2
        test = ttest_ind_from_stats(mean1, std1, count1, mean2, std2, count2, equal_var=False)
        return bool(test.pvalue < 0.05)


def is_settled(trial: Trial) -> bool:
    """Whether a seed is done. A failed one is retried, since these parameters trained before."""
    return trial.ended and trial.status != "failed"


def store_of(study: Store) -> Store:
    return Store(below(study.files.location, FOLDER))


def current(study: Store, leader: Trial) -> Confirmation | None:
    """What has been confirmed, if that includes the study's present leader."""
    store = store_of(study)
    if (run := store.last_run()) is None:
        return None
    trials = list(store.trials(run.since).values())
    if not (len(trials) >= run.trials and all(map(is_settled, trials))):
        # An extension is under way. Trials are only ever added, so an earlier run's still stand.
        finished = _last_finished_run(store, before=run.number)
        trials = trials[: finished.trials] if finished else []
    if all(map(is_settled, trials)) and any(trial.origin == leader.number for trial in trials):
        found = Confirmation.of(store, run, trials)
        return found if found.best_seeds else None
    return None


def _last_finished_run(store: Store, before: int) -> Run | None:
    for number in range(before - 1, 0, -1):
        heartbeat = store.heartbeat(number)
        if heartbeat and heartbeat.outcome == "finished":
            return store.run(number)
    return None
