import shutil

import keras
import numpy as np
import pytest

from cluster import study
from cluster.config.schema import Data
from cluster.runner.sources import load_data, silent
from tests.support import DIGITS, ROOT
from trainables.batches import Encoding, TrainingBatches
from trainables.classifier import Classifier, fresh_session
from trainables.data.images import DataShape
from trainables.hardware import Hardware
from trainables.optimizers import orthogonalised
from trainables.recipes import BuiltIn
from trainables.schedules import WarmupThenDecay

CIFAR = DataShape((32, 32, 3), tuple("0123456789"))


@pytest.fixture(scope="module")
def digits():
    return load_data(Data(**DIGITS["data"]), 0, silent)[1]


def classifier(data, model, precision="float32", **params):
    return Classifier(BuiltIn(model, params), data, Hardware(1, 0, precision), 0, 4)


def built(model, shape, **params):
    fresh_session("float32", 0)
    return BuiltIn(model, params).build(shape)[0]


def test_cnn_expresses_the_baseline_and_the_wide_model():
    space = study.check(ROOT / "configs/baseline_cnn.yaml").config.space
    baseline = built("cnn", CIFAR, **{name: domain.at(0) for name, domain in space.items()})
    kernels = [tuple(w.shape) for w in baseline.weights if len(w.shape) > 1]
    convolutions = [(3, 3, 3, 32), (3, 3, 32, 48), (3, 3, 48, 48)]
    assert kernels == [*convolutions, (192, 100), (100, 100), (100, 100), (100, 10)]
    layout = {"blocks": 1, "convs_per_block": 2, "padding": "valid", "inner_activation": False}
    wide = built("cnn", CIFAR, **layout, width=128, dense_layers=2, units_1=288, units_2=416)
    assert wide.count_params() == 7_501_194
    assert sum(isinstance(layer, keras.layers.Activation) for layer in wide.layers) == 3


@pytest.mark.parametrize("model", ["cnn", "fast_cnn"])
@pytest.mark.parametrize("image", [(1, 1, 1), (28, 28, 1), (20, 50, 3)])
def test_models_fit_themselves_to_the_data(model, image):
    output = built(model, DataShape(image, ("a", "b", "c")))(np.zeros((2, *image), np.float32))
    assert tuple(output.shape) == (2, 3)


def test_an_image_that_shrinks_to_nothing_is_explained():
    with pytest.raises(ValueError, match="shrunk to 2x2 before convolution 4"):
        built("cnn", CIFAR, padding="valid", blocks=4)


def test_fast_cnn_learns_in_bfloat16_without_retracing(digits):
    trainable = classifier(digits, "fast_cnn", "mixed_bfloat16", width=16, batch_size=32, shift=1)
    trainable.train_epoch(1)
    model, traced = trainable.model, []
    for name in ("compute_loss", "_compute_loss"):  # Python runs these only while tracing
        setattr(model, name, lambda *args, **kwargs: traced.append(1))
    accuracies = [trainable.train_epoch(epoch)["val_accuracy"] for epoch in (2, 3, 4)]
    assert not traced
    assert accuracies[-1] > 0.9
    assert (model.layers[2].compute_dtype, model.outputs[0].dtype) == ("bfloat16", "float32")


def test_the_whitening_layer_decorrelates_its_input(digits):
    layer = classifier(digits, "fast_cnn").model.get_layer("whitening")
    both = np.asarray(layer(digits.train.images / np.float32(255))).reshape(-1, 8)
    np.testing.assert_allclose(
        np.cov(both[:, :4] - both[:, 4:], rowvar=False), np.eye(4), atol=0.02
    )


def test_plateaus_and_patience_follow_the_validation_loss_across_a_pause(digits, tmp_path):
    def scripted():
        trainable = classifier(digits, "cnn", patience=3, plateau_patience=2, learning_rate=1.0)
        trainable._recipe.fit = lambda model, train, _: {
            "val_loss": [3, 1, 2, 2, 2][train.epoch - 1]
        }
        return trainable

    seen, trainable = [], scripted()
    for epoch in range(1, 6):
        trainable.train_epoch(epoch)
        trainable.save(tmp_path)
        (trainable := scripted()).load(tmp_path)
        seen.append(
            (round(float(trainable.model.optimizer.learning_rate), 3), trainable.should_stop())
        )
    assert seen == [(1, False), (1, False), (1, False), (0.1, False), (0.1, True)]


def test_an_epoch_shows_every_image_and_flips_it_in_alternate_epochs(digits):
    values = {"batch_size": 64, "shift": 0, "flip": True}
    first, second = (
        TrainingBatches(digits.train, Encoding((8, 8, 1), None), values, 0, e) for e in (1, 2)
    )
    np.testing.assert_array_equal(first.whole()[0], second.whole()[0][:, :, ::-1])
    batches = np.stack([first[n][0] for n in range(len(first))]).reshape(-1, 64)
    assert {row.tobytes() for row in batches} == {image.tobytes() for image in first.whole()[0]}
    assert not np.array_equal(first[0][1], second[0][1])


@pytest.mark.parametrize(
    ("decay", "quarter"), [("constant", 2), ("linear", 1.5), ("cosine", 1.7071)]
)
def test_schedules_warm_up_and_then_decay(decay, quarter):
    schedule = WarmupThenDecay(2.0, decay, warmup_steps=4, total_steps=104)
    rates = [float(schedule(step)) for step in (0, 4, 29)]
    assert rates == pytest.approx([0.4, 2, quarter], abs=1e-4)


def test_muon_evens_out_a_gradients_singular_values():
    gradient = np.random.default_rng(0).normal(size=(72, 16)) * np.linspace(1, 5, 16)
    values = np.linalg.svd(orthogonalised(gradient.astype(np.float32)), compute_uv=False)
    assert 0.6 < values.min() < values.max() < 1.25


def test_a_model_stored_in_format_1_exports_with_its_score(quick, digits):
    shutil.copytree(ROOT / "tests/stored/format-1/cnn", quick.study)
    result = study.export("runs/s", "model.keras")
    classes = keras.models.load_model("model.keras")(digits.validation.images.astype(np.float32))
    assert np.mean(np.argmax(classes, 1) == digits.validation.labels) == pytest.approx(result.score)
    with pytest.raises(study.InputError, match="exists; choose another name, or add --force"):
        study.export("runs/s", "model.keras")
