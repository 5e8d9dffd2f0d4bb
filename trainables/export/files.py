"""Writes an export, and reads it back as a user would."""

import inspect
import re
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import keras

from trainables.errors import ExportError
from trainables.export.faithfulness import Predict
from trainables.layers import all_layers
from trainables.training import weights

_ANY_SIDE = 32


def write_saved_model(model: keras.Model, folder: Path) -> Predict:
    import tensorflow as tf

    model.export(str(folder), format="tf_saved_model", verbose=False)
    loaded = tf.saved_model.load(str(folder))
    return lambda images: loaded.serve(images)  # the lambda keeps the variables alive


def write_keras(
    model: keras.Model, path: Path, user_files: Collection[Path]
) -> tuple[Predict, list[str]]:
    """Also gives the names that `load_model` needs as its `custom_objects`."""
    try:
        model.save(path)
        custom = _custom_objects(model, user_files)
        loaded = keras.saving.load_model(path, custom, compile=False, safe_mode=False)
        image = [side or _ANY_SIDE for side in model.input_shape[1:]]
        loaded(keras.ops.zeros((1, *image)))  # a Lambda may fail only now
    except Exception as error:
        raise ExportError(_why_not(model, error)) from error
    return loaded, sorted(custom)


def libraries(model: keras.Model) -> list[str]:
    """The packages that must be installed to load it."""
    modules = {type(layer).__module__.partition(".")[0] for layer in all_layers(model)}
    return ["keras", *["keras-hub"] * ("keras_hub" in modules)]


def _custom_objects(model: keras.Model, user_files: Collection[Path]) -> dict[str, Any]:
    known: dict[str, Any] = {}
    for module in list(sys.modules.values()):
        namespace = getattr(module, "__dict__", {})
        if Path(namespace.get("__file__") or "") in user_files:
            known |= namespace
    for layer in all_layers(model):
        for value in (layer, *vars(layer).values()):
            named = value if inspect.isfunction(value) else type(value)
            known[named.__name__] = named
    wanted = set(_custom_names(keras.saving.serialize_keras_object(model)))
    return {name: known[name] for name in wanted if name in known}


def _custom_names(config: Any) -> Iterator[str]:
    if isinstance(config, dict):
        if config.get("class_name") == "function" and isinstance(config.get("config"), str):
            yield config["config"]
        elif "registered_name" in config and not str(config.get("module")).startswith("keras"):
            yield config["class_name"]
        config = list(config.values())
    for part in config if isinstance(config, list | tuple) else ():
        yield from _custom_names(part)


def _why_not(model: keras.Model, error: BaseException) -> str:
    while error.__context__ and "could not be deserialized" in str(error):
        error = error.__context__  # the outer ones only print the whole config
    reason = " ".join(re.sub("\x1b.*?m", "", str(error)).split())
    reason = re.sub(r"(Received config|Full object config)[=:] ?\{.*\}", r"\1=...", reason)[:1500]
    layers = all_layers(model)
    own = sorted({type(layer).__name__ for layer in layers if not weights.is_stock(layer)})
    remedies = []
    if own:
        remedies.append(
            f"give {' and '.join(own)} a get_config that returns the constructor's arguments as "
            "plain values, and pass **kwargs on to super().__init__"
        )
    if any(isinstance(layer, keras.layers.Lambda) for layer in layers):
        remedies.append("give each Lambda a function made with def, and an output_shape")
    return (
        f"Keras cannot save this model and load it again. {type(error).__name__}: {reason}\n"
        f"To mend it, {'; or '.join([*remedies, 'export with --format savedmodel'])}"
    )
