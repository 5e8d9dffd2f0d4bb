import numpy as np
import pytest

from cluster.config.schema import Data
from cluster.worker.data import load_data, silent
from tests.support import given, write_parquet
from trainables.errors import InputError
from trainables.training import augment

IMAGES = np.random.default_rng(0).integers(0, 256, (40, 5, 6, 3), np.uint8)
LABELS = np.arange(40) % 2


def load(path, seed=0, progress=silent, **options):
    cached, folds, *_ = load_data(Data(path=str(path), **options), seed, progress)
    return cached, folds if "folds" in options else folds[0]


def test_parquet_gives_its_pixels_labels_and_class_names(tmp_path):
    write_parquet(tmp_path / "data/train-00000.parquet", IMAGES[:20], LABELS[:20], ["cat", "dög"])
    write_parquet(tmp_path / "data/train-00001.parquet", IMAGES[20:30], LABELS[20:30])
    write_parquet(tmp_path / "data/test-00000.parquet", IMAGES[30:], LABELS[30:])
    (tmp_path / "data/._train-00000.parquet").write_text("Finder's litter")
    cached, _ = load(tmp_path, validation=0.2)
    assert cached.shape.class_names == ("cat", "dög")
    np.testing.assert_array_equal(given(cached, "train").images, IMAGES[:30])
    np.testing.assert_array_equal(given(cached, "test").images, IMAGES[30:])
    np.testing.assert_array_equal(given(cached, "test").labels, LABELS[30:])


def test_grey_images_among_colour_ones_become_colour(tmp_path):
    images = [IMAGES[0, ..., 0], *IMAGES[1:39], IMAGES[39, ..., 0]]
    write_parquet(tmp_path / "all.parquet", images, ["b", "a"] * 20)
    cached, _ = load(tmp_path / "all.parquet")
    assert (cached.shape.class_names, len(given(cached, "test"))) == (("a", "b"), 0)
    for row in (0, 39):
        np.testing.assert_array_equal(given(cached, "train").images[row], IMAGES[row][..., [0] * 3])


def test_images_are_decoded_once_and_again_only_when_the_files_change(tmp_path):
    write_parquet(tmp_path / "train.parquet", IMAGES, LABELS)
    first, _ = load(tmp_path)
    again, _ = load(tmp_path, progress=lambda *step: pytest.fail("decoded twice"))
    assert isinstance(again.whole.images.base, np.memmap)
    write_parquet(tmp_path / "train.parquet", IMAGES[::-1], LABELS)
    assert load(tmp_path)[0].fingerprint != first.fingerprint == again.fingerprint


def test_the_split_is_stratified_disjoint_and_within_the_limit(tmp_path):
    write_parquet(tmp_path / "train.parquet", IMAGES, [0] * 30 + [1] * 10)
    _, data = load(tmp_path, validation=0.25, limit=32)
    assert list(np.bincount(data.train.labels)) == [18, 6]
    assert list(np.bincount(data.validation.labels)) == [6, 2]
    assert len({image.tobytes() for image in [*data.train.images, *data.validation.images]}) == 32


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        ([*IMAGES[:3], b"junk"], [0, 1, 0, 1], "train.parquet: row 3: the image is damaged"),
        (
            [*IMAGES[:3], IMAGES[3, :4]],
            [0, 1, 0, 1],
            "row 3 is 6x4 but the first image is 6x5; set data.image_size",
        ),
        (IMAGES[:4], [0, 1, -3, 1], "label -3 is not a training class"),
        (IMAGES[:4], [0, 0, 0, 0], "all of one class"),
        (IMAGES[:4], [0, 0, 0, 1], "class 1 has one training image"),
    ],
)
def test_bad_data_is_named(tmp_path, images, labels, message):
    write_parquet(tmp_path / "train.parquet", images, labels)
    with pytest.raises(InputError, match=message):
        load(tmp_path)


def test_folds_are_stratified_and_validate_on_each_image_once(tmp_path):
    write_parquet(tmp_path / "train.parquet", IMAGES, [0] * 30 + [1] * 10)
    _, folds = load(tmp_path, folds=5)
    held = [{image.tobytes() for image in fold.validation.images} for fold in folds]
    assert len(set.union(*held)) == 40
    for fold, own in zip(folds, held, strict=True):
        assert list(np.bincount(fold.validation.labels)) == [6, 2]
        assert {image.tobytes() for image in fold.train.images} == set.union(*held) - own
    with pytest.raises(InputError, match=r"class 1 has 10 training images; data\.folds needs 11"):
        load(tmp_path, folds=11)


def test_a_cache_that_cannot_be_written_is_explained(tmp_path, monkeypatch):
    write_parquet(tmp_path / "train.parquet", IMAGES, LABELS)
    monkeypatch.setenv("TUNEFLEET_CACHE", str(tmp_path / "train.parquet"))
    with pytest.raises(InputError, match="set TUNEFLEET_CACHE"):
        load(tmp_path)


def test_test_files_alone_are_never_trained_on(tmp_path):
    write_parquet(tmp_path / "test.parquet", IMAGES, LABELS)
    with pytest.raises(InputError, match="holds no training data"):
        load(tmp_path)


def test_each_image_is_shifted_by_its_own_offset():
    moved = augment.shifted(IMAGES[:3], np.array([[0, 0], [1, 0], [0, -2]]))
    np.testing.assert_array_equal(moved[0], IMAGES[0])
    np.testing.assert_array_equal(moved[1], IMAGES[1][[1, 0, 1, 2, 3]])
    np.testing.assert_array_equal(moved[2], IMAGES[2][:, [2, 3, 4, 5, 4, 3]])


@pytest.mark.parametrize("lost", ["about.json", "images-000000.u8", "rows.npz"])
def test_a_cache_that_has_lost_a_file_is_made_again(tmp_path, lost):
    for name in ("train", "test"):
        write_parquet(tmp_path / f"{name}.parquet", IMAGES, LABELS)
    before, _ = load(tmp_path)
    (before.directory / lost).unlink()
    after, _ = load(tmp_path)
    assert after == before
    np.testing.assert_array_equal(given(after, "test").images, given(after, "train").images)
