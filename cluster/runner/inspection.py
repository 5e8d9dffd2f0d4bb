"""Tries the user's code before any cluster starts. It runs in a process of its own."""

import inspect
from typing import Any

from cluster.config.schema import Config
from cluster.runner import sources
from cluster.store.records import Findings
from trainables.errors import InputError


def inspect_code(config: Config, precision: str) -> Findings:
    root, source = sources.user_files(config)
    if config.trainable:
        _require_protocol(sources.load_code(config, root, source, None))
        return Findings(precision=precision)
    from cluster.runner.exploration import Explorer

    assert config.data
    _, (data, *_) = sources.load_data(config.data, config.seed, sources.silent)
    builder = sources.load_code(config, root, source, data.shape)
    explorer = Explorer(config, builder, data, [root / name for name in source])
    return Findings(
        declared=explorer.declared,
        branches=explorer.branches() if config.search.sampler == "grid" else None,
        precision=explorer.rehearse(precision),
        warnings=explorer.warnings(),
    )


def _require_protocol(kind: Any) -> None:
    if not inspect.isclass(kind):
        raise InputError("trainable: it must name a class; for a builder function, use model")
    if missing := [name for name in ("train_epoch", "save", "load") if not hasattr(kind, name)]:
        raise InputError(f"trainable: {kind.__name__} has no {' or '.join(missing)} method")
    try:
        inspect.signature(kind).bind("params", "context")
    except TypeError:
        raise InputError(f"trainable: {kind.__name__}() must take (params, context)") from None
