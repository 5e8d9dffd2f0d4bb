"""Each format of data, as people really have it."""

import gzip
import hashlib
import inspect
import os
import pickle
import re
import struct
import tarfile
import unicodedata
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from PIL import Image

from cluster.config.schema import Data
from cluster.worker.data import load_data, silent
from tests.support import free_port, given, write_parquet
from trainables.data import decoding, images, named
from trainables.errors import InputError

PIXELS = np.random.default_rng(0).integers(0, 256, (24, 32, 32, 3), np.uint8)
LABELS = np.array([0] * 10 + [1] * 10 + [0, 0, 1, 1])
SPLITS = {"train": slice(0, 20), "test": slice(20, 24)}
NAMES = ["cat", "dog"]


def load(path=None, **keys):
    return load_data(Data(path=path and str(path), validation=0.25, **keys), 0, silent)[0]


def save(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)


def as_folders(root, names=("train", "test")):
    for folder, rows in zip(names, SPLITS.values(), strict=True):
        for n in range(24)[rows]:
            save(root / folder / NAMES[LABELS[n]] / f"{n:02}.{['PNG', 'bmp'][n % 2]}", PIXELS[n])
    for stray in ("._00.PNG", "Thumbs.db", ".DS_Store", ".ipynb_checkpoints/00.png", "notes.txt"):
        (path := root / names[0] / "cat" / stray).parent.mkdir(exist_ok=True)
        path.write_text("litter")
    save(root / "preview.png", PIXELS[0, :5])
    save(root / "__MACOSX/train/cat/0.png", PIXELS[0, :5])


def as_parquet(root):
    for split, rows in SPLITS.items():
        write_parquet(root / f"{split}-0.parquet", PIXELS[rows], LABELS[rows], NAMES)


def as_idx(root, suffixes=(".gz",)):
    for prefix, rows in zip(("train", "t10k"), SPLITS.values(), strict=True):
        for kind, array in (("images-idx3", PIXELS[rows]), ("labels-idx1", LABELS[rows])):
            header = struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape)
            content = header + array.astype(np.uint8).tobytes()
            for suffix in suffixes:
                packed = gzip.compress(content) if suffix else content
                (root / f"{prefix}-{kind}-ubyte{suffix}").write_bytes(packed)


def as_npz(root, keys=("x_{}", "y_{}"), x=PIXELS, y=LABELS):
    pairs = [(key, array) for key, array in zip(keys, (x, y), strict=True)]
    arrays = {key.format(s): a[rows] for key, a in pairs for s, rows in SPLITS.items()}
    np.savez_compressed(root / "data.npz", **arrays)


def as_two_npz(root):
    for split, rows in SPLITS.items():
        np.savez(root / f"{split}.npz", PIXELS[rows], LABELS[rows])


def as_cifar(root, hundred=False, protocol=None, packed=False):
    planes = PIXELS.transpose(0, 3, 1, 2).reshape(24, -1)
    tens = {f"data_batch_{n + 1}": slice(4 * n, 4 * n + 4) for n in range(5)}
    (folder := root / "cifar-batches").mkdir()
    prefix = "fine_" * hundred
    for name, rows in (SPLITS if hundred else tens | {"test_batch": SPLITS["test"]}).items():
        if protocol:
            batch = {
                b"data": planes[rows].copy(),
                f"{prefix}labels".encode(): LABELS[rows].tolist(),
            }
            (folder / name).write_bytes(pickle.dumps(batch, protocol))
        else:
            records = np.column_stack([1 - LABELS] * hundred + [LABELS, planes])[rows]
            (folder / f"{name}.bin").write_bytes(records.astype(np.uint8).tobytes())
    if protocol:
        meta = pickle.dumps({f"{prefix}label_names": NAMES}, protocol)
        (folder / ("meta" if hundred else "batches.meta")).write_bytes(meta)
    else:
        (folder / ("fine_label_names.txt" if hundred else "batches.meta.txt")).write_text(
            "cat\ndog\n"
        )
    if packed:
        with tarfile.open(root / "cifar-10-python.tar.gz", "w:gz") as archive:
            archive.add(folder, folder.name)
        folder.rename(root / ".gone")


NAMED = {
    "folders": as_folders,
    "wrapped folders": partial(as_folders, names=("x/seg_train/seg_train", "x/seg_test/seg_test")),
    "folders with val": partial(as_folders, names=("Training", "val")),
    "folders in camel case": partial(as_folders, names=("TrainData", "testset")),
    "parquet": as_parquet,
    "cifar10 binary": as_cifar,
    "cifar100 binary packed": partial(as_cifar, hundred=True, packed=True),
    "cifar10 python packed": partial(as_cifar, protocol=2, packed=True),
    "cifar100 python": partial(as_cifar, hundred=True, protocol=5),
}
NUMBERED = {
    "idx": as_idx,
    "idx twice": partial(as_idx, suffixes=("", ".gz")),
    "npz": as_npz,
    "npz of two files": as_two_npz,
    "npz of floats, one-hot": partial(as_npz, x=PIXELS / 255, y=np.eye(2)[LABELS]),
    "npz that overshoots 1": partial(as_npz, x=np.where(PIXELS == 255, 1.02, PIXELS / 255)),
    "npz channels first": partial(
        as_npz, keys=("{}_images", "{}_labels"), x=PIXELS.transpose(0, 3, 1, 2), y=LABELS[:, None]
    ),
}


