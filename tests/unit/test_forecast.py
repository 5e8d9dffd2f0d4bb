"""The default scheduler's verdicts, and what the default sampler makes of a curve."""

import math
import random

import pytest

from cluster.config.schema import Search
from cluster.rungs import ladder
from cluster.rungs.forecast import MOST_WAITING, Forecast
from cluster.samplers import forest
from cluster.space.conditions import Space
from cluster.space.domains import Range
from tests.support import KilledError, assert_toy_curves

SEARCH = Search(max_epochs=32)
POOR = [[0.1]] * 30  # each of these earns credit


def seen(*curves):
    rules = Forecast(SEARCH)
    for trial, curve in enumerate(curves):
        rules.observe(trial, curve)
    return rules


def verdicts(rules, *waiting, more_to_come=True):
    found = rules.review(dict.fromkeys(waiting, 0), more_to_come)
    return {verdict.trial: verdict.goes_on for verdict in found}


def test_a_rising_trial_goes_on_before_a_better_one_that_has_stalled():
    assert verdicts(seen([0.5, 0.5], [0.3, 0.45], *POOR), 0, 1) == {1: True}


def test_a_trial_stops_if_its_pace_cannot_catch_the_leader():
    leader, slow, quick, ahead = [0.3, 0.4, 0.6, 0.8], [0.2, 0.25], [0.2, 0.35], [0.5, 0.5]
    assert verdicts(seen(leader, slow, quick, ahead), 1, 2, 3) == {1: False}


def test_one_epoch_rules_out_nothing_but_only_a_few_may_wait():
    rules = seen([1.0] * 32, *([trial / 100] for trial in range(1, 12)))
    assert verdicts(rules, *range(1, 12)) == dict.fromkeys(range(1, 12 - MOST_WAITING), False)


def test_a_leader_that_has_slowed_is_never_crowded_out():
    rules = seen([0.5] * 16, *[[0.1, 0.49]] * 12)
    assert verdicts(rules, *range(13)).get(0) is None


def test_a_leader_that_diverges_no_longer_stops_others():
    rules = seen([0.9, 0.99], [0.2, 0.25], *POOR)
    rules.observe(0, [])
    assert verdicts(rules, 1) == {1: True}


def test_with_no_credit_only_the_leader_goes_on_and_only_at_the_end():
    rules = seen([0.5] * 8, [0.6] * 8)
    assert verdicts(rules, 0, 1) == {0: False}
    assert verdicts(rules, 1, more_to_come=False) == {1: True}


@pytest.mark.parametrize("seed", range(5))
def test_units_do_not_matter_and_resuming_keeps_to_its_share(seed):
    def epochs(scale, offset):
        dice, rules, curves, waiting = random.Random(seed), Forecast(SEARCH), [], {}
        while len(curves) < 200:
            found = rules.review(waiting, True)
            waiting = {t: rung for t, rung in waiting.items() if t not in {v.trial for v in found}}
            trial = next((v.trial for v in found if v.goes_on), len(curves))
            curves += [[]] * (trial == len(curves))
            for _ in range(max(1, len(curves[trial]))):
                rise = math.log(len(curves[trial]) + 2) * random.Random(trial + seed).random()
                curves[trial].append((rise + dice.random() / 10) * scale + offset)
                rules.observe(trial, curves[trial])
            waiting |= {trial: 0} if len(curves[trial]) in ladder(SEARCH) else {}
        return list(map(len, curves))

    trained = epochs(1, 0)
    assert trained == epochs(1024, -3000)
    assert max(trained) == 32
    assert sum(trained) <= 200 * (1 + 5 / 4) + 16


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
