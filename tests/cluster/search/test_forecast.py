"""The default search, on whole studies of made-up losses."""

from types import SimpleNamespace

import numpy as np
import pytest

from cluster.config.schema import Objective
from cluster.search.forecasting.costs import Costs
from cluster.search.forecasting.curves import Curve as Summary
from cluster.search.forecasting.payoff import Prospect
from cluster.search.samplers.forest import ForestSampler
from cluster.search.schedulers.forecast import MOST_WAITING
from cluster.store.ranking import Ranking
from cluster.store.records import Epoch, Trial
from scripts.simulation.clock import replay
from scripts.simulation.ours import Ours
from scripts.simulation.problem import Curve
from tests.support import KilledError, assert_toy_curves

EPOCHS = np.arange(1, 13)


def searched(curve_at, workers=2, seed=0, epochs=12, **search):
    """The trials of a study over x. `curve_at(x)` gives losses, or a Curve with seconds."""

    def train(point):
        curve = curve_at(point["x"])
        return curve if isinstance(curve, Curve) else Curve(curve)

    problem = SimpleNamespace(numbers=["x"], choices={}, epochs=epochs, trainer=lambda seed: train)
    ours = Ours(problem, seed, {"trials": 32, "sampler": "sobol"} | search)
    replay(ours, workers, 10_000, 0.1, seed)
    return list(ours.trials.values())


def lengths(trials):
    return [len(trial.epochs) for trial in trials]


def winner(trials):
    return Ranking(Objective.model_validate("loss")).best_first(trials)[0]


def honest(x):
    return x + 1 / EPOCHS


def misleading(x):
    """The lower x is, the worse the start and the better the end."""
    return x + 3 * (1 - x) * np.exp(-EPOCHS / 3)


@pytest.mark.parametrize("seed", range(4))
def test_where_early_ranks_hold_most_trials_stop_at_once(seed):
    trials = searched(honest, seed=seed)
    assert np.median(lengths(trials)) <= 2
    assert winner(trials).params["x"] == min(trial.params["x"] for trial in trials)
    assert winner(trials).status == "completed"


@pytest.mark.parametrize("sampler", ["sobol", "forest"])
@pytest.mark.parametrize("seed", range(4))
def test_a_slow_starter_wins_where_early_ranks_are_reversed(seed, sampler):
    assert winner(searched(misleading, seed=seed, sampler=sampler)).params["x"] < 0.1


def test_asha_is_misled_by_the_same_curves():
    best = [winner(searched(misleading, seed=seed, scheduler="asha")) for seed in range(4)]
    assert np.mean([trial.params["x"] for trial in best]) > 0.2


def test_the_forest_learns_from_where_trials_end():
    trials = searched(misleading, sampler="forest")
    assert np.median([trial.params["x"] for trial in trials[16:]]) < 0.2


def test_scouts_run_to_a_third_however_badly_they_start():
    trials = searched(honest, trials=70)
    assert min(len(trials[number].epochs) for number in (0, 1, 2, 3, 64)) == 4


def test_no_trial_is_stopped_while_all_are_at_chance():
    assert set(lengths(searched(lambda x: np.full(12, 0.9), trials=12))) == {12}


@pytest.mark.parametrize("seed", range(3))
def test_noise_before_anything_is_learned_does_not_pick_the_winner(seed):
    dice = np.random.default_rng(seed)

    def late(x):
        return np.where(EPOCHS < 4, 2, x + 1 / EPOCHS) + dice.normal(0, 0.002, 12)

    assert winner(searched(late, seed=seed)).params["x"] < 0.1


def test_the_objectives_units_do_not_matter():
    def whole(x):
        return np.round(1000 * honest(x))

    assert lengths(searched(whole)) == lengths(searched(lambda x: whole(x) / 1024 - 3))


def test_trials_are_stopped_where_the_loss_falls_by_orders_of_magnitude():
    assert sum(lengths(searched(lambda x: (x + 0.1) * 10.0 ** (8 - EPOCHS)))) < 32 * 12 / 2


def test_the_forest_avoids_where_trials_diverge_even_if_all_others_tie():
    trials = searched(lambda x: np.full(12, np.nan if x > 0.5 else 1), sampler="forest")
    assert sum(trial.status == "diverged" for trial in trials[12:]) <= 2


def test_in_a_small_space_the_forest_offers_no_point_that_was_tried(quick, monkeypatch):
    offers, ask = [], ForestSampler.ask_model
    monkeypatch.setattr(
        ForestSampler, "ask_model", lambda *given: offers.append(ask(*given)) or offers[-1]
    )
    quick.configure(space={"x": [n / 20 for n in range(20)]}, search={"trials": 14})
    quick.run()
    assert len(offers) > 3
    assert offers == [trial.params for trial in quick.trials()[-len(offers) :]]


def test_of_equally_good_settings_the_cheap_ones_are_tried():
    def costly(x):
        return Curve(1 / EPOCHS, np.full(12, 10.0 if x > 0.5 else 1.0))

    trials = searched(costly, sampler="forest", trials=24)
    assert np.mean([trial.params["x"] > 0.5 for trial in trials[8:]]) < 0.2


def test_a_trial_pays_less_the_longer_it_takes_and_the_further_behind_it_is():
    def payoff(lead, seconds):
        return Prospect(lead, np.array([0.3, 0.4]), np.array([seconds, seconds])).payoff(0)

    assert payoff(0, 1) == pytest.approx(0.5 / np.sqrt(2 * np.pi) / 2, rel=0.03)
    assert payoff(0, 1) == pytest.approx(10 * payoff(0, 10))
    assert payoff(0, 1) > payoff(-1, 1) > 0


def test_the_cost_of_starting_and_of_a_pause_is_told_from_an_epochs():
    def summary(*epochs):
        made = [
            Epoch(metrics={"loss": 1}, seconds=seconds, ended=0, worker="", attempt=attempt)
            for attempt, seconds in epochs
        ]
        trial = Trial(number=0, cohort=0, params={}, epochs=made)
        return Summary.of(trial, Ranking(Objective.model_validate("loss")), [1, 2, 4, 8])

    unbroken, young = summary(("a", 8), ("a", 2), ("a", 2)), summary(("a", 40))
    assert Costs([unbroken]).pause == Costs([unbroken]).start == pytest.approx(6)
    costs = Costs([unbroken, young, summary(("a", 8), ("a", 2), ("b", 5))])
    assert (costs.pause, costs.pace(young)) == pytest.approx((3, 10), abs=0.1)


@pytest.mark.parametrize("limit", [40, 55, 70])
@pytest.mark.parametrize("seed", range(3))
def test_under_a_time_limit_the_best_trial_that_began_in_time_finishes(seed, limit):
    trials = searched(honest, seed=seed, trials=1000, time_limit=limit)
    in_time = [trial for trial in trials if trial.epochs and trial.epochs[0].ended < limit - 13]
    assert winner(in_time).status == "completed"
    assert sum(trial.status == "paused" for trial in trials) <= MOST_WAITING + 3


@pytest.mark.parametrize("seed", range(40))
def test_a_study_ends_with_a_whole_trial_which_is_its_winner(seed):
    dice = np.random.default_rng(seed)
    count = int(dice.integers(2, 12))
    curves = dice.random((count, 1)) + dice.random((count, 1)) / range(1, 10)
    curves[curves[:, -1].argmin(), dice.integers(2, 9) :] = np.nan
    rest = iter(curves)
    trials = searched(lambda x: next(rest), dice.integers(1, 4), epochs=9, trials=count)
    assert all(trial.ended for trial in trials)
    assert winner(trials).status == "completed"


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
