import shutil
from dataclasses import replace

import keras
import numpy as np
import pytest

from cluster import study
from cluster.config.schema import Data
from cluster.store.directory import Store
from cluster.worker.data import load_data, silent, study_data
from tests.support import DIGITS, ROOT
from trainables.data.images import DataShape, Labelled
from trainables.data.splits import Split
from trainables.errors import InfeasibleError
from trainables.hardware import Hardware
from trainables.models.table import MODELS
from trainables.training import augment, engine, resident
from trainables.training.batches import Encoding, TrainingBatches
from trainables.training.classifier import Classifier
from trainables.training.engine import fresh_session
from trainables.training.optimizers import orthogonalised
from trainables.training.recipes import BuiltInRecipe

CIFAR = DataShape((32, 32, 3), tuple("0123456789"))


@pytest.fixture(scope="module")
def digits():
    return load_data(Data(**DIGITS["data"]), 0, silent)[1][0]


def classifier(data, model, precision="float32", **params):
    return Classifier(BuiltInRecipe(model, params), data, Hardware(1, 0, precision), 0, 4)


def built(model, shape, **params):
    fresh_session("float32", 0)
    return BuiltInRecipe(model, params).build(shape)[0]


def shipped(name, **chosen):
    space = study.check(ROOT / f"configs/{name}.yaml").config.space
    return built("cnn", CIFAR, **{name: domain.at(0) for name, domain in space.items()} | chosen)


def test_the_shipped_configs_express_the_baseline_and_the_wide_model():
    baseline = shipped("baseline_cnn")
    kernels = [tuple(w.shape) for w in baseline.weights if len(w.shape) > 1]
    convolutions = [(3, 3, 3, 32), (3, 3, 32, 48), (3, 3, 48, 48)]
    assert kernels == [*convolutions, (192, 100), (100, 100), (100, 100), (100, 10)]
    wide = shipped("wide_search", width_1=128, width_2=128, units_1=288, units_2=416)
    assert wide.count_params() == 7_501_194
    assert sum(isinstance(layer, keras.layers.Activation) for layer in wide.layers) == 3


@pytest.mark.parametrize("model", ["mlp", "cnn", "fast_cnn"])
@pytest.mark.parametrize("image", [(8, 8, 1), (28, 28, 1), (20, 50, 3)])
def test_models_fit_themselves_to_the_data(model, image):
    output = built(model, DataShape(image, ("a", "b", "c")))(np.zeros((2, *image), np.float32))
    assert tuple(output.shape) == (2, 3)


def test_an_image_that_shrinks_to_nothing_fails_its_own_trial_only(quick):
    space = {"blocks": [1, 5], "learning_rate": {"min": 1e-3, "max": 1e-2}, "width": 2}
    search = {"trials": 8, "max_epochs": 1, "initial": [{"blocks": 1}]}
    search["initial"][:0] = [{"blocks": 5, "learning_rate": n / 1000} for n in range(1, 8)]
    quick.configure(**DIGITS, model="cnn", space=space, search=search)
    winner, *others = quick.run().results
    assert (winner.status, {result.status for result in others}) == ("completed", {"failed"})
    assert others[0].reason.startswith("the image shrinks to nothing: it is 1x1 before pooling 4")
    with pytest.raises(InfeasibleError, match="2x2 before convolution 4, which needs 3x3"):
        built("cnn", CIFAR, padding="valid", blocks=4)


def test_fast_cnn_learns_in_bfloat16_without_retracing(digits):
    trainable = classifier(digits, "fast_cnn", "mixed_bfloat16", width=16, batch_size=32, shift=1)
    trainable.train_epoch(1)
    model, traced = trainable.engine.model, []
    for name in ("compute_loss", "_compute_loss"):  # Python runs these only while tracing
        setattr(model, name, lambda *args, **kwargs: traced.append(1))
    accuracies = [trainable.train_epoch(epoch)["val_accuracy"] for epoch in (2, 3, 4)]
    assert not traced
    assert accuracies[-1] > 0.85
    assert (model.layers[2].compute_dtype, model.outputs[0].dtype) == ("bfloat16", "float32")


def test_the_whitening_layer_decorrelates_its_input(digits):
    layer = classifier(digits, "fast_cnn").engine.model.get_layer("whitening")
    output = np.asarray(layer(digits.train.images / np.float32(255))).reshape(-1, 4)
    np.testing.assert_allclose(np.cov(output, rowvar=False), np.eye(4), atol=0.02)


def test_plateaus_and_patience_follow_the_validation_loss_across_a_pause(digits, tmp_path):
    def scripted():
        keys = {"patience": 3, "schedule": "plateau", "learning_rate": 1.0}
        trainable = classifier(digits, "mlp", **keys)
        trainable._fit = lambda epoch: {"val_loss": [3, 1, 2, 2, 2][epoch - 1]}
        return trainable

    seen, trainable = [], scripted()
    for epoch in range(1, 6):
        trainable.train_epoch(epoch)
        trainable.save(tmp_path)
        (trainable := scripted()).load(tmp_path)
        seen.append(
            (
                round(float(trainable.engine.model.optimizer.learning_rate), 3),
                trainable.should_stop(),
            )
        )
    assert seen == [(1, False), (1, False), (1, False), (0.1, False), (0.1, True)]


