import numpy as np
import pytest

from cluster import study
from cluster.config.schema import Data
from cluster.worker.data import load_data
from tests.support import DIGITS
from trainables.errors import InputError
from trainables.models.table import MODELS
from trainables.training import mixing, photos
from trainables.training.batches import Encoding, TrainingBatches

ON = {
    "random_crop": 0.6,
    "rotation": 30,
    "color_jitter": 0.5,
    "rand_augment": 1,
    "mixup": 1,
    "cutmix": 1,
}


@pytest.fixture(scope="module")
def digits():
    return load_data(Data(**DIGITS["data"]), 0).folds[0]


def batches(data, epoch, **params):
    values = MODELS["mlp"].parameters.with_defaults(params)
    return TrainingBatches(data, Encoding(data.shape.image, 10), values, 0, epoch)


@pytest.mark.parametrize("name", ON)
def test_an_augmentation_depends_on_the_seed_and_the_epoch_alone(digits, name):
    on = {name: ON[name]}
    images, labels = batches(digits, 2, **on).between(0, 96)
    assert np.mean((images != batches(digits, 2).between(0, 96)[0]).any(axis=(1, 2, 3))) > 0.6
    again = batches(digits, 2, **on)[2]  # on its own, as after a pause
    assert np.array_equal(again[0], images[64:]) and np.array_equal(again[1], labels[64:])
    assert np.allclose(labels.sum(axis=1), 1)


def test_the_passes_go_round_a_fixed_number_of_views(digits):
    on = {"views": 2, "rotation": 30, "shift": 1}
    first, second, third = (batches(digits, epoch, **on).whole()[0] for epoch in (1, 2, 3))
    assert np.array_equal(first, third) and not np.array_equal(first, second)


@pytest.mark.parametrize("name", mixing.NAMES)
def test_a_label_is_mixed_in_the_share_that_its_image_is(name):
    images = np.zeros((20, 12, 9, 3), np.uint8)
    images[::2] = 255
    values = dict.fromkeys(mixing.NAMES, 0) | {name: 1}
    mixed, shares = mixing.mixed(images, values, np.random.default_rng(0))
    labels = mixing.likewise(images[:, 0, 0, 0] / 255, shares)
    assert labels == pytest.approx(mixed.mean(axis=(1, 2, 3)) / 255, abs=0.01)


@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 40, 3), (40, 7, 1)])
def test_photos_of_any_shape_keep_it(shape):
    random = np.random.default_rng(0)
    image = random.integers(0, 256, shape, np.uint8)
    assert {photos.augmented(image, ON, random).shape for _ in range(100)} == {shape}


def test_mixup_is_refused_for_a_builder_with_integer_labels(quick):
    (quick.folder / "mine.py").write_text(
        "import keras\n"
        "def build(hp):\n"
        "    model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(10)])\n"
        "    model.compile('adam', 'sparse_categorical_crossentropy', metrics=['accuracy'])\n"
        "    return model\n"
    )
    quick.configure(**DIGITS, model="mine.py:build", space={"mixup": 0.2})
    with pytest.raises(InputError, match=r"space\.mixup: .* one-hot"):
        study.check("s.yaml")
