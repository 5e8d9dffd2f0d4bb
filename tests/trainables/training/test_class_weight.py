"""`class_weight` means what it means in Keras's `fit`, or is refused before the study starts."""

import inspect
import shutil

import keras
import keras_tuner
import numpy as np
import pytest
from sklearn.utils.class_weight import compute_class_weight

from cluster import study
from cluster.config.space.domains import Choice
from cluster.worker.tasks.class_names import require_known_classes
from tests.code import weighted
from tests.support import ROOT
from trainables.builders.fit_override import FitOverride
from trainables.builders.fit_records import FitSetup
from trainables.builders.hyperparameters import AskingHyperParameters
from trainables.builders.recipe import BuilderRecipe
from trainables.builders.traits import BuilderTraits
from trainables.data.images import DataShape, Labelled
from trainables.data.splits import SearchData, Split
from trainables.errors import InputError
from trainables.hardware import Hardware
from trainables.models.class_weight import CLASS_WEIGHT, by_index
from trainables.training import engine
from trainables.training.batches import EvaluationBatches, TrainingBatches
from trainables.training.class_weights import class_weights
from trainables.training.classifier import Classifier
from trainables.training.engine import fresh_session
from trainables.training.recipes import BuiltInRecipe

CPU, NAMES = Hardware(1, 0, "float32"), ("cat", "dog", "eel")
WEIGHTS, IN_KERAS = {"cat": 0.5, "dog": 4}, {0: 0.5, 1: 4}


def imbalanced(classes=3):
    random = np.random.default_rng(0)
    labels = np.minimum(random.geometric(0.7, 128) - 1, classes - 1)
    images = random.integers(0, 128, (128, 2, 2, 1)) + 60 * labels[:, None, None, None]
    whole, shape = Labelled(np.uint8(images), labels), DataShape((2, 2, 1), NAMES[:classes])
    return SearchData(Split(whole, np.arange(96)), Split(whole, np.arange(96, 128)), shape)


def assert_same_weights(ours, theirs):
    for one, other in zip(ours.get_weights(), theirs.get_weights(), strict=True):
        np.testing.assert_allclose(one, other, atol=1e-5)


def weights_for_keras(name, labels):
    """Keras's class_weight refuses several heads."""
    if name == "two_heads":
        return {"sample_weight": np.float32([0.5, 4, 1])[labels[1]]}
    return {"class_weight": IN_KERAS}


def test_balanced_is_scikit_learns_formula_on_the_folds_training_labels():
    data = imbalanced()
    expected = compute_class_weight("balanced", classes=np.arange(3), y=data.train.labels)
    np.testing.assert_allclose(class_weights({"class_weight": "balanced"}, data), expected, 1e-6)
    lacking = SearchData(imbalanced(2).train, data.validation, data.shape)
    expected = compute_class_weight("balanced", classes=np.arange(2), y=lacking.train.labels)
    np.testing.assert_allclose(class_weights({"class_weight": "balanced"}, lacking), [*expected, 1])


def test_classes_are_given_by_name_or_else_by_index():
    assert by_index({"eel": 2}, NAMES) == by_index(CLASS_WEIGHT.clean({2: 2}), NAMES) == {2: 2}
    assert by_index({"1": 5}, ("1", "2")) == by_index({"0": 5}, ("1", "2")) == {0: 5}
    assert CLASS_WEIGHT.clean(None) == CLASS_WEIGHT.clean("None") == "none"


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("balance", "balance is not known; did you mean balanced?"),
        (5, "got 5, but it must be none, balanced, or a mapping from class to weight"),
        ({}, "got {}, but it must be"),
        ({"cat": -1}, "the weight of cat: got -1, but it must be a number, at least 0"),
        ({"dogs": 1}, "space.class_weight: the data has no class dogs; did you mean dog?"),
        ({"3": 1}, "the data has no class 3; choose from cat, dog, eel"),
        ({"cat": 1, "1": 2}, "it mixes class names with indices"),
    ],
)
def test_a_mistaken_value_is_explained(value, message):
    with pytest.raises(InputError) as raised:
        space = {"class_weight": Choice(values=["none", CLASS_WEIGHT.clean(value)])}
        require_known_classes(space, imbalanced().shape)
    assert message in str(raised.value)


@pytest.mark.parametrize("gpus", [0, 1], ids=["fed", "resident"])
def test_a_built_in_model_trains_as_in_keras_and_records_unweighted_losses(gpus):
    data = imbalanced()
    params = {"dense_layers": 0, "optimizer": "sgd", "learning_rate": 0.5, "batch_size": 96}
    recipe = BuiltInRecipe("mlp", params | {"label_smoothing": 0.1 * gpus, "class_weight": WEIGHTS})
    ours = Classifier(recipe, data, Hardware(1, gpus, "float32"), 0, 1)
    assert ours.engine.is_resident == bool(gpus)
    theirs = recipe.build(data.shape)[0]
    theirs.set_weights(ours.engine.model.get_weights())
    loss = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.1 * gpus)
    theirs.compile(keras.optimizers.SGD(0.5), loss)
    train, held_out = (
        EvaluationBatches(split, ours.engine.encoding).whole()
        for split in (data.train, data.validation)
    )

    def plain_loss(x, y):
        return float(np.mean(keras.losses.categorical_crossentropy(y, theirs(x), True)))

    reported = ours.train_epoch(1)
    assert reported["loss"] == pytest.approx(plain_loss(*train), rel=1e-5)
    theirs.fit(*train, batch_size=96, class_weight=IN_KERAS, verbose=0)
    assert_same_weights(ours.engine.model, theirs)
    assert reported["val_loss"] == pytest.approx(plain_loss(*held_out), rel=1e-5)


