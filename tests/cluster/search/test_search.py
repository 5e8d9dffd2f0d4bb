"""Samplers, schedulers and continuing, through the real store and runner."""

import statistics
from contextlib import suppress
from itertools import count
from types import SimpleNamespace

import pytest

from cluster.study import InputError, StudyError
from cluster.worker.runner import TrialRunner
from tests.support import KilledError, assert_toy_curves

SAMPLERS = ["random", "grid", "sobol", "bayesian", "forest"]
SCHEDULERS = ["none", "asha", "asha_promotion", "hyperband", "forecast"]
FINE = {"x": {"min": 0.0, "max": 1.0, "points": 1001}}


def story(results):
    return sorted((r.trial, r.params, r.status, r.epochs) for r in results)


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_a_study_that_is_killed_often_trains_each_epoch_once(quick, backend, sampler, scheduler):
    search = {"sampler": sampler, "scheduler": scheduler, "trials": 12, "max_epochs": 5}
    quick.configure(backend=backend, space=FINE, search=search)
    quick.steps_before_kill, ended, outcome = 7, {}, None
    while outcome is None:
        with suppress(KilledError):
            outcome = quick.run()
        now = {trial.number: trial for trial in quick.trials() if trial.ended}
        assert ended.items() <= now.items()  # recorded decisions stand
        ended = now
    assert len(ended) == len({r.params["x"] for r in outcome.results}) == 12
    assert quick.repeats() == 0
    assert_toy_curves(outcome.results)
    assert (outcome.results[0].status, outcome.results[0].epochs) == ("completed", 5)
    assert outcome.results[0].params["x"] == max(r.params["x"] for r in outcome.results)


def test_hyperband_decides_alike_killed_or_not(quick, backend):
    search = {"sampler": "random", "scheduler": "hyperband", "trials": 20}
    quick.configure(backend=backend, search=search)
    calm, quick.steps_before_kill, outcome = quick.run(name="calm"), 5, None
    while outcome is None:
        with suppress(KilledError):
            outcome = quick.run()
    assert story(outcome.results) == story(calm.results)


@pytest.mark.parametrize("scheduler", SCHEDULERS[1:])
@pytest.mark.parametrize(("low", "high"), [(1, 8), (2, 10), (4, 4)])
def test_none_is_judged_early_and_survivors_train_to_the_end(quick, backend, scheduler, low, high):
    search = {"scheduler": scheduler, "trials": 14, "min_epochs": low, "max_epochs": high}
    quick.configure(backend=backend, search=search | {"sampler": "random"})
    results = quick.run().results
    assert min(result.epochs for result in results) >= low
    assert all((r.status == "completed") == (r.epochs == high) for r in results)
    assert {r.status for r in results} == {"completed", "stopped"} - (
        {"stopped"} if low == high else set()
    )


@pytest.mark.parametrize("scheduler", ["asha_promotion", "forecast"])
def test_the_leader_of_a_tiny_study_trains_to_the_end(quick, scheduler):
    search = {"scheduler": scheduler, "trials": 2, "initial": [{"x": 0.9}, {"x": 0.1}]}
    quick.configure(search=search, resources={"workers": 1})
    leader, other = quick.run().results
    assert (leader.status, leader.epochs, other.status) == ("completed", 9, "stopped")


@pytest.mark.parametrize("workers", [1, 2, 3])
def test_workers_that_would_idle_at_the_end_train_the_runners_up(quick, workers, monkeypatch):
    # The choice goes by the epochs' seconds, which on a busy machine would differ.
    monkeypatch.setattr("cluster.worker.runner.time", SimpleNamespace(time=count().__next__))
    search = {"sampler": "random", "scheduler": "asha_promotion", "trials": 6, "reduction": 9}
    quick.configure(space=FINE | {"seconds": 0.02}, search=search, resources={"workers": workers})
    results = sorted(quick.run().results, key=lambda result: -result.params["x"])
    assert [result.epochs for result in results] == [9] * workers + [1] * (6 - workers)


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("scheduler", ["asha_promotion", "hyperband", "forecast"])
def test_raising_the_cap_adds_new_trials_and_keeps_the_old(quick, sampler, scheduler):
    quick.configure(space=FINE, search={"sampler": sampler, "scheduler": scheduler, "trials": 6})
    before = story(quick.run().results)
    after = quick.run(search__trials=15, backend="keras_tuner", resources__workers=1).results
    assert story(after)[:6] == before
    assert len({result.params["x"] for result in after}) == 15
    assert quick.repeats() == 0


