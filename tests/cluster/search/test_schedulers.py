"""Our schedulers against their definitions, and against Ray's on the same results."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cluster.backends.ray_tune.schedulers import RayAsha, RayHyperband, max_t_of
from cluster.config.schema import Search
from cluster.search.schedulers.estimate import expected_survivors
from cluster.search.schedulers.halving import MOST_WAITING, Hyperband, Promotion, Stopping
from cluster.search.schedulers.scheduler import rung_epochs

shapes = st.tuples(st.integers(1, 3), st.integers(3, 30), st.integers(2, 4))


def search(scheduler, shape):
    low, high, reduction = shape
    return Search(scheduler=scheduler, min_epochs=low, max_epochs=high, reduction=reduction)


def play(rules, trials, seed, mishaps=0.1):
    """Trials reach their rungs in a random order, with ties. Returns each step's decisions."""
    dice, ready, cohort, story = random.Random(seed), [], 0, []
    while len(ready) < trials:
        members = range(len(ready), min(trials, len(ready) + rules.cohort_size(cohort)))
        rules.admit(cohort, list(members))
        ready, cohort = ready + [(trial, 0) for trial in members], cohort + 1
    while ready:
        trial, rung = ready.pop(dice.randrange(len(ready)))
        gain = dice.randrange(12) / 10
        if rung == rules.rungs or dice.random() < mishaps:
            decisions, gain = rules.drop(trial), None
        else:
            decisions = rules.report(trial, rung, gain)
        story.append((trial, rung, gain, sorted(decisions)))
        ready += [(v.trial, v.rung + 1) for v in sorted(decisions) if v.continues]
    return story


@given(shapes, st.integers(1, 60), st.integers())
def test_stopping_decides_as_rays_asha_does(shape, trials, seed):
    config = search("asha", shape)
    assert play(Stopping(config), trials, seed) == play(RayAsha(config), trials, seed)


@given(shapes, st.integers(1, 90), st.integers())
def test_hyperband_decides_as_rays_does_and_leaves_no_trial_waiting(shape, trials, seed):
    config = search("hyperband", shape)
    story = play(Hyperband(config), trials, seed)
    assert story == play(RayHyperband(config), trials, seed)
    reported = {(trial, rung) for trial, rung, gain, _ in story if gain is not None}
    assert reported == {decision[:2] for *_, decisions in story for decision in decisions}


@pytest.mark.parametrize("shape", [(1, 9, 3), (1, 243, 3), (1, 49, 7), (2, 50, 3), (1, 8, 3)])
def test_brackets_have_the_sizes_that_ray_gives_them(shape):
    from ray.tune.schedulers import HyperBandScheduler

    rules = Hyperband(search("hyperband", shape))
    theirs = HyperBandScheduler(max_t=max_t_of(rules), reduction_factor=rules.reduction)
    assert theirs._s_max_1 == rules.rungs + 1
    for cohort in range(rules.rungs + 1):
        assert theirs._get_n0(cohort) == rules.cohort_size(cohort)
        assert theirs._get_r0(cohort) == rules.reduction ** (rules.rungs - cohort)


@given(shapes, st.integers(1, 60), st.integers())
def test_promotion_promotes_exactly_those_who_have_been_in_the_top_share(shape, trials, seed):
    rules = Promotion(search("asha_promotion", shape))
    seen, promoted, stopped = {}, set(), set()
    for trial, rung, gain, decisions in play(rules, trials, seed):
        if gain is not None:
            seen.setdefault(rung, []).append((-gain, trial))
            top = sorted(seen[rung])[: len(seen[rung]) // rules.reduction]
            due = {(trial, rung) for _, trial in top} - promoted - stopped
            promoted |= due
            queue = [
                (t, rung) for _, t in sorted(seen[rung]) if (t, rung) not in promoted | stopped
            ]
            stopped |= (surplus := set(queue[MOST_WAITING:]))
            assert set(decisions) == {(*at, at in due) for at in due | surplus}


def test_rungs_start_at_the_minimum_and_stay_below_the_maximum():
    assert rung_epochs(search("hyperband", (2, 50, 3))) == [2, 6, 18]
    assert rung_epochs(search("asha", (1, 9, 3))) == [1, 3]
    assert rung_epochs(search("none", (1, 9, 3))) == []


def test_the_plan_counts_hyperbands_epochs_exactly():
    # Brackets of 3, 5 and 9 trials.
    planned = sum(expected_survivors(search("hyperband", (1, 9, 3)), 17))
    assert planned == 3 * 9 + (5 * 3 + 2 * 6) + (9 * 1 + 3 * 2 + 1 * 6)
