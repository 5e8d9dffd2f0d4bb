"""Each diagnosis fires on a study with that fault, and none on a healthy one."""

import math
import re

import pytest

from cluster import study
from cluster.analysis import ranges
from cluster.analysis.evidence import Axis, Evidence
from cluster.analysis.importance import importances
from cluster.config import loading, yaml_text
from cluster.config.space.domains import Range
from cluster.store.directory import Store
from cluster.worker.context import Job
from cluster.worker.scoring import score_winner
from scripts.made_up_study import SPACE, healthy, metrics, quality, write
from tests.support import DIGITS

NO_RUNGS = {"scheduler": "none"}


def kinds(location):
    return [found.kind for found in study.diagnoses(location).found]


def suggested(location):
    return loading.load(yaml_text.parse(study.suggest(location)), {})


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("trials", "scheduler"), [(12, "asha"), (60, "asha"), (40, "none")])
def test_a_healthy_study_has_no_finding(tmp_path, seed, trials, scheduler):
    search = {"scheduler": scheduler}
    assert kinds(write(tmp_path, trials=trials, seed=seed, noise=0.001, search=search)) == []


def test_with_too_little_evidence_nothing_is_claimed(tmp_path):
    keys = {"trials": 3, "search": {"max_epochs": 2}}
    found = study.diagnoses(write(tmp_path, lambda p, e: metrics(quality(p) - 0.2, 0.3), **keys))
    assert found.found == []
    assert found.unjudged["the ranges' edges"] == "it takes 8 trials with a score, and there are 3"
    assert {"overfitting and underfitting", "the early rungs"} <= set(found.unjudged)


def test_overfitting_names_the_parameters_that_lower_capacity(tmp_path):
    def curve(params, epoch):
        return metrics(healthy(params, epoch)["val_accuracy"] - 0.2, gap=0.03 * epoch)

    (found,) = study.diagnoses(write(tmp_path, curve)).found
    assert found.kind == "overfitting"
    assert "lower width from" in found.next_step
    assert "raise dropout from" in found.next_step
    assert "learning_rate" not in found.next_step


def test_a_rising_validation_loss_is_overfitting_too(tmp_path):
    def curve(params, epoch):
        return metrics(quality(params), 0.04) | {
            "loss": 1 / epoch,
            "val_loss": 1 + abs(epoch - 3) / 9,
        }

    (found,) = study.diagnoses(write(tmp_path, curve)).found
    assert found.evidence.startswith("Its val_loss rose from 1 at epoch 3 to 1.67")


def test_underfitting_names_the_parameters_that_raise_capacity(tmp_path):
    def curve(params, epoch):
        return metrics(healthy(params, epoch)["val_accuracy"] * 0.6, gap=0.002)

    (found,) = study.diagnoses(write(tmp_path, curve)).found
    assert found.kind == "underfitting"
    assert "raise width from" in found.next_step
    assert "lower dropout from" in found.next_step


@pytest.mark.parametrize(("low", "high"), [(1e-7, 1e-5), (3e-3, 1e-1)])
def test_leaders_at_an_edge_move_the_range_that_way(tmp_path, low, high):
    space = {"learning_rate": {"min": low, "max": high, "log": True}}
    location = write(
        tmp_path, lambda p, e: healthy(p | {"width": 136, "dropout": 0.3}, e), 12, space=space
    )
    assert "edge" in kinds(location)
    after = suggested(location)
    assert after.space["learning_rate"].holds(1e-3)
    assert (after.name, after.search.warm_start) == ("s-2", location)


@pytest.mark.parametrize(("low", "high"), [(1e-7, 1e-5), (0.1, 1.0)])
def test_when_nothing_learns_only_the_rate_is_blamed(tmp_path, low, high):
    space = SPACE | {"learning_rate": {"min": low, "max": high, "log": True}}
    location = write(tmp_path, lambda params, epoch: metrics(0.1, gap=0), 10, space=space)
    assert kinds(location) == ["no_learning"]
    assert suggested(location).space["learning_rate"].holds(1e-3)


@pytest.mark.parametrize(
    ("entry", "upwards", "bounds"),
    [
        ({"min": 32, "max": 256, "step": 32}, False, None),
        ({"min": 64, "max": 256, "step": 32}, False, (32, 160)),
        ({"min": 0.999, "max": 0.9999}, False, (0.99855, 0.99945)),
        ({"min": 0.9, "max": 0.999}, True, (0.95, 0.9995)),
        ({"min": 0.01, "max": 1.0, "log": True}, True, (0.1, 100)),
        ({"min": 2, "max": 20}, False, (1, 11)),
    ],
)
def test_an_extended_range_keeps_the_edge_that_led(entry, upwards, bounds):
    axis = Axis("own", Range(**entry), None)
    wider = ranges.extended(axis, upwards)
    assert (wider and (wider.min, wider.max)) == (bounds and pytest.approx(bounds, rel=1e-3))
    assert wider is None or wider.holds(axis.bounds[upwards])


