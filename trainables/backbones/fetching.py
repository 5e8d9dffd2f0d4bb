"""Loads a backbone from a hub, a folder or a file, and puts its stages in the cache."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np

from trainables.backbones.stages import in_one_stage, staged
from trainables.builders.pixels import normalization_for
from trainables.data import frozen_cache
from trainables.errors import InputError
from trainables.layers import all_layers
from trainables.models.pretrained import Backbone
from trainables.training.engine import fresh_session

_Scaling = tuple[tuple[float, ...] | None, tuple[float, ...]]
_HUB_TIMEOUT = "HF_HUB_ETAG_TIMEOUT"
_ANY_SQUARE = ("DINOV2Backbone", "DINOV3Backbone")  # they interpolate their position embeddings


def fetch(source: str, image: tuple[int, int, int]) -> Backbone:
    """`source` is a preset's name, or the absolute path of a preset or a .keras file."""
    fresh_session("float32", 0)
    try:
        network, (scale, offset) = (_file if source.endswith(".keras") else _preset)(source, image)
        _make_plain(network)
        try:
            chain, stages = staged(network, image)
            file = _cached(chain)
        except TypeError:  # a layer's config does not rebuild it
            chain, stages = in_one_stage(network, image)
            file = _cached(chain)
    except InputError:
        raise
    except Exception as error:  # each hub, and each kind of file, has errors of its own
        reason = " ".join(str(error).split())[:400]
        if "safe_mode" in str(error):
            raise InputError(
                "it has a Lambda layer, whose code is not run from a file; save it with Keras's "
                "own layers, or load it in a builder"
            ) from error
        raise InputError(f"cannot load it. {type(error).__name__}: {reason}") from error
    return Backbone(
        source, file, stages, chain.count_params(), chain.output_shape[-1], scale, offset
    )


def _make_plain(network: keras.Model) -> None:
    """Its penalties would wear its weights away, and make trials' losses incomparable."""
    for layer in all_layers(network):
        layer.dtype_policy = "float32"
        for name in [name for name in vars(layer) if name.endswith("_regularizer")]:
            setattr(layer, name, None)


def _cached(chain: keras.Model) -> str:
    with tempfile.TemporaryDirectory() as folder:
        chain.save(path := Path(folder, "backbone.keras"))
        keras.saving.load_model(path)  # as each worker will
        with path.open("rb") as content:
            return frozen_cache.add(content, ".keras")


def _file(path: str, image: tuple[int, int, int]) -> tuple[keras.Model, _Scaling]:
    network = keras.saving.load_model(path, compile=False)
    declared = network.inputs[0].shape[1:]
    shape = tuple(side or own for side, own in zip(declared, image, strict=False))
    scales_itself = normalization_for(network, shape) == "none"
    return network, ((), ()) if scales_itself else (None, ())


def _preset(preset: str, image: tuple[int, int, int]) -> tuple[keras.Model, _Scaling]:
    if timeout := os.environ.get(_HUB_TIMEOUT):  # httpcore2 overflows on one of over 24 days
        os.environ[_HUB_TIMEOUT] = str(min(int(timeout), 86_400))
    try:
        import keras_hub
    except ImportError:
        raise InputError("a preset needs keras-hub; install tunefleet's pretrained extra") from None
    options: dict[str, Any] = {}
    if type(keras_hub.models.Backbone.from_preset(preset, False)).__name__ in _ANY_SQUARE:
        options["image_shape"] = (side := max(image[:2]), side, 3)
    network = keras_hub.models.Backbone.from_preset(preset, **options)
    try:
        converter = keras_hub.layers.ImageConverter.from_preset(preset)
    except FileNotFoundError, ValueError:  # it was saved without one
        converter = None
    if converter is None:
        return network, _transformers_scaling(preset)
    scale, offset = converter.scale or 1, converter.offset or 0
    return network, (_three(scale), _three(offset))


def _transformers_scaling(preset: str) -> _Scaling:
    """keras-hub converts the weights of Hugging Face's models, but not their preprocessing."""
    from huggingface_hub import hf_hub_download

    name = "preprocessor_config.json"
    is_remote = preset.startswith("hf://")
    path = Path(hf_hub_download(preset[5:], name) if is_remote else Path(preset, name))
    if not path.exists():
        return None, ()
    config = json.loads(path.read_bytes())
    is_normalised = config.get("do_normalize", True)
    mean, deviation = (config["image_mean"], config["image_std"]) if is_normalised else (0, 1)
    factor = config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1
    return _three(factor / np.array(deviation)), _three(-np.array(mean) / deviation)


def _three(values: Any) -> tuple[float, ...]:
    return tuple(np.broadcast_to(np.asarray(values, float), 3).tolist())
