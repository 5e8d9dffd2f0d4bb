"""The data and the models that the stock scripts share."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from PIL import Image


def read(folder: str, split: str) -> tuple[Any, Any]:
    table = pq.read_table(sorted(Path(folder).rglob(f"{split}*.parquet")))
    cells = table["img"].to_pylist()
    images = np.stack([np.asarray(Image.open(io.BytesIO(cell["bytes"]))) for cell in cells])
    return images.astype("float32") / 255, table["label"].to_numpy()


def build(params: Mapping[str, Any]) -> Any:
    """The wide model if it is given widths, and else the baseline CNN."""
    import keras
    from keras import layers

    model = keras.Sequential([keras.Input((32, 32, 3))])
    if "width_1" in params:
        model.add(layers.Conv2D(params["width_1"], 3))
        model.add(layers.Conv2D(params["width_2"], 3, activation="relu"))
        model.add(layers.MaxPooling2D(2))
        hidden = [params["units_1"], params["units_2"]]
    else:
        for filters in (32, 48, 48):
            model.add(layers.Conv2D(filters, 3, activation="relu"))
            model.add(layers.MaxPooling2D(2))
        hidden = [100, 100, 100]
    model.add(layers.Flatten())
    for units in hidden:
        model.add(layers.Dense(units, activation="relu"))
    model.add(layers.Dense(10, activation="softmax"))
    optimizer = keras.optimizers.Adam(params["learning_rate"])
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def finish(model: Any, folder: str, scores: list[float]) -> None:
    _, accuracy = model.evaluate(*read(folder, "test"), verbose=0)
    print(f"Mean validation accuracy: {np.mean(scores):.4f}\nTest accuracy: {accuracy:.4f}")