def test_a_range_that_cannot_be_widened_is_left_alone(tmp_path):
    space = SPACE | {"dropout": {"min": 0.0, "max": 0.3}}

    def curve(params, epoch):
        return metrics((0.95 - params["dropout"]) * (1 - 0.4**epoch))

    assert "edge" not in kinds(write(tmp_path, curve, 20, space=space))


@pytest.mark.parametrize(
    ("name", "diverges"), [("learning_rate", lambda v: v > 0.01), ("optimizer", "sgd".__eq__)]
)
def test_a_region_that_diverges_is_found_and_cut_off(tmp_path, name, diverges):
    def curve(params, epoch):
        return healthy(params, epoch) | ({"loss": None} if diverges(params[name]) else {})

    location = write(tmp_path, curve, 28, space=SPACE | {"optimizer": ["sgd", "adam", "rmsprop"]})
    (found,) = study.diagnoses(location).found
    assert found.headline.startswith(f"Trials diverge where {name} is ")
    assert not any(map(diverges, suggested(location).space[name].representative_values()))


def test_scattered_divergence_is_given_no_region(tmp_path):
    def curve(params, epoch):
        return healthy(params, epoch) | ({"loss": None} if params["width"] % 7 == 0 else {})

    found = study.diagnoses(write(tmp_path, curve))
    assert (found.found, "in no one region" in found.unjudged["divergence"]) == ([], True)


def test_a_winner_that_is_still_improving_gets_more_epochs(tmp_path):
    location = write(tmp_path, lambda p, e: metrics(quality(p) * (0.5 + e / 18)))
    assert (kinds(location), suggested(location).search.max_epochs) == (["still_improving"], 18)


def test_a_winner_that_peaked_early_gets_fewer(tmp_path):
    def curve(params, epoch):
        return metrics(quality(params) - abs(epoch - 2) / 200, gap=0.025)

    location = write(tmp_path, curve)
    assert (kinds(location), suggested(location).search.max_epochs) == (["peaked_early"], 3)


def test_a_parameter_that_made_no_difference_is_fixed(tmp_path):
    space = SPACE | {"flip": [True, False]}
    location = write(tmp_path, trials=100, noise=0.002, space=space, search=NO_RUNGS)
    assert [d.headline for d in study.diagnoses(location).found] == ["flip made no difference"]
    after = suggested(location).space
    assert after["flip"].size == 1
    assert 1e-5 < after["learning_rate"].min < 1e-3 < after["learning_rate"].max < 1e-1


def test_a_parameter_that_decides_only_among_the_best_is_not_fixed(tmp_path):
    def curve(params, epoch):
        score = quality(params)
        score += 0.02 * params["flip"] if score > 0.74 else 0.007 * (not params["flip"])
        return metrics(score * (1 - 0.4**epoch))

    space = SPACE | {"flip": [True, False], "label_smoothing": {"min": 0.0, "max": 0.2}}
    location = write(tmp_path, curve, trials=400, noise=0.007, space=space, search=NO_RUNGS)
    (found,) = study.diagnoses(location).found
    assert found.headline == "label_smoothing made no difference"
    assert re.match(r"Fix it at 0\.0*\d{1,4},", found.next_step)


@pytest.mark.parametrize(("scheduler", "min_epochs"), [("asha", 4), ("forecast", 1)])
def test_misleading_rungs_are_moved_later_unless_they_adapt(tmp_path, scheduler, min_epochs):
    def curve(params, epoch):
        return metrics(0.7 - quality(params) / 2) if epoch == 1 else healthy(params, epoch)

    location = write(tmp_path, curve, search={"scheduler": scheduler, "reduction": 2})
    assert "poor_rungs" in kinds(location)
    assert suggested(location).search.min_epochs == min_epochs


def test_a_lead_within_the_noise_calls_for_confirmation(tmp_path):
    (found,) = study.diagnoses(write(tmp_path, validation=40, trials=200)).found
    assert (found.kind, "tunefleet confirm" in found.next_step) == ("noisy_lead", True)


@pytest.mark.parametrize(("rate", "dead"), [(0.5, True), (0.003, False)])
def test_dead_units_are_counted_in_the_winners_own_model(quick, rate, dead):
    space = {"learning_rate": rate, "units": 32}
    quick.configure(**DIGITS, model="mlp", space=space, search={"max_epochs": 2})
    result = quick.run().results[0]
    score_winner(Job(str(quick.study), 1, None), quick.trials()[0], result.best_epoch)
    assert ("dead_units" in kinds(quick.study)) == dead


@pytest.mark.parametrize("seed", range(3))
def test_importance_ranks_the_parameters_of_a_known_function(tmp_path, seed):
    def curve(params, epoch):
        rate, width = math.log10(params["learning_rate"]) + 3, (params["width"] - 136) / 60
        return metrics((0.9 - 0.1 * rate**2 - 0.04 * width**2) * (1 - 0.4**epoch))

    by_epoch = importances(Evidence.of(Store(write(tmp_path, curve, 150, seed=seed))))
    assert list(by_epoch[1]) == ["learning_rate", "width", "dropout"]
    assert sum(by_epoch[1].values()) == pytest.approx(1)
