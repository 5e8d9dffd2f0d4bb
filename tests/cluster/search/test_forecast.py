"""The default scheduler's decisions, and what the default sampler makes of a curve."""

import random
from types import SimpleNamespace

import numpy as np
import pytest

from cluster.config.schema import Search
from cluster.config.space.conditions import Space
from cluster.config.space.domains import Range
from cluster.search.samplers import forest
from cluster.search.schedulers.forecast import MOST_WAITING, Forecast
from cluster.search.schedulers.scheduler import rung_epochs
from scripts.simulation.clock import replay
from scripts.simulation.ours import Ours
from scripts.simulation.problem import Curve
from tests.support import KilledError, assert_toy_curves

SEARCH = Search(max_epochs=32)
POOR = [[0.1]] * 8


def heard(*curves):
    """The last decision on each trial, when each in turn trains its whole curve."""
    rules, rungs, last = Forecast(SEARCH), rung_epochs(SEARCH), {}
    for trial, curve in enumerate(curves):
        for epoch, gain in enumerate(curve, 1):
            rules.observe(trial, curve[:epoch])
            for decision in rules.report(trial, rungs.index(epoch), gain) if epoch in rungs else ():
                last[decision.trial, rungs[decision.rung]] = decision.continues
    return last


def test_the_leader_never_waits_once_a_lead_means_something():
    assert heard([0.5, 0.6]) == {}
    assert heard(*POOR, [0.5] * 16).items() >= {((8, epoch), True) for epoch in (1, 2, 4, 8, 16)}


@pytest.mark.parametrize(("score", "continues"), [(0.49, True), (0.4, None)])
def test_a_trial_just_behind_a_leader_that_has_trained_longer_goes_on(score, continues):
    assert heard(*POOR, [0.5] * 16, [0.3, score]).get((9, 2)) is continues


@pytest.mark.parametrize(("curve", "continues"), [([0.2, 0.35], True), ([0.34, 0.35], None)])
def test_rank_promotes_a_rising_trial_but_not_one_that_cannot_catch_up(curve, continues):
    leader = [0.3, 0.4, 0.6, 0.8]
    assert heard(leader, [0.1, 0.1], [0.1, 0.1], curve).get((3, 2)) is continues


def test_a_quarter_pass_the_first_rung_and_few_wait():
    last = heard(*([1 - trial / 100] for trial in range(12)))
    decisions = [last.get((trial, 1)) for trial in range(12)]
    assert decisions[:4] == [True, True, True, None]
    assert decisions.count(None) <= MOST_WAITING
    assert set(decisions[4:]) == {None, False}


@pytest.mark.parametrize("seed", range(5))
def test_the_objectives_units_do_not_matter(seed):
    dice = random.Random(seed)
    curves = [[dice.randrange(99) + n for n in range(dice.choice([1, 2, 4, 8]))] for _ in range(60)]
    decisions = heard(*curves)
    assert decisions == heard(*([gain / 1024 - 3 for gain in curve] for curve in curves))
    assert set(decisions.values()) == {True, False}


def replayed(curves, workers):
    """How many epochs each curve gets in a whole study. They are losses, taken in this order."""
    rest = map(Curve, curves)
    problem = SimpleNamespace(numbers=["x"], choices={}, epochs=len(curves[0]))
    problem.trainer = lambda seed: lambda point: next(rest)
    ours = Ours(problem, 0, {"trials": len(curves), "sampler": "random"})
    replay(ours, workers, 10_000, 0, 0)
    return list(ours._dispatcher.trials.values())


@pytest.mark.parametrize("seed", range(60))
def test_a_study_ends_with_a_whole_trial_and_stops_none_that_was_ahead_of_all(seed):
    dice = np.random.default_rng(seed)
    curves = dice.random((count := dice.integers(2, 12), 1)) + dice.random((count, 1)) / range(
        1, 10
    )
    curves[curves[:, -1].argmin(), dice.integers(2, 9) :] = np.nan
    trials = replayed(curves, dice.integers(1, 4))
    completed = [trial.number for trial in trials if trial.status == "completed"]
    assert completed
    for trial in (trial for trial in trials if trial.status == "stopped"):
        at = len(trial.epochs) - 1
        assert curves[trial.number, at] >= curves[completed, at].min()


@pytest.mark.parametrize("steps", [3, 11, 20, 26])
def test_a_killed_study_continues_and_trains_no_epoch_twice(quick, steps):
    quick.configure(search={"trials": 14}, space={"x": {"min": 0.0, "max": 1.0}})
    quick.steps_before_kill = steps
    with pytest.raises(KilledError):
        quick.run()
    quick.steps_before_kill = None
    results = quick.run().results
    assert_toy_curves(results)
    assert (len(results), results[0].epochs, quick.repeats()) == (14, 9, 0)


def test_the_forest_prefers_settings_that_learn_to_those_that_start_ahead_and_stall():
    space = Space({"x": Range(min=0.0, max=1.0)})
    thirds = [[0.1], [0.5, 0.5], [0.4, 0.48]]
    curves = {n / 30: thirds[n // 10] for n in range(30)} | {0.01: [0.1], 0.02: [0.1]}
    trials = [forest.Seen.of(space, {"x": x}, curve) for x, curve in curves.items()]
    trials.append(forest.Seen.of(space, {"x": 0.99}, [0.4, 0.51]))
    assert all(forest.choose(space, trials, 40, seed)["x"] > 0.63 for seed in range(5))
