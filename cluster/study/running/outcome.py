"""How a run ended."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from cluster.analysis.diagnoses import Diagnoses, Diagnosis, diagnose
from cluster.analysis.evidence import Evidence
from cluster.analysis.leaderboard import Result, leaderboard
from cluster.config.schema import Config
from cluster.errors import TrialsFailedError
from cluster.store.directory import Store
from cluster.store.ranking import Ranking
from cluster.store.records import Trial
from cluster.study.planning.plan import Plan
from trainables.credentials import without_login


@dataclass(frozen=True)
class Outcome:
    study: str  # its directory or URI
    config: Config
    results: list[Result]  # best first
    test_accuracy: float | None  # the winner's; None if the data has no test split
    awaits_test: bool  # scoring the winner failed, and the next run tries again
    out_of_time: bool
    _evidence: Evidence = field(repr=False, compare=False)

    @cached_property
    def diagnoses(self) -> Diagnoses:
        return diagnose(self._evidence)

    @property
    def guessing(self) -> Diagnosis | None:
        """Set if the best trial is no better than a guess, so that the study has no winner."""
        return self.diagnoses.guessing

    @property
    def has_model(self) -> bool:
        """False for a trainable, whose export is its checkpoint."""
        return self._evidence.task.is_keras_model

    @property
    def confirmed(self) -> int | None:
        """The trial that a confirmation has chosen, if there is one."""
        return self._evidence.winning_number if self._evidence.confirmed else None

    @classmethod
    def of(cls, store: Store, plan: Plan, trials: dict[int, Trial]) -> Outcome:
        config = plan.config
        results = leaderboard(trials.values(), Ranking(config.objective))
        epoch = results[0].best_epoch if results else None
        if epoch is None:
            reasons = Counter(result.reason for result in results).most_common(1)
            why = "".join(f"; {n} of {len(results)} ended with: {text}" for text, n in reasons)
            raise TrialsFailedError(f"no trial has a score{why}")
        winner = store.winner(trials[results[0].trial], epoch)
        unfinished = len(trials) < plan.trials or not all(t.ended for t in trials.values())
        return cls(
            study=without_login(config.location),
            config=config,
            results=results,
            test_accuracy=winner.test_accuracy if winner else None,
            awaits_test=plan.task.is_keras_model and winner is None,
            out_of_time=bool(config.search.time_limit) and unfinished,
            _evidence=Evidence.of(store, list(trials.values())),
        )

    def how_to_extend(self) -> str:
        if self.out_of_time:
            limit = self.config.search.time_limit
            return f"search.time_limit ({limit:g} s) is used up; raise it to go on"
        return "this study has finished; raise search.trials to extend it"
