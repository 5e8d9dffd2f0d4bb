"""Writes the files that users ask for, whole or not at all, and never over their own."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trainables.errors import InputError

Location = str | os.PathLike[str]


def local(output: Location) -> Path:
    if "://" in os.fspath(output):
        raise InputError(f"{output}: give a local path, and upload the result afterwards")
    return Path(os.path.expanduser(output))  # noqa: PTH111 (Path's raises for an unknown user)


def require_free(output: Location, force: bool = False, is_folder: bool = False) -> Path:
    try:
        target = local(output)
        if target.exists() and not (target.is_file() or target.is_dir()):
            raise InputError(f"{output} is not a regular file; choose another name")
    except OSError as error:
        raise InputError(f"cannot write {output}: {error.strerror}") from error
    if target.resolve() == Path.cwd():
        raise InputError(f"{output} is the working directory; name a new file or folder")
    if target.is_dir() and (not is_folder or any(target.iterdir())):
        raise InputError(f"{target} is a folder, and none is ever replaced; choose another name")
    if target.is_file() and (is_folder or not force):
        raise InputError(
            f"{target} exists; choose another name{', or add --force' * (not is_folder)}"
        )
    return target


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """A path beside the target, which takes its place if the block ends well."""
    try:
        target = target.resolve()  # through a link, which stays one
        target.parent.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(prefix=".tunefleet-", dir=target.parent)).absolute()
        try:
            yield (path := staging / target.name)
            path.replace(target)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror}") from error


def write(output: Location, content: bytes, force: bool) -> Path:
    with staged(target := require_free(output, force)) as path:
        path.write_bytes(content)
    return target