@pytest.mark.parametrize("sampler", ["random", "sobol"])
def test_an_extended_study_has_the_trials_of_one_that_began_that_size(quick, sampler):
    quick.configure(search={"sampler": sampler, "max_epochs": 1, "trials": 3})
    quick.run()
    whole = quick.run(name="whole", search__trials=8)
    assert story(quick.run(search__trials=8).results) == story(whole.results)


def test_sobol_puts_one_trial_in_each_eighth(quick):
    quick.configure(search={"sampler": "sobol", "max_epochs": 1, "trials": 8})
    assert sorted(int(r.params["x"] * 8) for r in quick.run().results) == list(range(8))


@pytest.mark.parametrize("sampler", ["bayesian", "forest"])
@pytest.mark.parametrize(("mode", "best"), [("max", 1), ("min", 0)])
def test_a_model_based_sampler_moves_towards_the_optimum(quick, sampler, mode, best):
    search = {"sampler": sampler, "trials": 40, "max_epochs": 3}
    quick.configure(objective={"mode": mode}, search=search)
    late = [abs(r.params["x"] - best) for r in quick.run().results if r.trial >= 20]
    assert statistics.median(late) < 0.2


@pytest.mark.parametrize("sampler", ["random", "sobol", "bayesian", "forest"])
def test_a_small_space_is_tried_once_and_no_more(quick, sampler):
    quick.configure(
        space={"x": {"min": 1, "max": 12}}, search={"sampler": sampler, "max_epochs": 1}
    )
    assert sorted(r.params["x"] for r in quick.run().results) == list(range(1, 13))


def test_a_finished_study_trains_nothing_and_changes_nothing(quick):
    quick.configure(search={"trials": 4})
    first, files = quick.run(), sorted(quick.study.rglob("*.json"))
    assert quick.run() == first
    assert (quick.repeats(), sorted(quick.study.rglob("*.json"))) == (0, files)


def test_the_time_limit_pauses_trials_and_raising_it_continues_them(quick):
    search = {"trials": 3, "scheduler": "none", "time_limit": "0.15s"}
    quick.configure(space=FINE | {"seconds": 0.03}, search=search)
    assert {result.status for result in quick.run().results} == {"paused"}
    trained = len(quick.ledger())
    quick.run()
    assert len(quick.ledger()) == trained
    assert [result.epochs for result in quick.run(search__time_limit="1h").results] == [9] * 3
    assert quick.repeats() == 0


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ({"seed": 1}, "seed: was 0; is now 1"),
        ({"objective": "loss"}, "objective: was max val_accuracy; is now min loss"),
        ({"space__x__max": 2.0}, "space.x: was"),
        ({"space__y": 1}, "space.y: was not set"),
        ({"search__scheduler": "none"}, "search.scheduler: was forecast; is now none"),
        ({"search__reduction": 4}, "search.reduction: was 2; is now 4"),
        ({"search__max_epochs": 12}, "search.max_epochs: was 9; is now 12"),
        ({"data__dataset": "digits"}, "data: was not set"),
    ],
)
def test_a_change_that_makes_scores_incomparable_is_refused(quick, change, shown):
    quick.configure(search={"trials": 2})
    before = quick.run().results
    with pytest.raises(InputError, match=shown):
        quick.run(**change)
    assert quick.results() == before


def test_an_edit_to_an_imported_file_is_refused_with_the_difference(quick):
    (quick.folder / "parts").mkdir()
    (quick.folder / "parts/__init__.py").write_text("from . import scale\n")
    (quick.folder / "parts/scale.py").write_text("SCALE = 1\n")
    (quick.folder / "outer.py").write_text("import parts\nfrom toy import Toy\n")
    quick.configure(trainable="outer.py:Toy", search={"trials": 2})
    quick.run()
    (quick.folder / "parts/scale.py").write_bytes(b"SCALE = 1\r\n")
    assert len(quick.run(search__trials=3).results) == 3
    (quick.folder / "parts/scale.py").write_text("SCALE = 2\n")
    with pytest.raises(
        InputError, match=r"(?s)parts/scale.py has changed.*-SCALE = 1.*\+SCALE = 2"
    ):
        quick.run()


def test_a_moved_study_continues(quick):
    quick.configure(search={"trials": 3})
    quick.run()
    (quick.folder / "runs").rename(quick.folder / "moved")
    assert len(quick.run(storage="moved", search__trials=5).results) == 5
    assert quick.repeats() == 0


