"""Tries the user's code before any cluster starts. It runs in a process of its own."""

import inspect
from typing import Any

from cluster.config.schema import Config
from cluster.store.records import Findings
from cluster.worker import sources
from trainables.builders.traits import BuilderTraits
from trainables.errors import InputError
from trainables.models.parameters import APPLICATIONS


def inspect_code(config: Config, precision: str, earlier: Findings | None) -> Findings:
    """`earlier` is what a study that goes on has found. It is run as it always was."""
    root, source = sources.user_files(config)
    if config.trainable:
        _require_protocol(sources.load_code(config, root, source, None))
        return Findings(precision=precision)
    from cluster.worker.tasks.exploration import Explorer
    from cluster.worker.tasks.rehearsal import Rehearsal

    assert config.data
    _, (data, *_) = sources.load_data(config.data, config.seed, sources.silent)
    builder = sources.load_builder(config, root, source, data.shape)
    traits = earlier.traits if earlier else BuilderTraits(detects_scaling=True, fit_calls="once")
    explorer = Explorer(config, builder, data, [root / name for name in source], traits)
    if earlier or config.model in APPLICATIONS:
        found = earlier or Findings(precision=precision, traits=traits)
    else:
        found = Rehearsal(config, explorer, data).findings(precision)
    return found.model_copy(
        update={
            "declared": explorer.declared,
            "branches": explorer.branches() if config.search.sampler == "grid" else None,
            "normalizations": explorer.normalizations,
            "warnings": list(dict.fromkeys([*explorer.warnings(), *found.warnings])),
        }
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
