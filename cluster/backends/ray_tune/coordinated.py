"""Tune's searcher and scheduler, which pass every question on to the coordinator."""

from collections.abc import Callable
from typing import Any

from ray.tune import Callback
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher

from cluster.backends.coordinator import Coordinator
from cluster.backends.ray_tune.control import SearchEnded, Unsaved, ending_the_search
from cluster.backends.ray_tune.results import (
    HEAD,
    IDLE,
    PLACE,
    PROBLEM,
    Assignment,
    trial_name,
    trial_number,
)
from cluster.errors import StudyError
from cluster.store.heads import Head


class CoordinatedSearcher(Unsaved, Searcher):
    """Gives Tune the next trial to train, new or resumed. Its config is its parameters."""

    def __init__(self, coordinator: Coordinator, room: Callable[[], int]) -> None:
        super().__init__()
        self._coordinator, self._room = coordinator, room
        self.numbers: dict[str, int] = {}  # of the open trials, by Tune's id

    def suggest(self, trial_id: str) -> Any:
        # Choosing only when a worker is free gives the sampler the most to go on.
        with ending_the_search():
            if len(self.numbers) >= self._room():
                return None
            if self._coordinator.is_over():
                raise SearchEnded
            number = self._coordinator.next_trial()
        if number is None:
            return None
        self.numbers[trial_id] = number
        return self._coordinator.trials[number].params

    def folder_name(self, trial_id: str) -> str:
        number = self.numbers[trial_id]
        first_epoch = len(self._coordinator.trials[number].epochs) + 1
        return f"{trial_name(number)}_from_epoch_{first_epoch:04}"

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        number = self.numbers.pop(trial_id, None)  # an idle one has been given up already
        if error and number is not None:
            with ending_the_search():
                self._coordinator.requeue(number)


class ActorPlaces(Unsaved, Callback):
    """Tells where a trial starts on a reused actor, so that a crash there has a place to blame."""

    def __init__(self, coordinator: Coordinator, searcher: CoordinatedSearcher) -> None:
        self._blame, self._open = coordinator.blame, searcher.numbers
        self._places: dict[object, str] = {}

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        self._places[trial.temporary_state.ray_actor] = result[PLACE]

    def on_trial_start(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        place = self._places.get(trial.temporary_state.ray_actor)
        if place and trial.trial_id in self._open:
            self._blame.started(self._open[trial.trial_id], place)


class CoordinatedScheduler(Unsaved, FIFOScheduler):
    """Reports each epoch to the coordinator, and has Tune continue or stop as that decides."""

    def __init__(
        self, coordinator: Coordinator, searcher: CoordinatedSearcher, live_slots: Callable[[], int]
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._coordinator, self._open, self._live_slots = coordinator, searcher.numbers, live_slots
        self._pending: list[Trial] = []  # oldest first
        self._idle: set[Trial] = set()  # each holds a slot at a place that must not train now

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self._pending.append(trial)
        with ending_the_search():
            self._assign(trial).head = self._coordinator.hand_over(trial_number(str(trial)))

    def _assign(self, trial: Trial) -> Assignment:
        trial.config = assignment = Assignment(trial.config)
        assignment.avoided = self._coordinator.avoided(trial_number(str(trial)))
        assignment.is_void = trial.trial_id not in self._open
        return assignment

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """The trial that gets a free actor. Tune cancels any that was starting for it.

        Ray gives slots to the oldest trials, so their actors are starting, however long that takes.
        The free actor goes to the first trial that has no slot, or else to the newest.
        """
        self._pending = [trial for trial in self._pending if trial.status == Trial.PENDING]
        wanted = len(self._open) + len(self._idle)
        without_slot = 1 + max(0, wanted - self._live_slots())  # the free actor holds one itself
        return self._pending[-without_slot:][0] if self._pending else None

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        number, place = result["trial"], result[PLACE]
        with ending_the_search():
            if PROBLEM in result or IDLE in result:
                continues = self._holds_its_slot(trial, place, result.get(PROBLEM))
            else:
                self._coordinator.blame.started(number, place)
                head = Head.model_validate_json(result[HEAD]) if HEAD in result else None
                continues = self._coordinator.report(number, head)
        params = self._coordinator.trials[number].params
        if trial.config != params:  # a builder's are known only once it has built
            trial.set_config(dict(params))
            trial.evaluated_params = dict(params)
        return TrialScheduler.CONTINUE if continues else TrialScheduler.STOP

    def _holds_its_slot(self, trial: Trial, place: str, problem: str | None) -> bool:
        """Ray cannot be told to keep off a GPU, so the Tune trial that came there stays, idle."""
        number, blame = trial_number(str(trial)), self._coordinator.blame
        blame.hear_from(place)
        if place in blame.aside and blame.is_stranded():
            raise StudyError(f"no sound worker is left; {place} is set aside: {blame.aside[place]}")
        if self._open.pop(trial.trial_id, None) is not None:
            if problem:
                self._coordinator.worker_broke(number, place, problem)
            else:
                self._coordinator.requeue(number)
        holds = blame.may_block(number, place) or place in blame.benched()
        (self._idle.add if holds else self._idle.discard)(trial)
        return holds

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        self._idle.discard(trial)
        if trial.trial_id in self._open:
            with ending_the_search():
                self._coordinator.worker_died(self._open[trial.trial_id])
        self._assign(trial)  # with no head, so that its retry reads the store
