"""When a winner is said to underfit, and what `suggest` does about under- and overfitting."""

from dataclasses import replace

import pytest

from cluster import study
from cluster.analysis.evidence import Evidence
from cluster.analysis.suggestion import suggest
from cluster.config import loading, yaml_text
from cluster.store.directory import Store
from scripts.made_up_study import metrics, write

RATES = {"learning_rate": [1e-3, 1e-2]}
DROPOUTS = {"dropout": [0.0, 0.1, 0.3, 0.5]}
NO_RUNGS = {"search": {"scheduler": "none"}}
BUILDER = {"model": "own.py:build"}


def suggested(location):
    return loading.load(yaml_text.parse(study.suggest(location)), {})


def overfits(params, epoch):
    return metrics(0.6 - abs(params.get("dropout", 0.1) - 0.1), gap=0.04 * epoch)


def levels_off(params, epoch):
    return metrics(0.6 * (1 - 0.3**epoch), gap=0.002)


def loss_falls(params, epoch):
    return levels_off(params, epoch) | {"loss": 2 - 0.005 * epoch}


@pytest.mark.parametrize(
    ("curve", "epochs", "keys", "underfits"),
    [
        (levels_off, 9, {}, True),
        (levels_off, 12, {"space": {"schedule": "cosine"}}, True),
        (lambda p, e: levels_off(p, 9), 3, {}, False),
        (loss_falls, 9, {}, False),
        (levels_off, 9, {"space": {"schedule": "exponential", "decay_epochs": 2}}, False),
        (levels_off, 9, {"shares": (3, 2)}, False),
    ],
)
def test_underfitting_needs_a_long_flat_loss_at_a_rate_that_is_still_high(
    tmp_path, curve, epochs, keys, underfits
):
    keys = {"space": RATES, "search": {"max_epochs": epochs}} | keys
    found = study.diagnoses(write(tmp_path, curve, 2, **keys)).found
    assert ("underfitting" in [each.kind for each in found]) == underfits


@pytest.mark.parametrize(
    ("curve", "keys", "name", "values"),
    [
        (overfits, {"space": RATES}, "dropout", [0.0, 0.2, 0.4]),
        (overfits, {"space": RATES | {"dropout": 0.1}}, "dropout", [0.1, 0.3, 0.5]),
        (overfits, {"space": DROPOUTS, **NO_RUNGS}, "dropout", [0.1, 0.3, 0.5]),
        (overfits, {"space": DROPOUTS}, "dropout", [0.0, 0.1, 0.3, 0.5, 0.7]),
        (overfits, {"space": {"dropout": [0.1, 0.3, 0.5]}}, "shift", [0, 2, 4]),
        (overfits, {"space": {"dropout": [0.1, 0.3]}}, "dropout", [0.1, 0.3, 0.5]),
        (overfits, {"space": {"lr": [0.1, 0.2]}, **BUILDER}, "shift", [0, 2, 4]),
        (overfits, {"space": {"drop_rate": 0.2}, **BUILDER}, "drop_rate", [0.2, 0.4, 0.6]),
        (levels_off, {"space": RATES | {"width": 8}}, "width", [8, 16, 32]),
        (levels_off, {"space": {"units": 8}, **BUILDER}, "units", [8, 16, 32]),
    ],
)
def test_a_diagnosis_of_fit_changes_the_next_space(tmp_path, curve, keys, name, values):
    space = suggested(write(tmp_path, curve, 12, **keys)).space
    assert space[name].values == values
    assert "flip" not in space


def test_a_fit_with_its_own_batches_is_not_given_our_augmentation(tmp_path):
    evidence = Evidence.of(Store(write(tmp_path, overfits, 2, space=RATES, **BUILDER)))
    evidence.store.files.write("source/0/own.py", b"def fit(self): tf.data.Dataset")
    run = evidence.run.model_copy(update={"source": {"own.py": "0"}})
    assert "shift" not in suggest(replace(evidence, run=run))


def test_what_suggest_cannot_change_is_left_to_the_user_in_a_comment(tmp_path):
    location = write(tmp_path, overfits, 2, space=RATES, model=None, trainable="own.py:Own")
    comments = study.suggest(location)
    assert "# The winner overfits. Nothing here is changed for that, so by hand: Add" in comments
    assert "called for a change" not in comments


def test_a_study_with_an_empty_space_is_not_a_warm_start(tmp_path):
    after = suggested(write(tmp_path, overfits, 1, space={}))
    assert (after.search.warm_start, "dropout" in after.space) == (None, True)
