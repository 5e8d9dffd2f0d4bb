"""`val_macro_f1` and `val_auc` are scikit-learn's, for every kind of output."""

import math

import keras
import keras_tuner
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score, recall_score, roc_auc_score

from cluster import study
from cluster.config.schema import Data
from cluster.worker.data import load_data, silent
from tests.support import DIGITS
from trainables.builders.recipe import BuilderRecipe
from trainables.data.images import DataShape, Labelled
from trainables.data.splits import SearchData, Split
from trainables.hardware import Hardware
from trainables.training import metrics, scores
from trainables.training.classifier import Classifier, combined
from trainables.training.probabilities import probabilities, probabilities_in_numpy
from trainables.training.validation import Validated


def sklearn_auc(labels, shares):
    classes = [1] if shares.shape[1] == 2 else np.unique(labels)
    return np.mean([roc_auc_score(labels == label, shares[:, label]) for label in classes])


@given(st.integers(0, 2**32), st.sampled_from([2, 3, 20]), st.integers(2, 60), st.integers(1, 50))
def test_the_scores_are_scikit_learns_with_ties_and_absent_classes(seed, classes, count, levels):
    random = np.random.default_rng(seed)
    labels = random.choice(classes, count, p=random.dirichlet(np.full(classes, 0.5)))
    labels[:2] = random.choice(classes, 2, replace=False)
    votes = random.integers(1, levels + 1, (count, classes))
    shares = np.float32(votes / votes.sum(axis=1, keepdims=True))
    predicted, present = shares.argmax(axis=1), np.unique(labels)
    if classes > 2 and len(present) == classes:
        expected = roc_auc_score(labels, shares, multi_class="ovr")
    else:
        expected = sklearn_auc(labels, shares)
    assert scores.auc(labels, shares) == pytest.approx(expected, abs=1e-12)
    f1 = f1_score(labels, predicted, average="macro")
    assert scores.macro_f1(labels, predicted) == pytest.approx(f1, abs=1e-12)
    recall = recall_score(labels, predicted, labels=present, average="macro")
    assert scores.balanced_accuracy(labels, predicted) == pytest.approx(recall, abs=1e-12)


@pytest.mark.parametrize(
    ("kind", "units"),
    [("logits", 1), ("sigmoid", 1), ("linear", 1), ("logits", 4), ("sigmoid", 4), ("softmax", 4)],
)
def test_the_probabilities_that_are_scored_are_the_exports(kind, units):
    outputs = np.random.default_rng(0).random((20, units), np.float32)
    outputs = (outputs - 0.5) * {"logits": 300, "linear": 3}.get(kind, 1) + 0.5
    exported = np.asarray(probabilities(keras.ops.array(outputs.copy()), kind))
    np.testing.assert_allclose(probabilities_in_numpy(outputs, kind), exported, atol=1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("labels", "logit"), [([0, 1], np.nan), ([0, 1], np.inf), ([1, 1], 0)])
def test_an_auc_that_is_undefined_is_recorded_as_missing(labels, logit):
    shares = probabilities_in_numpy(np.float32([[logit, 0], [0, 1]]), "logits")
    auc = scores.auc(np.array(labels), shares)
    assert math.isnan(auc)
    recorded = metrics.for_the_record({"val_accuracy": 1, "val_auc": auc}, "val_accuracy")
    assert recorded == {"val_accuracy": 1, "val_auc": None}


@pytest.mark.parametrize(
    ("units", "activation"), [(1, None), (1, "sigmoid"), (3, None), (3, "sigmoid"), (3, "softmax")]
)
def test_a_builder_is_scored_on_its_probabilities_whatever_it_outputs(units, activation):
    def build(hp):
        head = keras.layers.Dense(units, activation)
        model = keras.Sequential([keras.Input((4,)), head])
        model.compile("sgd", keras.losses.BinaryCrossentropy(from_logits=not activation))
        return model

    random, classes = np.random.default_rng(0), max(2, units)
    images, labels = random.integers(0, 256, (60, 2, 2, 1), np.uint8), np.arange(60) % classes
    split = Split(Labelled(images, labels), np.arange(60))
    data = SearchData(split, split, DataShape((2, 2, 1), tuple("abc"[:classes])))
    recipe = BuilderRecipe(build, keras_tuner.HyperParameters(), {"normalization": "unit"}, "")
    made = Classifier(recipe, data, Hardware(1, 0, "float32"), 0, 1)
    kernel, bias = made.engine.model.get_weights()
    logits = images.reshape(60, 4) / 255 @ kernel + bias
    shares = 1 / (1 + np.exp(-logits)) if activation == "sigmoid" or units == 1 else np.exp(logits)
    shares = np.c_[1 - shares, shares] if units == 1 else shares / shares.sum(1, keepdims=True)
    ours = made._validator.validate().ours
    assert ours["val_auc"] == pytest.approx(sklearn_auc(labels, shares))
    assert ours["val_macro_f1"] == pytest.approx(
        f1_score(labels, shares.argmax(1), average="macro")
    )


@pytest.mark.parametrize("name", ["val_auc", "val_auc_1", "val_AUC"])
def test_a_builders_own_auc_keeps_its_value(name):
    reported = combined({name: 0.25}, Validated({"val_auc": 0.75}, {}, None))
    assert metrics.for_the_record(reported, name)[name] == 0.25
    assert metrics.for_the_record(reported, "val_auc")["val_auc"] == (
        0.75 if name == "val_AUC" else 0.25
    )


def test_the_export_has_the_score_that_was_its_objective(quick):
    space = {"dense_layers": 0, "class_weight": ["balanced", {"3": 4}]}
    keys = {"objective": "val_auc", "space": space, "search": {"max_epochs": 1}}
    quick.configure(**DIGITS, model="mlp", precision="float32", **keys)
    best, other = quick.run().results
    study.export("runs/s", "model.keras")
    held_out = load_data(Data(**DIGITS["data"]), 0, silent)[1][0].validation
    shares = np.asarray(keras.models.load_model("model.keras")(np.float32(held_out.images)))
    auc = roc_auc_score(held_out.labels, shares, multi_class="ovr")
    f1 = f1_score(held_out.labels, shares.argmax(axis=1), average="macro")
    assert other.score < best.score == pytest.approx(auc, abs=1e-3)
    assert best.history[0]["val_macro_f1"] == pytest.approx(f1)
