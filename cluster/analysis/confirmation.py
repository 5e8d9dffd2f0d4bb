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
    def of(cls, number: int, seeds: list[Trial], ranking: Ranking) -> "Confirmed":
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
    champions: list[Trial]  # the best seed of each standing that has a score

    @classmethod
    def of(cls, store: Store, run: Run, trials: list[Trial]) -> "Confirmation":
        ranking, seeds = run.ranking, defaultdict(list)
        for trial in trials:
            seeds[trial.origin or 0].append(trial)
        # One that diverges on some seeds is no safe choice, whatever the others score.
        standings = sorted(
            (Confirmed.of(number, group, ranking) for number, group in seeds.items()),
            key=lambda c: (
                c.scores.count(None) / len(c.scores),
                -ranking.objective.gain(c.mean or 0),
            ),
        )
        best = (ranking.best_first(seeds[standing.trial])[0] for standing in standings)
        return cls(store, run, standings, [trial for trial in best if trial.has_score])

    @property
    def is_clear(self) -> bool | None:
        """Whether the first beats the second by Welch's t-test; None if that cannot be asked."""
        from scipy.stats import ttest_ind_from_stats

        if any(None in standing.scores for standing in self.standings[:2]):
            return None
        samples = [[s for s in c.scores if s is not None] for c in self.standings[:2]]
        if len(samples) < 2 or min(map(len, samples)) < 2:
            return None
        one, other = ((statistics.fmean(s), statistics.stdev(s), len(s)) for s in samples)
        if not (one[1] or other[1]):
            return one[0] != other[0]
        return bool(ttest_ind_from_stats(*one, *other, equal_var=False).pvalue < 0.05)


def is_settled(trial: Trial) -> bool:
    """Its parameters have trained before, so a failure is most likely the machine's."""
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
        heartbeats = ((n, store.heartbeat(n)) for n in range(run.number - 1, 0, -1))
        done = next(
            (n for n, heartbeat in heartbeats if heartbeat and heartbeat.outcome == "finished"),
            None,
        )
        trials = trials[: store.run(done).trials] if done else []
    if all(map(is_settled, trials)) and any(trial.origin == leader.number for trial in trials):
        found = Confirmation.of(store, run, trials)
        return found if found.champions else None
    return None
