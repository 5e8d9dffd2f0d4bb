"""One training of the baseline CNN, with early stopping."""

import sys

import keras

from scripts.stock import workloads


def main(folder: str, seed: int) -> None:
    keras.utils.set_random_seed(seed)
    x, y = workloads.read(folder, "train")
    model = workloads.build({"learning_rate": 1e-3})
    stop = keras.callbacks.EarlyStopping(patience=5, restore_best_weights=True)
    history = model.fit(x, y, epochs=50, validation_split=0.1, callbacks=[stop], verbose=2)
    workloads.finish(model, folder, [max(history.history["val_accuracy"])])


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