def test_trials_that_all_fail_alike_stop_the_study_and_are_retried_once_mended(quick):
    quick.configure(search={"trials": 30, "max_epochs": 2})
    (quick.folder / "broken").write_text("no licence server")
    with pytest.raises(StudyError, match="6 trials in a row failed with RuntimeError: no licence"):
        quick.run()
    assert len(quick.results()) < 10
    (quick.folder / "broken").unlink()
    assert sum(result.score is not None for result in quick.run().results) == 30


def test_until_there_is_a_score_anything_may_change_and_nothing_is_overwritten(quick):
    quick.configure(space={"x": [0.5], "fault": "raise"}, search={"scheduler": "none"})
    with pytest.raises(StudyError, match="no trial has a score; 1 of 1 ended with: ValueError"):
        quick.run()
    old = {path: path.read_bytes() for path in quick.study.rglob("*.json")}
    assert [r.params for r in quick.run(space={"x": 0.25}, seed=3).results] == [{"x": 0.25}]
    assert all(path.read_bytes() == content for path, content in old.items())


def test_initial_points_and_a_warm_start_come_first(quick):
    quick.configure(search={"trials": 6, "max_epochs": 1})
    leaders = [result.params["x"] for result in quick.run(name="old").results]
    new = {"search__warm_start": "runs/old", "search__initial": [{"x": 0.125}]}
    results = quick.run(**new, space__x__max=leaders[1], seed=1).results
    assert [params["x"] for _, params, *_ in story(results)[:3]] == [0.125, *leaders[1:3]]
    (quick.folder / "runs/old").rename(quick.folder / "gone")
    results = quick.run(**new, space__x__max=leaders[1], seed=1, search__trials=8).results
    assert len({result.params["x"] for result in results}) == 8


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_a_machine_that_breaks_midway_stops_the_study_and_costs_no_trial(quick, backend, scheduler):
    quick.configure(backend=backend, search={"trials": 60, "max_epochs": 4, "scheduler": scheduler})
    quick.steps_before_kill = 40
    with pytest.raises(KilledError):
        quick.run()
    quick.steps_before_kill = None
    (quick.folder / "broken").write_text("lost the mount")
    for _ in range(2):
        with pytest.raises(StudyError, match="in a row failed with RuntimeError: lost the mount"):
            quick.run()
    (quick.folder / "broken").unlink()
    committed = {
        (repr(r.params["x"]), str(n + 1)) for r in quick.results() for n in range(r.epochs)
    }
    begun = len(quick.ledger())
    results = quick.run().results
    assert sum(result.score is not None for result in results) == 60
    assert not committed & {(x, epoch) for _, x, _, epoch in quick.ledger()[begun:]}
    assert_toy_curves(results)


def test_failing_alike_in_a_later_epoch_stops_many_workers_too(quick):
    search = {"trials": 60, "scheduler": "none"}
    quick.configure(space=FINE | {"fault": "raise"}, search=search, resources={"workers": 8})
    with pytest.raises(StudyError, match="in a row failed"):
        quick.run()
    assert len(quick.results()) < 20


@pytest.mark.parametrize("seed", range(3))
def test_values_that_fail_half_the_time_do_not_stop_the_study(quick, seed):
    search = {"trials": 80, "scheduler": "none", "sampler": "random", "max_epochs": 3}
    quick.configure(space=FINE | {"fault": ["raise", "none"]}, search=search, seed=seed)
    assert len(quick.run().results) == 80


def test_a_trial_that_has_passed_a_rung_is_not_judged_there_again(quick, monkeypatch):
    search = {"initial": [{"x": 0.1}, {"x": 0.9}], "trials": 2, "max_epochs": 3}
    quick.configure(search=search | {"scheduler": "asha"}, backend="keras_tuner")
    clock, train = count(0, -1), TrialRunner._train

    def killed_in_epoch_two(runner):
        if runner.trial.epochs:
            raise KilledError
        return train(runner)

    with monkeypatch.context() as patch, pytest.raises(KilledError):
        # By these clocks the better trial reached the rung first.
        patch.setattr("cluster.worker.runner.time", SimpleNamespace(time=lambda: next(clock)))
        patch.setattr(TrialRunner, "_train", killed_in_epoch_two)
        quick.run()
    assert [result.status for result in quick.run().results] == ["completed"] * 2