def test_an_epoch_shows_every_image_and_flips_it_in_alternate_epochs(digits):
    values = BuiltInRecipe("mlp", {"batch_size": 64, "flip": True}).values
    first, second = (
        TrainingBatches(digits, Encoding((8, 8, 1), None), values, 0, e) for e in (1, 2)
    )
    np.testing.assert_array_equal(first.whole()[0], second.whole()[0][:, :, ::-1])
    batches = np.stack([first[n][0] for n in range(len(first))]).reshape(-1, 64)
    assert {row.tobytes() for row in batches} == {image.tobytes() for image in first.whole()[0]}
    assert not np.array_equal(first[0][1], second[0][1])


def test_the_epochs_of_one_pass_share_its_images_out(digits):
    values, data = (
        BuiltInRecipe("mlp", {"batch_size": 50}).values,
        replace(digits, epochs_per_pass=3),
    )
    epochs = [TrainingBatches(data, Encoding((64,), None), values, 0, e) for e in (1, 2, 3)]
    assert [len(epoch) for epoch in epochs] == [3, 3, 3]
    assert len({image.tobytes() for epoch in epochs for image in epoch.whole()[0]}) == 450


def test_trials_that_differ_in_dials_share_compiled_steps_and_train_as_if_fresh(digits):
    def curve(fresh, **dials):
        if fresh:
            engine._idle.clear()
        trainable = classifier(digits, "fast_cnn", width=8, blocks=1, dropout=0.1, **dials)
        return trainable.engine, [trainable.train_epoch(epoch) for epoch in (1, 2)]

    names = ("learning_rate", "momentum", "muon_scale", "weight_decay", "label_smoothing", "shift")
    first = dict(zip(names, (0.01, 0.5, 2, 0.1, 0.1, 1), strict=True))
    second = dict(zip(names, (0.03, 0.8, 4, 0.3, 0.2, 2), strict=True))
    (_, alone), (used, other), (reused, after) = (
        curve(True, **second),
        curve(True, **first),
        curve(False, **second),
    )
    assert reused is used
    assert after == alone != other


@pytest.mark.long
@pytest.mark.parametrize("precision", ["float32", "mixed_bfloat16"])
@pytest.mark.parametrize("activation", MODELS["cnn"].parameters.declared["activation"].choices)
def test_every_activation_trains_with_batch_norm(digits, precision, activation):
    keys = {"activation": activation, "batch_norm": True, "blocks": 1, "convs_per_block": 2}
    trainable = classifier(digits, "cnn", precision, **keys, width=8, input_batch_norm=True)
    assert trainable.train_epoch(1)["loss"] > trainable.train_epoch(2)["loss"]


def test_images_kept_on_the_device_are_augmented_as_on_the_host(digits):
    pixels = np.random.default_rng(0).integers(0, 256, (30, 5, 7, 3), np.uint8)
    split = Split(Labelled(pixels, np.zeros(30, int)), np.arange(30))
    values = {"flip": True, "shift": 9, "cutout": 3}
    plans = augment.plan(values, (5, 7, 3), 30, np.random.default_rng(1), 0, 1)[::-1]
    on_device = keras.Model(*resident.inputs(split))(plans)
    np.testing.assert_array_equal(on_device, augment.applied(pixels[::-1].copy(), plans))
    recipe = BuiltInRecipe(
        "mlp", values | {"shift": 1, "test_flip": True, "normalization": "standard"}
    )
    host, device = (Classifier(recipe, digits, Hardware(1, n, "float32"), 0, 2) for n in (0, 1))
    assert device.engine.is_resident
    assert device.train_epoch(1) == pytest.approx(host.train_epoch(1), rel=1e-4)


def test_muon_evens_out_a_gradients_singular_values():
    gradient = np.random.default_rng(0).normal(size=(72, 16)) * np.linspace(1, 5, 16)
    values = np.linalg.svd(orthogonalised(gradient.astype(np.float32)), compute_uv=False)
    assert 0.6 < values.min() < values.max() < 1.25


def test_a_model_stored_in_format_1_exports_with_its_score(quick):
    shutil.copytree(ROOT / "tests/stored/format-1/cnn", quick.study)
    run = Store(str(quick.study)).require_run()
    digits = study_data(run.config.data, run.config.seed, run.data).folds[0]
    result = study.export("runs/s", "model.keras").result
    classes = keras.models.load_model("model.keras")(digits.validation.images.astype(np.float32))
    assert np.mean(np.argmax(classes, 1) == digits.validation.labels) == pytest.approx(result.score)
    with pytest.raises(study.InputError, match="exists; choose another name, or add --force"):
        study.export("runs/s", "model.keras")
