"""A frozen prefix's outputs, computed once for all the epochs, trials and workers of a machine."""

import fcntl
import hashlib
import math
import os
import shutil
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from trainables.data import frozen_cache
from trainables.data.images import Integers
from trainables.data.splits import SearchData, Split
from trainables.fast_path import prefix as prefixes
from trainables.fast_path.prefix import FEATURES, Compiled, NothingToShareError
from trainables.hardware import Hardware
from trainables.training import augment
from trainables.training.augment import View
from trainables.training.batches import Encoding, Inputs
from trainables.training.recipes import Recipe

Table = NDArray[np.float32]  # a row for each image
_CHUNK_PIXELS, _MOST_CHUNK_IMAGES = 400_000, 128


class Features:
    def __init__(
        self,
        model: keras.Model,
        encoding: Encoding,
        recipe: Recipe,
        data: SearchData,
        hardware: Hardware,
    ) -> None:
        """Has the model take features too, or else raises NothingToShareError."""
        values = recipe.values
        if varying := augment.endless(values):
            raise NothingToShareError(f"{varying} makes the images differ in every epoch")
        noise = np.random.default_rng(0).integers(0, 256, (2, *data.shape.image), np.uint8)
        noise[1] //= 2
        self.prefix = prefixes.prefix_of(model, encoding.images(noise), recipe.scopes_mode)
        self._model, self._encoding, self._values, self._data = model, encoding, values, data
        self._pool = data.train.joined(data.validation)  # which all folds have in common
        rounding = hardware.threads, bool(hardware.gpus)
        self._identity = self.prefix.digest, data.fingerprint, encoding.scaling, rounding
        self._tables: dict[str, Table] = {}
        self._compiled: tuple[Compiled, Compiled] | None = None
        self._require_room()
        prefixes.accept_features(model, self.prefix, recipe.scopes_mode)

    def _require_room(self) -> None:
        values, data = self._values, self._data
        images = len(self._pool) * (2 if values["flip"] or values["test_flip"] else 1)
        images += len(data.train) * (values["views"] or 0)
        images += len(data.validation) * 4 * bool(values["test_shift"])
        folder, needed = frozen_cache.folder(), 4 * self.prefix.size * images
        disk = shutil.disk_usage(folder).free + sum(f.stat().st_size for f in os.scandir(folder))
        if needed > min(frozen_cache.most_bytes(), disk / 2):
            raise NothingToShareError(
                f"their outputs would take {needed / 1e9:.3g} GB, which is over "
                f"{frozen_cache.LIMIT_VARIABLE} or half of the free disk"
            )

    def of(self, split: Split, view: View) -> Inputs:
        """Computes any that the cache lacks, and returns the function that reads them."""
        if view.moves_pixels:
            table = self._table(split, view)
            return lambda positions: {FEATURES: table[positions]}
        rows, flips = np.searchsorted(self._pool.rows, split.rows), view.plans[:, augment.FLIP]
        sides = {
            flip: self._table(self._pool, augment.fixed_view(len(self._pool), flip))
            for flip in np.unique(flips).tolist()
        }

        def read(positions: Integers) -> Any:
            features = np.empty((len(positions), self.prefix.size), np.float32)
            for flip, table in sides.items():
                chosen = flips[positions] == flip
                features[chosen] = table[rows[positions[chosen]]]
            return {FEATURES: features}

        return read

    def outputs(self, inputs: Any) -> Any:
        """The model's, at inference."""
        return self._functions[1].predict_on_batch(inputs[FEATURES])

    @property
    def _functions(self) -> tuple[Compiled, Compiled]:
        """Made late, since compiling the model settles whether XLA is used."""
        self._compiled = self._compiled or (
            Compiled(self.prefix.features, self._model),
            Compiled(self.prefix.rest, self._model),
        )
        return self._compiled

    def _table(self, split: Split, view: View) -> Table:
        described = repr((self._identity, view.photo, view.seed)).encode()
        name = hashlib.sha256(described + split.rows.tobytes() + view.plans.tobytes()).hexdigest()
        if name not in self._tables:

            def compute(positions: Integers) -> Any:
                images = self._encoding.images(view.images(split, positions))
                return self._functions[0].predict_on_batch(images)

            chunk = math.ceil(_CHUNK_PIXELS / math.prod(self._data.shape.image[:2]))
            shape = len(split), self.prefix.size
            self._tables[name] = _filled(name, shape, min(chunk, _MOST_CHUNK_IMAGES), compute)
        return self._tables[name]


def _filled(
    name: str, shape: tuple[int, int], chunk: int, compute: Callable[[Integers], Any]
) -> Table:
    """A file of rows, and then a byte for each chunk of them that says whether it is written.

    Workers share the chunks out by locking those bytes. A chunk is always the same batch, so that
    its rounding does not depend on who computes it.
    """
    count, row_bytes, name = shape[0], 4 * shape[1], f"{name}.features"
    chunk = min(chunk, count)
    flags = {count * row_bytes + n: n * chunk for n in range(math.ceil(count / chunk))}
    if frozen_cache.find(name) is None:
        frozen_cache.make_room(count * row_bytes)
    descriptor = os.open(frozen_cache.folder() / name, os.O_RDWR | os.O_CREAT, 0o666)
    with open(descriptor, "r+b") as file:  # noqa: PTH123

        def fill(flag: int) -> None:
            if os.pread(descriptor, 1, flag) == b"\1":
                return
            positions = np.arange(flags[flag], min(count, flags[flag] + chunk))
            rows = compute(np.resize(positions, chunk))[: len(positions)]  # one shape to compile
            file.seek(flags[flag] * row_bytes)
            file.write(np.ascontiguousarray(rows, np.float32).data)
            file.flush()
            os.fsync(descriptor)  # or a power cut could leave the flag without its rows
            os.pwrite(descriptor, b"\1", flag)

        for flag in flags:
            if _locks(descriptor, flag):
                fill(flag)
        for flag in flags:  # sooner than wait for a worker that may be frozen
            fill(flag)
        return np.asarray(np.memmap(file, np.float32, "r", shape=shape))


def _locks(descriptor: int, byte: int) -> bool:
    """The lock lasts until the file is closed, or the process dies."""
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
    except BlockingIOError, PermissionError:
        return False
    return True
