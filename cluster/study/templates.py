"""The configs that ship with tunefleet."""

import os
from importlib.resources import files
from pathlib import Path

from trainables.errors import InputError, suggestion


def init(name: str, directory: str | os.PathLike[str] = ".") -> Path:
    """Copy a shipped config, with the model file that it names, and return the config's path."""
    shipped = Path(str(files("cluster") / "configs"))
    known = sorted(path.stem for path in shipped.glob("*.yaml"))
    if (name := name.removesuffix(".yaml")) not in known:
        raise InputError(f"no shipped config is called {name}; {suggestion(name, known)}")
    copies = {
        Path(directory, path.name): path.read_bytes() for path in sorted(shipped.glob(f"{name}.*"))
    }
    for target, content in copies.items():
        if target.exists() and (target.is_dir() or target.read_bytes() != content):
            raise InputError(f"{target} exists already; move it away first")
    try:
        for target, content in copies.items():
            target.write_bytes(content)
    except OSError as error:
        raise InputError(f"cannot write {error.filename}: {error.strerror}") from error
    return Path(directory, f"{name}.yaml")
