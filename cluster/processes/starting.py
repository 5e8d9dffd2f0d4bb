"""Starts children, from a shared import of Keras or ahead of need where that saves time."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from cluster.processes.child import Child, Log
from cluster.processes.forking import Template

SHARED = "TUNEFLEET_TEMPLATE"


@dataclass
class _Ahead:
    template: Template | None = None
    spares: list[tuple[Any, Child]] = field(default_factory=list)


_ahead: ContextVar[_Ahead | None] = ContextVar("ahead", default=None)


@contextmanager
def head_starts() -> Iterator[None]:
    """Within this, children share one import of Keras, and `start_early` works."""
    token = _ahead.set(ahead := _Ahead())
    try:
        yield
    finally:
        _ahead.reset(token)
        for _, child in ahead.spares:
            child.close()
        if ahead.template:
            ahead.template.close()


def start_early(target: str, env: Mapping[str, str], *, keras: bool = False) -> None:
    """Let a child do its imports while this process is still busy with something else."""
    if (ahead := _ahead.get()) and not (keras and _template_for(env, target)):
        ahead.spares.append(((target, dict(env)), _new(target, env, lambda line: None, keras)))


def start(target: str, env: Mapping[str, str], log: Log, *, keras: bool = False) -> Child:
    """With `keras`, the child has Keras loaded before it is called."""
    spares = ahead.spares if (ahead := _ahead.get()) else []
    for at, (key, child) in enumerate(spares):
        if key == (target, dict(env)) and not child.done():
            child.log = log
            return spares.pop(at)[1]
    return _new(target, env, log, keras)


def call(target: str, *args: Any, env: Mapping[str, str], log: Log, keras: bool = False) -> Any:
    with start(target, env, log, keras=keras) as child:
        return child.call(*args).result()


def share_keras(env: Mapping[str, str]) -> dict[str, str]:
    """The environment, with what `start_from_shared` needs if children like this can be forked."""
    template = _template_for(env)
    return {**env, SHARED: template.address if template else ""}


def start_from_shared(target: str, log: Log) -> Child:
    return Child(target, {}, log, template=Template(os.environ[SHARED]))


def _new(target: str, env: Mapping[str, str], log: Log, keras: bool) -> Child:
    if not keras:
        return Child(target, env, log)
    return Child(target, env, log, ["keras"], _template_for(env))


def _template_for(env: Mapping[str, str], *preload: str) -> Template | None:
    # CUDA and macOS's frameworks do not survive a fork.
    is_safe = sys.platform == "linux" and env.get("CUDA_VISIBLE_DEVICES") == ""
    if not (is_safe and (ahead := _ahead.get())):
        return None
    ahead.template = ahead.template or Template.start(["keras", *preload], env)
    return ahead.template
