"""Keeps what XLA compiles on disk, for this machine's other workers and later studies."""

import os
from contextlib import suppress
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from trainables.data.cache import cache_root
from trainables.hardware import visible_gpus

_MOST_BYTES = 2 << 30
_TENSORFLOW_FLAG = "--tf_xla_persistent_cache_directory"


def use(keras_backend: str) -> None:
    """Call it before anything is compiled. A cache that the user has set up is left alone."""
    if keras_backend == "jax":
        config = import_module("jax").config
        if not config.jax_compilation_cache_dir and (folder := _prepared("jax")):
            config.update("jax_compilation_cache_dir", str(folder))
    elif keras_backend == "tensorflow":
        flags = os.environ.get("TF_XLA_FLAGS", "")
        if _TENSORFLOW_FLAG not in flags and (folder := _prepared("tensorflow")):
            os.environ["TF_XLA_FLAGS"] = f'{flags} {_TENSORFLOW_FLAG}="{folder}"'


def _prepared(library: str) -> Path | None:
    """None if it cannot be made. TensorFlow's own keys leave out its version and the card."""
    cards = sorted({str(gpu.capability) for gpu in visible_gpus().values()})
    folder = cache_root() / "xla" / "-".join([library, version(library), *cards])
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        _delete_oldest(folder.parent)
    return folder if os.access(folder, os.W_OK) else None


def _delete_oldest(root: Path) -> None:
    files = [(path, path.stat()) for path in root.glob("*/*")]
    kept = 0
    for path, stat in sorted(files, key=lambda file: -file[1].st_mtime):
        kept += stat.st_size
        if kept > _MOST_BYTES:
            path.unlink(missing_ok=True)
