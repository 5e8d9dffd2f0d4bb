"""The data sets that a config can ask for by name."""

import gzip
import hashlib
import os
import shutil
import zlib
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

import numpy as np

from trainables.data import cache
from trainables.data.images import Progress
from trainables.data.parts import ArrayImages, Part
from trainables.errors import InputError

MIRROR = "https://storage.googleapis.com/tensorflow/tf-keras-datasets"  # as in keras.datasets
_GIVE_A_PATH = "Use a copy instead: --set data.path=FILE_OR_FOLDER"


@dataclass(frozen=True)
class Published:
    files: dict[str, str]  # the SHA-256 of each; of a gzipped IDX file, that of its content
    # Where a machine may have them already, within Keras's folder of data sets unless absolute.
    copies: tuple[str, ...] = ("{name}",)
    class_names: tuple[str, ...] = ()  # if the files have none


# fmt: off
PUBLISHED = {
    "cifar10": Published({"cifar-10-python.tar.gz":
        "6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce"},
        ("cifar-10-batches-py-target_archive", "cifar-10-batches-py.tar.gz", "{name}")),
    "cifar100": Published({"cifar-100-python.tar.gz":
        "85cd44d02ba6437773c5bbd22e183051d648de2e7d6b014e1ef29b855ba677a7"},
        ("cifar-100-python-target_archive", "{name}")),
    "mnist": Published({"mnist.npz":
        "731c5ac602752760c8e48fbffcf8c3b850d9dc2a2aedcf2cc48468fc17b673d1"}),
    "fashion_mnist": Published(
        {
            "train-images-idx3-ubyte.gz":
                "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
            "train-labels-idx1-ubyte.gz":
                "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
            "t10k-images-idx3-ubyte.gz":
                "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
            "t10k-labels-idx1-ubyte.gz":
                "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
        },
        ("/usr/share/datasets/fashion-mnist/{name}", "fashion-mnist/{name}"),
        ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker",
         "Bag", "Ankle boot"),
    ),
}
# fmt: on


def digits() -> Part:
    from sklearn.datasets import load_digits

    loaded = load_digits()
    images = np.rint(loaded.images * (255 / 16)).astype(np.uint8)[..., None]
    return Part("digits", "train", loaded.target.tolist(), ArrayImages.of_array(images))


def is_here(dataset: str) -> bool:
    """Whether it can be read with no download."""
    return all(_copy_of(dataset, name) for name in PUBLISHED[dataset].files)


def fetch(dataset: str, progress: Progress) -> Path:
    """The folder with the data set's files. It stays, for a config that reads them another way."""
    folder = _folder(dataset)
    with cache.writing(dataset):
        folder.mkdir(parents=True, exist_ok=True)
        for name, sha256 in PUBLISHED[dataset].files.items():
            if (copy := _copy_of(dataset, name)) is None:
                _download(url := f"{MIRROR}/{name}", folder / name, progress)
                if _digest(folder / name) != sha256:
                    raise InputError(
                        f"{url} arrived with the wrong checksum; try again. {_GIVE_A_PATH}"
                    )
            elif copy != folder / name:
                shutil.copyfile(copy, folder / name)
    return folder


def _folder(dataset: str) -> Path:
    return cache.cache_root() / "downloads" / dataset


def _copy_of(dataset: str, name: str) -> Path | None:
    published = PUBLISHED[dataset]
    keras_data = Path(os.environ.get("KERAS_HOME", "~/.keras"), "datasets").expanduser()
    places = [
        _folder(dataset) / name,
        *(keras_data / c.format(name=name) for c in published.copies),
    ]
    return next((path for path in places if _digest(path) == published.files[name]), None)


def _digest(path: Path) -> str | None:
    try:
        with gzip.open(path) if path.name.endswith("ubyte.gz") else path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError, EOFError, zlib.error:
        return None


def _download(url: str, path: Path, progress: Progress) -> None:
    try:
        with urlopen(url, timeout=20) as response, path.open("wb") as file:
            total = int(response.headers.get("Content-Length", 0))
            while chunk := response.read(1 << 20):
                file.write(chunk)
                progress(f"downloading {path.name}", file.tell(), total)
    except (OSError, HTTPException) as error:
        raise InputError(f"cannot download {url} ({error}). {_GIVE_A_PATH}") from error
