"""The baseline CNN as a plain Keras script with default settings. It uses nothing of tunefleet."""

import io
import sys
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pyarrow.parquet as pq
from PIL import Image


def read(folder: Path, split: str) -> tuple[Any, Any]:
    table = pq.read_table(sorted(folder.rglob(f"{split}*.parquet")))
    images = [
        np.asarray(Image.open(io.BytesIO(cell["bytes"]))) for cell in table["img"].to_pylist()
    ]
    return np.stack(images), table["label"].to_numpy()


def main(seed: int, folder: Path | None) -> None:
    keras.utils.set_random_seed(seed)
    if folder:
        (x, y), (x_test, y_test) = read(folder, "train"), read(folder, "test")
    else:
        (x, y), (x_test, y_test) = keras.datasets.cifar10.load_data()
    model = keras.Sequential([keras.Input((32, 32, 3))])
    for filters in (32, 48, 48):
        model.add(keras.layers.Conv2D(filters, 3, activation="relu"))
        model.add(keras.layers.MaxPooling2D(2))
    model.add(keras.layers.Flatten())
    for _ in range(3):
        model.add(keras.layers.Dense(100, activation="relu"))
    model.add(keras.layers.Dense(10, activation="softmax"))
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    stop = keras.callbacks.EarlyStopping(patience=5, restore_best_weights=True)
    model.fit(
        x.astype("float32") / 255, y, epochs=50, validation_split=0.1, callbacks=[stop], verbose=2
    )
    _, accuracy = model.evaluate(x_test.astype("float32") / 255, y_test, verbose=0)
    print(f"Test accuracy: {accuracy:.4f}")


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]) if sys.argv[2:] else None)
