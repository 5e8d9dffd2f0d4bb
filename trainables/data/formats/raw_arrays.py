"""Reads an array from a stream, a few rows at a time, so that it need not fit in memory."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

_CHUNK_BYTES = 8_000_000


def chunks_of(stream: Any, shape: tuple[int, ...], kind: np.dtype[Any]) -> Iterator[NDArray[Any]]:
    row_bytes = math.prod(shape[1:]) * kind.itemsize
    length = max(1, _CHUNK_BYTES // max(1, row_bytes))
    for start in range(0, shape[0], length):
        count = min(length, shape[0] - start)
        if len(content := stream.read(count * row_bytes)) < count * row_bytes:
            raise EOFError("it ends before its last image")
        yield np.frombuffer(content, kind).reshape(count, *shape[1:])
