"""Classifies image files with an exported model. They are decoded as a study's images are."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import keras
import numpy as np
from PIL import Image

from trainables import user_code
from trainables.data import viewing
from trainables.data.decoding import why_unreadable
from trainables.data.images import Pixels
from trainables.errors import InputError
from trainables.export.assembly import batch_size

# A class's index and its probability, or else why the file could not be read.
Answer = tuple[int, float] | str


def answers(
    model_file: Path, about: Mapping[str, Any], files: Sequence[str], code: Path | None
) -> Iterator[list[Answer]]:
    """A batch at a time. `about` is the export's description."""
    predict = _loaded(model_file, about["custom_objects"], code)
    shape = tuple(about["input_shape"])
    form = viewing.Form(shape[:2], about["resize"] or "stretch", shape[2], about["bit_depth"] or 0)
    size = min(len(files), batch_size(shape))
    for names in batched(files, size, strict=False):
        images, problems = np.zeros((size, *shape), np.float32), {}  # one shape to compile
        for row, name in enumerate(names):
            try:
                images[row] = _pixels(Path(name).read_bytes(), form)
            except Exception as error:  # each of Pillow's codecs fails in its own way
                problems[row] = getattr(error, "strerror", None) or why_unreadable(error)
        rows = enumerate(np.asarray(predict(images))[: len(names)])
        yield [problems.get(row) or (int(p.argmax()), float(p.max())) for row, p in rows]


def _pixels(content: bytes, form: viewing.Form) -> Pixels:
    pixels, _ = viewing.of_file(content, form)
    if pixels.shape[2] > form.channels:
        return np.atleast_3d(np.asarray(Image.fromarray(pixels).convert("L")))
    return pixels


def _loaded(file: Path, custom: Sequence[str], code: Path | None) -> Callable[[Any], Any]:
    """Only with `code` may the file run Python of its own, as a Lambda layer does."""
    objects = {name: user_code.load(code, name, [code]) for name in custom} if code else {}
    try:
        model = keras.saving.load_model(file, objects, compile=False, safe_mode=code is None)
    except Exception as error:
        reason = " ".join(str(error).split())[:300]
        if code is None and (custom or "Lambda" in str(error)):
            parts = ", ".join(custom) or "a Lambda layer"
            reason = f"it has {parts} of yours; name your builder's file with --code"
        raise InputError(f"{file}: cannot load it: {reason}") from error
    predict: Callable[[Any], Any] = model.predict_on_batch
    return predict