def test_trials_with_other_weights_share_a_step_and_resume_exactly(tmp_path):
    def trial(class_weight):
        recipe = BuiltInRecipe("mlp", {"dense_layers": 0, "class_weight": class_weight})
        return Classifier(recipe, data, CPU, 0, 2)

    data = imbalanced()
    engine._idle.clear()
    first = trial(WEIGHTS)
    shared, start = first.engine, first.train_epoch(1)
    first.save(tmp_path)
    expected = first.train_epoch(2)
    del first
    assert trial("none").engine is not shared
    assert trial("balanced").train_epoch(1)["val_loss"] != start["val_loss"]
    (resumed := trial(WEIGHTS)).load(tmp_path)
    assert resumed.engine is shared
    assert resumed.train_epoch(2) == expected


@pytest.mark.parametrize("name", ["one_unit", "two_heads"])
def test_a_builder_trains_as_in_keras_and_validates_unweighted(name):
    data, build = imbalanced(2 if name == "one_unit" else 3), getattr(weighted, name)
    loop = {"class_weight": WEIGHTS, "normalization": "unit"}
    recipe = BuilderRecipe(build, keras_tuner.HyperParameters(), loop, "val_loss")
    ours = Classifier(recipe, data, CPU, 0, 1)
    reported, encoding = ours.train_epoch(1), ours.engine.encoding
    x, y, _ = ours.batches(1).between(0, 96)
    options = {"validation_data": EvaluationBatches(data.validation, encoding).whole()}
    fresh_session("float32", 0)
    theirs = build(None)
    logs = theirs.fit(x, y, shuffle=False, verbose=0, **options, **weights_for_keras(name, y))
    assert_same_weights(ours.engine.model, theirs)
    for metric in ("loss", "val_loss"):
        assert [reported[metric]] == pytest.approx(logs.history[metric], rel=1e-5)


def own_fit(name, data, loop, read=None):
    hp = AskingHyperParameters(lambda *asked: read, ["class_weight"])
    traits, loop = BuilderTraits(fit_calls="once"), loop | {"normalization": "unit"}
    recipe = BuilderRecipe(getattr(weighted, name), hp, loop, "val_loss", "min", traits)
    return FitOverride(FitSetup(recipe, data, CPU, 0, 2, [ROOT / "tests/code/weighted.py"]))


@pytest.mark.parametrize(
    "name",
    ["PassesOn", "ReadsIt", "UsesTfData"],
)
def test_a_users_fit_trains_as_if_it_had_passed_the_weights_to_keras(name, tmp_path):
    data = imbalanced()
    ours = own_fit(name, data, {"class_weight": WEIGHTS}, read=7)
    curve = [ours.train_epoch(1)]
    ours.save(tmp_path)
    curve.append(ours.train_epoch(2))
    encoding, hp = ours.stint.engine.encoding, keras_tuner.HyperParameters()
    x, y = TrainingBatches(data, encoding, ours.stint.recipe.values, 0, 1).whole()
    options = {"validation_data": EvaluationBatches(data.validation, encoding).whole()}
    options |= {} if name == "ReadsIt" else weights_for_keras(name, y)
    hp.Fixed("class_weight", 7)
    fresh_session("float32", 0)
    theirs = (hypermodel := getattr(weighted, name)()).build(hp)
    logs = hypermodel.fit(hp, theirs, x, y, epochs=2, verbose=0, **options).history
    assert_same_weights(ours.stint.model, theirs)
    for metric in ("loss", "val_loss"):
        assert [epoch[metric] for epoch in curve] == pytest.approx(logs[metric], rel=1e-5)
    if name == "PassesOn":
        (resumed := own_fit(name, data, {"class_weight": WEIGHTS})).load(tmp_path)
        assert resumed.train_epoch(2) == curve[1]


def configure(project, name, class_weight):
    shutil.copy(inspect.getfile(weighted), project.folder)
    whole = imbalanced().pooled().train
    np.savez("images.npz", x=whole.images, y=whole.labels)
    project.configure(
        trainable=None,
        model=f"weighted.py:{name}",
        data={"path": "images.npz", "validation": 0.25},
        space={"class_weight": class_weight, "normalization": "unit"},
        search={"max_epochs": 2, "scheduler": "none"},
        objective="val_macro_f1",
        precision="float32",
    )


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("OwnLoop", "fit has a loop of its own"),
        ("SometimesWeighs", "a class_weight or sample_weight of its own; remove it, or read it"),
        ("one_loss_for_a_batch", "the loss gives one number for a whole batch"),
        ("drops_the_weights", "compute_loss ignores sample_weight"),
    ],
)
def test_weights_that_would_not_reach_the_loss_are_refused_before_the_study(quick, name, why):
    configure(quick, name, [None, "balanced"])
    with pytest.raises(InputError, match=rf"space\.class_weight: .*{why}"):
        study.check("s.yaml")


def test_an_auc_that_fit_returns_is_recorded_in_place_of_ours():
    trainable = own_fit("ReturnsItsOwnAuc", imbalanced(), {})
    first, last = (trainable.train_epoch(epoch)["val_auc"] for epoch in (1, 2))
    assert first != last == 0.125