@pytest.mark.parametrize("form", NAMED | NUMBERED)
def test_the_same_images_load_to_identical_arrays(tmp_path, form):
    (NAMED | NUMBERED)[form](tmp_path)
    cached = load(tmp_path)
    assert list(cached.shape.class_names) == (NAMES if form in NAMED else ["0", "1"])
    held_out = "validation" if form == "folders with val" else "test"
    for split, rows in zip(("train", held_out), SPLITS.values(), strict=True):
        np.testing.assert_array_equal(given(cached, split).images, PIXELS[rows])
        np.testing.assert_array_equal(given(cached, split).labels, LABELS[rows])
    small = given(load(tmp_path, image_size=[8, 16]), held_out).images[0]
    resized = Image.fromarray(PIXELS[20]).resize((16, 8), Image.Resampling.BILINEAR)
    np.testing.assert_array_equal(small, resized)


def test_photos_load_as_a_viewer_shows_them(tmp_path):
    upright = np.zeros((64, 32, 3), np.uint8)
    upright[:32] = 255
    photo, turned = Image.fromarray(upright), Image.Exif()
    turned[0x0112] = 6
    clear = np.dstack([np.zeros_like(upright), 255 - upright[..., :1]])  # black ink, clear paper
    kinds = {
        "grey.JPG": photo.convert("L"),
        "palette.gif": photo.convert("P"),
        "cmyk.jpeg": photo.convert("CMYK"),
        "clear.png": Image.fromarray(clear),
        "deep.png": Image.fromarray(upright[..., 0].astype(np.uint16) * 257),
        "large.jpg": photo.resize((500, 700)),
    }
    for name, image in kinds.items():
        save(tmp_path / unicodedata.normalize("NFD", "café") / "more" / name, image)
    for name in ("a.jpg", "b.tiff"):
        save(tmp_path / "train/metro" / name, photo.rotate(90, expand=True), exif=turned)
    save(tmp_path / "train/metro/c.png", upright - upright // 255)
    with pytest.raises(InputError, match=r"large\.jpg is 500x700 .* set data\.image_size"):
        load(tmp_path)
    cached = load(tmp_path, image_size=8)
    assert cached.shape == images.DataShape((8, 8, 3), ("café", "train"))
    pixels = given(cached, "train").images
    assert len(pixels) == 9
    assert pixels[:, :3].min() > 240 > 15 > pixels[:, 5:].max()


def test_many_images_are_decoded_in_parallel_and_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "_CHUNK_PIXELS", 2 * 32 * 32)
    as_folders(tmp_path)
    steps = []
    cached, *_ = load_data(Data(path=str(tmp_path)), 0, lambda *step: steps.append(step[1:]))
    np.testing.assert_array_equal(given(cached, "train").images, PIXELS[:20])
    assert steps == [(done, 24) for done in range(2, 25, 2)]
    (tmp_path / "test/dog/22.PNG").write_bytes((tmp_path / "test/dog/22.PNG").read_bytes()[:99])
    with pytest.raises(InputError, match=r"test/dog/22\.PNG: the image is damaged"):
        load(tmp_path)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_pickled_code_is_not_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    as_cifar(tmp_path, protocol=2)
    (tmp_path / "cifar-batches/test_batch").write_bytes(pickle.dumps({"data": Trap()}))
    with pytest.raises(
        InputError, match=r"test_batch is not a CIFAR file: it would run \w+\.mkdir"
    ):
        load(tmp_path)
    np.savez(tmp_path / "trap.npz", x=np.array([Trap()]), y=[0])
    with pytest.raises(InputError, match=r"trap\.npz: x cannot be read"):
        load(tmp_path / "trap.npz")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("write", "spoil", "message"),
    [
        (as_idx, lambda root: (root / "t10k-labels-idx1-ubyte.gz").unlink(), "half of a pair"),
        (as_idx, lambda root: os.truncate(root / "t10k-images-idx3-ubyte.gz", 99), "as IDX"),
        (as_cifar, lambda root: (root / "cifar-batches/data_batch_3.bin").unlink(), "lacks data_"),
        (as_npz, partial(as_npz, x=PIXELS / 99 - 1), "runs from -1 to"),
        (as_npz, partial(as_npz, x=PIXELS.reshape(24, -1)), r"has shape \(20, 3072\)"),
        (as_npz, partial(as_npz, keys=("a_{}", "b_{}")), "needs arrays named x and y"),
        (as_npz, as_parquet, r"holds Parquet \(test-0\.parquet\) and \.npz"),
        (as_folders, lambda root: save(root / "test/Cat/0.png", PIXELS[0]), "no such class"),
        (as_npz, lambda root: np.savez(root / "other.npz", PIXELS, LABELS), "two data sets"),
        (partial(as_folders, names=("a", "b")), lambda root: None, "the classes are unclear"),
        (partial(as_folders, names=("train", "bus")), lambda root: None, "or a class like bus"),
        (as_folders, lambda root: save(root / "train/fox/0.pcx", PIXELS[0]), "fox holds no read"),
        (as_folders, lambda root: save(root / "test/cat/0.tif", np.ones((32, 32), "f")), "32 bits"),
        (as_folders, lambda root: (root / "test/cat/0.HEIC").touch(), "convert it to JPEG"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(tmp_path, write, spoil, message):
    write(tmp_path)
    spoil(tmp_path)
    with pytest.raises(InputError, match=message):
        load(tmp_path)


@pytest.mark.parametrize("write", [as_folders, as_parquet, as_idx, as_npz])
def test_data_too_large_for_the_disk_is_refused_before_it_is_decoded(tmp_path, monkeypatch, write):
    write(tmp_path)
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=50_000))
    monkeypatch.setenv("TUNEFLEET_CACHE", str(tmp_path / ".cache"))
    with pytest.raises(InputError, match=r"24 images of 32x32x3 take .* set data.limit"):
        load_data(Data(path=str(tmp_path)), 0, lambda *step: pytest.fail("it was decoded"))


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    (folder := tmp_path / "mirror").mkdir()
    monkeypatch.setenv("TUNEFLEET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(named, "MIRROR", folder.as_uri())
    as_idx(folder)
    contents = {path.name: gzip.decompress(path.read_bytes()) for path in folder.iterdir()}
    sums = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    monkeypatch.setitem(named.PUBLISHED, "fashion_mnist", named.Published(sums, (), tuple(NAMES)))
    return folder


def test_a_named_data_set_is_fetched_once_and_lends_its_class_names(mirror):
    first = load(dataset="fashion_mnist")
    assert load(mirror, dataset="fashion_mnist").fingerprint == first.fingerprint
    mirror.rename(mirror.with_name("gone"))
    assert list(load(dataset="fashion_mnist").shape.class_names) == NAMES


def test_a_download_with_another_checksum_is_refused(mirror):
    (mirror / "t10k-labels-idx1-ubyte.gz").write_text("a login page")
    with pytest.raises(InputError, match="wrong checksum"):
        load(dataset="fashion_mnist")


def test_with_no_network_the_error_says_how_to_give_a_path(mirror, monkeypatch):
    monkeypatch.setattr(named, "MIRROR", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(InputError, match=r"cannot download .* --set data.path="):
        load(dataset="fashion_mnist")


@pytest.mark.parametrize("dataset", named.PUBLISHED)
def test_downloads_are_the_ones_that_keras_makes(dataset):
    source = inspect.getsource(getattr(keras.datasets, dataset).load_data)
    assert named.MIRROR in source
    for name, sha256 in named.PUBLISHED[dataset].files.items():
        assert name in source
        assert sha256 in source or dataset == "fashion_mnist"  # Keras checks none for it


@pytest.mark.parametrize("dataset", ["cifar10", "cifar100"])
def test_the_archive_that_keras_has_downloaded_is_reused(tmp_path, monkeypatch, dataset):
    as_cifar(tmp_path, hundred=dataset == "cifar100", protocol=2, packed=True)
    archive = tmp_path / "cifar-10-python.tar.gz"
    (name,) = named.PUBLISHED[dataset].files
    sums = {name: hashlib.sha256(archive.read_bytes()).hexdigest()}
    monkeypatch.setitem(named.PUBLISHED, dataset, replace(named.PUBLISHED[dataset], files=sums))
    monkeypatch.setattr(named, "MIRROR", (tmp_path / "nothing").as_uri())
    monkeypatch.setenv("TUNEFLEET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("KERAS_HOME", str(tmp_path / "keras"))
    # Keras itself puts the file where it would put the real one.
    source = inspect.getsource(getattr(keras.datasets, dataset).load_data)
    folder = re.search(r'dirname = "(.*)"', source)[1]
    (tmp_path / "keras").mkdir()
    keras.utils.get_file(folder, archive.as_uri(), extract=True, cache_dir=tmp_path / "keras")
    np.testing.assert_array_equal(given(load(dataset=dataset), "test").images, PIXELS[20:])
