"""Replaces a method for the length of a block."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def replaced(owner: Any, name: str, replacement: Any) -> Iterator[None]:
    """`owner` is a class or an instance. Keras's tracking of attributes is left out of it."""
    base: Any = type if isinstance(owner, type) else object
    own = vars(owner).get(name)
    base.__setattr__(owner, name, replacement)
    try:
        yield
    finally:
        if own is None:
            base.__delattr__(owner, name)
        else:
            base.__setattr__(owner, name, own)
