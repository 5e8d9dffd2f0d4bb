"""Data that is larger than memory: streamed into shards, read from them, and copied to nodes."""

import tracemalloc

import numpy as np
import pytest

from cluster import study
from cluster.config.schema import Data
from cluster.errors import StudyError
from cluster.store import images as shared
from cluster.store.directory import Store
from cluster.worker.data import load_data, silent
from tests.support import KilledError, digits, write_parquet
from trainables.data import cache, decoding, images, shards
from trainables.data.formats import raw_arrays
from trainables.errors import InputError

PIXELS = np.random.default_rng(0).integers(0, 256, (300, 6, 6, 3), np.uint8)
LABELS = np.arange(300) % 3


@pytest.fixture
def sharded(tmp_path, monkeypatch):
    """Any data set is now a large one."""
    monkeypatch.setenv("TUNEFLEET_CACHE", str(tmp_path / ".cache"))
    monkeypatch.setattr(shards, "_MOST_MAPPED_BYTES", 0)
    monkeypatch.setattr(shards, "_SHARD_BYTES", 2500)


def test_shards_give_any_rows_as_an_array_would(tmp_path, sharded):
    write_parquet(tmp_path / "d.parquet", PIXELS, LABELS)
    source = load_data(Data(path=str(tmp_path)), 0).cached.whole.images
    assert isinstance(source, shards.Shards)
    for rows in (np.random.default_rng(0).integers(0, 300, 700), np.arange(0), np.int64(299)):
        np.testing.assert_array_equal(source[rows], PIXELS[rows])


def test_a_killed_study_on_shards_gives_the_curve_of_an_unbroken_one_in_memory(quick, request):
    pixels, labels = digits()
    np.savez("d.npz", x=pixels[:400], y=labels[:400])
    keys = {"space": {"flip": True, "shift": 1}, "search": {"max_epochs": 3}}
    quick.configure(trainable=None, model="mlp", data={"path": "d.npz"}, **keys)
    (mapped,) = quick.run(name="mapped").results
    request.getfixturevalue("sharded")
    quick.steps_before_kill = 1
    with pytest.raises(KilledError):
        quick.run()
    quick.steps_before_kill = None
    assert quick.run().results[0].history == mapped.history
    assert len(list(cache.data_folder().glob("*/images-*"))) == 11


@pytest.mark.parametrize("form", ["npz", "npz of floats", "parquet"])
def test_decoding_holds_a_small_part_of_the_images_at_a_time(tmp_path, monkeypatch, form):
    monkeypatch.setattr(raw_arrays, "_CHUNK_BYTES", 200_000)
    monkeypatch.setattr(decoding, "_CHUNK_PIXELS", 100_000)
    monkeypatch.setattr(cache, "_BLOCK_BYTES", 100_000)
    load_data(Data(dataset="digits", limit=200), 0)  # for the imports
    pixels = np.zeros((600, 200, 200), np.uint8)
    pixels[:, 0] = np.random.default_rng(0).integers(0, 256, (600, 200))
    if form == "parquet":
        write_parquet(tmp_path / "d.parquet", pixels, np.arange(600) % 2)
    else:
        x = pixels if form == "npz" else pixels.astype(np.float32)
        np.savez(tmp_path / "d.npz", x=x, y=np.arange(600) % 2)
    tracemalloc.start()
    data = load_data(Data(path=str(tmp_path)), 0)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < pixels.nbytes / 4
    np.testing.assert_array_equal(data.folds[0].pooled().train.images[..., 0], pixels)


def test_the_limit_applies_before_decoding(tmp_path):
    write_parquet(tmp_path / "d.parquet", PIXELS, np.arange(300) < 3)
    steps = []
    data = load_data(Data(path=str(tmp_path), limit=30), 0, lambda *step: steps.append(step[1:]))
    assert steps[-1] == (30, 30)
    assert list(np.bincount(data.cached.rows.labels)) == [28, 2]
    labels = {image.tobytes(): row < 3 for row, image in enumerate(PIXELS)}
    whole = data.folds[0].pooled().train
    assert [labels[image.tobytes()] for image in whole.images] == list(whole.labels)


def test_what_needs_all_images_in_memory_is_refused_with_the_remedy(quick, monkeypatch):
    monkeypatch.setattr(images, "free_memory", lambda: 50_000)
    with pytest.raises(InputError, match=r"need .* GB of memory.*take\(positions\)"):
        _ = load_data(Data(dataset="digits"), 0).folds[0].train.images
    (quick.folder / "own.py").write_text(OWN_FIT)
    quick.configure(trainable=None, model="own.py:Own", space={}, data={"dataset": "digits"})
    with pytest.raises(InputError, match=r"1,797 images of 8x8x1 need .* Remove fit"):
        study.check("s.yaml")


OWN_FIT = """
import keras, keras_tuner

class Own(keras_tuner.HyperModel):
    def build(self, hp):
        layers = [keras.Input((8, 8, 1)), keras.layers.Flatten(), keras.layers.Dense(10)]
        model = keras.Sequential(layers)
        model.compile("adam", "sparse_categorical_crossentropy")
        return model

    def fit(self, hp, model, *args, **options):
        return model.fit(*args, **options)
"""


def test_a_node_resumes_a_broken_copy_and_keeps_it_for_the_next_study(
    tmp_path, sharded, monkeypatch
):
    np.savez(tmp_path / "d.npz", x=PIXELS, y=LABELS)
    original = load_data(Data(path=str(tmp_path / "d.npz")), 0).cached
    store = Store(str(tmp_path / "study"))
    folder = store.files.local / "data" / original.fingerprint
    folder.mkdir(parents=True)
    (folder / shards.shard_name(2)).touch()  # as an interrupted upload may leave it
    shared.share_images(store, original, silent)
    monkeypatch.setenv("TUNEFLEET_CACHE", str(tmp_path / "node"))
    (last := folder / shards.shard_name(13)).rename(away := tmp_path / "away")
    with pytest.raises(StudyError, match="the images have gone"):
        shared.fetch_shared_images(store, original.fingerprint)
    assert cache.lookup(original.fingerprint) is None
    away.rename(last)
    spoilt = cache.data_folder() / original.fingerprint / shards.shard_name(5)
    spoilt.write_bytes(bytes(spoilt.stat().st_size))
    asked = []
    monkeypatch.setattr(
        store.files, "read", lambda name, read=store.files.read: asked.append(name) or read(name)
    )
    shared.fetch_shared_images(store, original.fingerprint)
    assert {name.split("/")[-1] for name in asked if "images-" in name} == {spoilt.name, last.name}
    shared.delete_shared_images(store)
    shared.fetch_shared_images(Store(str(tmp_path / "next")), original.fingerprint)
    np.testing.assert_array_equal(
        cache.lookup(original.fingerprint).whole.images[np.arange(300)], PIXELS
    )
