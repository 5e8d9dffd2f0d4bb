"""Whose fault a failure is: the worker's or the trial's."""

import pytest

from cluster.search.blame import Blame


@pytest.fixture
def now():
    return [0.0]


@pytest.fixture
def blame(now):
    made = Blame(lambda: now[0])
    for place in "ab":
        made.hear_from(place)
    return made


def fail(blame, trial, place):
    blame.started(trial, place)
    is_retried = blame.faulted(trial, "boom")
    blame.left(trial)
    return is_retried


def train(blame, trial, place):
    blame.started(trial, place)
    blame.trained(trial)
    blame.left(trial)


def test_a_place_is_set_aside_once_two_of_its_failures_have_trained_elsewhere(blame):
    for trial in (0, 1):
        assert not blame.aside
        assert fail(blame, trial, "a")
        assert blame.unwanted_at("a") == {trial}
        train(blame, trial, "b")
    assert blame.benched() == {"a"}
    assert blame.aside["a"].endswith("boom")


def test_an_epoch_between_two_faults_clears_a_place(blame):
    for trial in (0, 1):
        fail(blame, trial, "a")
        train(blame, trial, "b")
        train(blame, 9, "a")
    assert not blame.benched()


def test_a_trial_that_also_fails_at_a_sound_place_is_at_fault_itself(blame):
    blame.hear_from("c")
    train(blame, 9, "b")
    assert fail(blame, 0, "a")
    assert not fail(blame, 0, "b")
    assert not blame.benched()


def test_a_trial_stops_waiting_for_a_place_that_has_gone(blame, now):
    fail(blame, 0, "a")
    assert blame.avoided_by(0) == {"a"}
    now[0] = 60
    blame.hear_from("a")
    assert not blame.avoided_by(0)


def test_two_trials_never_block_what_the_other_waits_for(blame):
    fail(blame, 0, "a")
    fail(blame, 1, "b")
    assert blame.may_block(0, "a")
    assert not blame.may_block(1, "b")
    blame.started(0, "b")
    assert not blame.may_block(0, "a")
    assert blame.may_block(1, "b")


def test_the_last_place_is_never_set_aside(blame):
    assert blame.set_aside("a", "its disk is full")
    assert not blame.set_aside("b", "its disk is full")


def test_a_death_and_then_another_kind_of_fault_confirm_nothing(blame):
    blame.hear_from("c")
    train(blame, 9, "b")
    blame.started(0, "a")
    blame.faulted(0, "its worker died")
    assert fail(blame, 0, "b")


def test_a_place_that_is_idle_or_slow_to_start_is_waited_for_but_not_for_ever(now):
    blame = Blame(lambda: now[0], places=2)
    assert fail(blame, 0, "a")
    assert blame.may_block(0, "a")
    now[0] = 100
    blame.hear_from("a")
    assert not blame.may_block(0, "a")


def test_a_trial_that_fails_on_two_gpus_of_a_machine_leaves_it(blame):
    cards = [f"c, GPU {n}" for n in range(8)]
    for card in cards:
        blame.hear_from(card)
    assert fail(blame, 0, cards[0])
    assert fail(blame, 0, cards[1])
    assert blame.avoided_by(0) == set(cards)


def test_a_study_is_stranded_once_only_bad_places_have_been_left_for_long(blame, now):
    blame.set_aside("a", "its disk is full")
    now[0] = 1000
    assert not blame.is_stranded()
    now[0] = 2000
    assert blame.is_stranded()
