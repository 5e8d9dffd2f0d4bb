"""A model that is no better than a guess is never called the winner."""

import math
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

from cluster import study
from cluster.analysis.evidence import Evidence
from cluster.analysis.guessing import guess_score
from cluster.config import loading, yaml_text
from cluster.store.directory import Store
from cluster.store.records import DataSummary
from scripts.made_up_study import metrics, write
from tests.support import ROOT
from trainables.data.images import DataShape
from tunefleet.cli import text
from tunefleet.cli.commands import main

RARE = {"shares": (20, 1), "validation": 210, "trials": 12}


def finding(rare, common=200, **others):
    """The curve of a model that gets so many of the 10 rare and 200 common images right."""
    accuracy, balanced = (rare + common) / 210, (rare / 10 + common / 200) / 2
    scores = {"val_accuracy": accuracy, "val_balanced_accuracy": balanced, "val_loss": 0.2}
    return lambda params, epoch: {"loss": 0.1, "accuracy": accuracy, **scores, **others}


def suggested(location):
    return loading.load(yaml_text.parse(study.suggest(location)), {})


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ("val_accuracy", 0.7),
        ("val_sparse_categorical_accuracy", 0.7),
        ("val_balanced_accuracy", 1 / 3),
        ("val_macro_f1", (16 / 18 + 12 / 16) / 2 / 3),
        ("val_auc", 0.5),
        ("val_loss", -0.7 * math.log(0.8) - 0.3 * math.log(0.1)),
        ("loss", -0.8 * math.log(0.8) - 0.2 * math.log(0.1)),
        ("val_top_k_categorical_accuracy", None),
    ],
)
def test_a_guess_is_the_largest_training_class_scored_on_each_fold(metric, expected):
    shape = DataShape((8, 8, 1), tuple("abc"))
    data = DataSummary(fingerprint="0", shape=shape, train=20, validation=10, test=0)
    assert guess_score(metric, data) is None
    counts = {"class_counts": [2, 16, 2], "validation_counts": [[1, 8, 1], [2, 6, 2]]}
    assert guess_score(metric, data.model_copy(update=counts)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("rare", "common", "is_guess"),
    [(0, 200, True), (1, 200, True), (7, 110, True), (4, 200, False), (9, 185, False)],
)
def test_only_a_model_that_finds_the_rare_class_beats_a_guess(tmp_path, rare, common, is_guess):
    found = study.diagnoses(write(tmp_path, finding(rare, common), **RARE))
    assert (found.guessing is not None) == is_guess


@pytest.mark.parametrize("objective", ["val_accuracy", "val_loss", "val_auc"])
def test_predicting_one_class_is_said_whatever_the_objective(tmp_path, objective):
    location = write(tmp_path, finding(0, val_auc=0.99), objective=objective, **RARE)
    guessing = study.diagnoses(location).guessing
    assert guessing.headline.endswith("it always predicts class 0")
    assert "probabilities do tell the classes apart" in guessing.evidence
    after = suggested(location)
    assert after.objective.metric == ("val_auc" if "auc" in objective else "val_balanced_accuracy")
    assert after.space["class_weight"].values == ["none", "balanced"]
    assert after.search.warm_start is None


@pytest.mark.parametrize(
    ("keys", "is_guess"),
    [({"trials": 1}, False), ({"trials": 60}, True), ({"trials": 1, "independent": 40}, True)],
)
def test_more_trials_or_fewer_groups_make_a_lead_likelier_to_be_luck(tmp_path, keys, is_guess):
    location = write(tmp_path, lambda p, e: metrics(0.61), shares=(1, 1), validation=200, **keys)
    assert (study.diagnoses(location).guessing is not None) == is_guess


def test_a_perfect_score_on_a_few_images_is_not_called_a_guess(tmp_path):
    location = write(tmp_path, lambda p, e: metrics(1.0), 20, shares=(1, 1), validation=6)
    assert study.diagnoses(location).guessing is None


def test_balanced_data_at_chance_gets_one_finding(tmp_path):
    found = study.diagnoses(write(tmp_path, lambda p, e: metrics(0.1, gap=0), 10))
    assert found.found == [found.guessing]
    assert str(found.guessing).count("No trial has learned much") == 1


def test_a_training_loss_is_compared_with_that_of_the_class_shares(tmp_path):
    guessing = study.diagnoses(write(tmp_path, finding(0, loss=0.19), **RARE)).guessing
    assert "training loss is 0.19, and a guess would give 0.191" in guessing.evidence


@pytest.mark.parametrize(("right", "is_guess"), [(201, True), (205, False)])
def test_a_trainable_is_judged_by_its_accuracy_alone(tmp_path, right, is_guess):
    own = {"model": None, "trainable": "own.py:Own"}
    location = write(tmp_path, lambda p, e: {"val_accuracy": right / 210}, **RARE, **own)
    assert (study.diagnoses(location).guessing is not None) == is_guess
    assert "by hand: Report val_balanced_accuracy" in study.suggest(location).replace("\n#  ", "")
    assert "class_weight" not in suggested(location).space


def test_plain_accuracy_on_imbalanced_classes_is_replaced(tmp_path):
    location = write(tmp_path, finding(6), **RARE)
    assert study.diagnoses(location).found[0].kind == "imbalance"
    after = suggested(location)
    assert (after.objective.metric, after.search.warm_start) == ("val_balanced_accuracy", location)


def test_the_rare_class_decides_the_noise_of_balanced_accuracy(tmp_path):
    location = write(tmp_path, finding(6), objective="val_balanced_accuracy", **RARE)
    expected = math.sqrt(0.8 * 0.2 / 200 + 0.75 * 0.25 / 10) / 2
    assert Evidence.of(Store(location)).noise == pytest.approx(expected, rel=0.01)


def test_a_study_of_format_1_gets_its_class_shares_from_its_winner(tmp_path):
    old = shutil.copytree(ROOT / "tests/stored/format-1/cnn", tmp_path / "cnn")
    labels = np.load(next(old.glob("winners/*.npz")))["validation_labels"]
    data = Evidence.of(Store(str(old))).data
    assert guess_score("val_accuracy", data) == np.bincount(labels).max() / len(labels)


MAJORITY = """
class Majority:
    def __init__(self, params, context): pass
    def train_epoch(self, epoch): return {"val_accuracy": 20 / 21, "val_balanced_accuracy": 0.5}
    def save(self, directory): (directory / "model").touch()
    def load(self, directory): pass
"""


def test_no_command_calls_a_guess_the_winner(quick):
    images = np.random.default_rng(0).integers(0, 256, (420, 4, 4), np.uint8)
    np.savez("rare.npz", x_train=images, y_train=np.arange(420) < 20)
    (quick.folder / "own.py").write_text(MAJORITY)
    search = {"trials": 2, "max_epochs": 1}
    quick.configure(trainable="own.py:Majority", data={"path": "rare.npz"}, search=search)
    outcome = quick.run()
    said = "The best trial is no better than guessing: it always predicts class"
    assert outcome.guessing.headline.startswith(said)
    for printed in text.outcome(outcome), text.verdict(study.confirm(quick.study, 1, 2)):
        assert printed.startswith(said)
        assert "winner" not in printed.lower()
    assert said in text.status(study.status(quick.study))
    assert said in CliRunner().invoke(main, ["export", "runs/s", "-o", "out"]).stderr
    verdict = study.report(quick.study).read_text().split('id="verdict"')[1].split("</section>")[0]
    assert (said in verdict, "wins" in verdict) == (True, False)
