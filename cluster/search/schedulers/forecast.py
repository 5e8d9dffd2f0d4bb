"""A trial trains on while that promises more for each second than a new trial would."""

import math
from collections.abc import Sequence
from itertools import islice

from cluster.config.schema import Search
from cluster.search.forecasting.payoff import Prospect
from cluster.search.forecasting.prospects import Prospects
from cluster.search.forecasting.sample import Sample
from cluster.search.schedulers.scheduler import Decision, Scheduler, StudyState, next_stop

MOST_WAITING = 8  # or one for each busy worker. Each holds a checkpoint
_FIRST_SCOUTS, _SCOUT_EVERY = 4, 64
_UNTRIED = 0.85  # a new trial's promise is discounted, since all of it is a guess
_FAIR_HOPE = -1.0  # in standard deviations: about one chance in six of beating the best
_CONSIDERED = 3  # of the paused trials, for each free worker


class Forecast(Scheduler):
    """*Scouts* run long whatever their start. Without them, nothing could show that it misleads."""

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        self._stops = [*self.rung_epochs, search.max_epochs]
        self._scouted = min(self._stops, key=lambda e: abs(math.log(3 * e / search.max_epochs)))
        self._changed: set[int] = set()
        self._sample = Sample(self._stops)
        self._prospects: Prospects | None = None

    def observe(self, trial: int, gains: Sequence[float]) -> None:
        self._changed.add(trial)

    def report(self, trial: int, rung: int, gain: float) -> list[Decision]:
        return []  # its worker is now free, so `before_new_trial` decides

    def before_new_trial(self, state: StudyState) -> list[Decision]:
        # A trial with no score yet cannot be judged.
        if unscored := [n for n in state.waiting if not state.trials[n].has_score]:
            return _decided(unscored[:1], state, continues=True)
        prospects = self._updated(state)
        for number in state.waiting:
            if len(prospects.curves) < 2 or self._is_scouting(number, prospects, state):
                return _decided([number], state, continues=True)
        queue = prospects.most_hopeful_first(state.waiting)
        going_rate = prospects.of_new_trial(state.seconds_left).rate() * _UNTRIED
        # One that still has its worker comes first, which spares it a pause.
        arrived = [n for n in queue if state.trials[n].status == "running"]
        for group in (arrived, queue[:_CONSIDERED]):
            payoffs = {n: _prospect(n, prospects, state).payoff(going_rate) for n in group}
            if payoffs and max(payoffs.values()) >= going_rate:
                return _decided([max(payoffs, key=lambda n: payoffs[n])], state, continues=True)
        return _decided(queue[max(MOST_WAITING, len(state.running)) :], state, continues=False)

    def finish(self, state: StudyState) -> list[Decision]:
        """A trial with a fair chance goes on. So does any other that would not delay the end."""
        prospects = self._updated(state)
        queue = prospects.most_hopeful_first(state.waiting)
        if prospects.hopes[queue[0]] > _FAIR_HOPE:
            return _decided(queue[:1], state, continues=True)
        if not state.running:
            has_completed = any(trial.status == "completed" for trial in state.trials.values())
            if has_completed:
                return _decided(queue, state, continues=False)
            return _decided(queue[:1], state, continues=True)
        anyway = max(self._seconds_to_decision(n, prospects, state) for n in state.running)
        fitting = (n for n in queue if _prospect(n, prospects, state).seconds[0] <= anyway)
        return _decided(list(islice(fitting, 1)), state, continues=True)

    def survivors(self, trials: int) -> list[float]:
        """As in replays, each doubling takes the count nearer to that of the scouts."""
        scouts = min(trials, _FIRST_SCOUTS)
        doublings = (math.log2(stop / self._stops[0]) for stop in self._stops[1:])
        return [scouts * (trials / scouts) ** 0.6**count for count in doublings]

    def _updated(self, state: StudyState) -> Prospects:
        has_moved = [
            self._sample.update(state.trials[n], state.ranking) for n in sorted(self._changed)
        ]
        self._changed.clear()
        if self._prospects is None or any(has_moved):
            numbers = self._sample.numbers().union(state.waiting, state.running)
            self._prospects = Prospects(self._sample.curves(numbers), self._stops)
        return self._prospects

    def _is_scouting(self, number: int, prospects: Prospects, state: StudyState) -> bool:
        """To about a third of the epochs, and then while its last rise, kept up, would win."""
        if number >= _FIRST_SCOUTS and number % _SCOUT_EVERY:
            return False
        rung, gains = state.waiting[number], prospects.curves[number].gains
        if self._stops[rung] < self._scouted or rung == 0:
            return True
        rungs_left = math.log(self._stops[-1] / self._stops[rung], self.reduction)
        best = max(curve.gains[-1] for curve in prospects.curves.values())
        return gains[-1] + (gains[-1] - gains[-2]) * rungs_left >= best

    def _seconds_to_decision(self, number: int, prospects: Prospects, state: StudyState) -> float:
        """For which a running trial will go on: to the end, if it is forecast to win."""
        if number not in prospects.curves:
            return 0
        done, will_win = len(state.trials[number].epochs), prospects.hopes[number] >= 0
        until = self._stops[-1] if will_win else next_stop(self.search, done)
        return (until - done) * prospects.costs.pace(prospects.curves[number])


def _prospect(number: int, prospects: Prospects, state: StudyState) -> Prospect:
    return prospects.of_trial(number, state.trials[number].status == "paused", state.seconds_left)


def _decided(numbers: Sequence[int], state: StudyState, continues: bool) -> list[Decision]:
    return [Decision(number, state.waiting[number], continues) for number in numbers]
