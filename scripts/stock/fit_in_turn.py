"""Plain `fit`, for each of the given trials in turn."""

import json
import sys
from typing import Any

import keras

from scripts.stock import workloads


def main(folder: str, seed: int, trials: list[dict[str, Any]], epochs: int, repeats: int) -> None:
    keras.utils.set_random_seed(seed)
    x, y = workloads.read(folder, "train")
    scores, best = [], None
    for params in trials * repeats:
        model = workloads.build(params)
        history = model.fit(x, y, epochs=epochs, validation_split=0.1, verbose=2)
        scores.append(max(history.history["val_accuracy"]))
        best = model if scores[-1] == max(scores) else best
    workloads.finish(best, folder, scores)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
