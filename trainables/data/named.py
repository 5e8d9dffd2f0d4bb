"""The data sets that a config can ask for by name."""

import hashlib
import tarfile
import tempfile
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

import numpy as np

from trainables.data.images import Decoded, Labelled, Progress, Source
from trainables.errors import InputError

# The binary edition, because the Python edition is a pickle.
CIFAR10_URL = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
CIFAR10_SHA256 = "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
_GIVE_A_PATH = "Use a copy instead: --set data.path=FOLDER, with Parquet files from Hugging Face"


def find(name: str) -> Source:
    return Source(name, {"cifar10": _cifar10, "digits": _digits}[name])


def _digits(progress: Progress) -> Decoded:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = np.rint(digits.images * (255 / 16)).astype(np.uint8)[..., None]
    names = tuple(map(str, digits.target_names))
    return Decoded(Labelled(images, digits.target.astype(np.int64)), None, names)


def _cifar10(progress: Progress) -> Decoded:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "cifar10.tar.gz")
        _download(CIFAR10_URL, CIFAR10_SHA256, path, progress)
        with tarfile.open(path) as archive:
            files = {
                Path(member.name).name: content.read()
                for member in archive
                if (content := archive.extractfile(member))
            }
    return Decoded(
        _cifar_records(b"".join(files[f"data_batch_{n}.bin"] for n in range(1, 6))),
        _cifar_records(files["test_batch.bin"]),
        tuple(files["batches.meta.txt"].decode().split()),
    )


def _cifar_records(content: bytes) -> Labelled:
    """A record is a label byte, then the red, green and blue planes."""
    records = np.frombuffer(content, np.uint8).reshape(-1, 1 + 3 * 32 * 32)
    images = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return Labelled(np.ascontiguousarray(images), records[:, 0].astype(np.int64))


def _download(url: str, sha256: str, path: Path, progress: Progress) -> None:
    digest = hashlib.sha256()
    try:
        with urlopen(url, timeout=20) as response, path.open("wb") as file:
            total = int(response.headers.get("Content-Length", 0))
            while chunk := response.read(1 << 20):
                digest.update(chunk)
                file.write(chunk)
                progress("downloading", file.tell(), total)
    except (OSError, HTTPException) as error:
        raise InputError(f"cannot download {url} ({error}). {_GIVE_A_PATH}") from error
    if digest.hexdigest() != sha256:
        raise InputError(f"{url} arrived with the wrong checksum; try again. {_GIVE_A_PATH}")
