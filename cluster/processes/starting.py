"""Starts children. To save time, they may share one import of Keras, or be started early."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from cluster.processes.child import Child, Log
from cluster.processes.forking import Template

TEMPLATE_VARIABLE = "TUNEFLEET_TEMPLATE"


@dataclass
class _Spare:
    """A child that `start_early` started, and that `start` has not handed out yet."""

    target: str
    env: dict[str, str]
    child: Child


@dataclass
class _Pool:
    """The processes that one `process_pool` block keeps ready."""

    template: Template | None = None
    spares: list[_Spare] = field(default_factory=list)


_current_pool: ContextVar[_Pool | None] = ContextVar("pool", default=None)


@contextmanager
def process_pool() -> Iterator[None]:
    """Within this block, children share one import of Keras, and `start_early` works."""
    pool = _Pool()
    token = _current_pool.set(pool)
    try:
        yield
    finally:
        _current_pool.reset(token)
        for spare in pool.spares:
            spare.child.close()
        if pool.template:
            pool.template.close()


def start_early(target: str, env: Mapping[str, str], *, keras: bool = False) -> None:
    """Let a child do its imports while this process is still busy with something else."""
    pool = _current_pool.get()
    if pool is None:
        return
    if keras and _template_for(env, target):
        return  # the template does the imports, and forking from it is quick
    child = _new(target, env, lambda line: None, keras)
    pool.spares.append(_Spare(target, dict(env), child))


def start(target: str, env: Mapping[str, str], log: Log, *, keras: bool = False) -> Child:
    """A child that is ready for `call`. With `keras`, it loads Keras before it is called."""
    if pool := _current_pool.get():
        for spare in pool.spares:
            if spare.target == target and spare.env == dict(env) and not spare.child.done():
                pool.spares.remove(spare)
                spare.child.log = log
                return spare.child
    return _new(target, env, log, keras)


def call(target: str, *args: Any, env: Mapping[str, str], log: Log, keras: bool = False) -> Any:
    with start(target, env, log, keras=keras) as child:
        return child.call(*args).result()


def with_template(env: Mapping[str, str]) -> dict[str, str]:
    """`env` plus the template's address for `start_from_template`; empty if no fork is safe."""
    template = _template_for(env)
    return {**env, TEMPLATE_VARIABLE: template.address if template else ""}


def start_from_template(target: str, log: Log) -> Child:
    return Child(target, {}, log, template=Template(os.environ[TEMPLATE_VARIABLE]))


def _new(target: str, env: Mapping[str, str], log: Log, keras: bool) -> Child:
    if not keras:
        return Child(target, env, log)
    return Child(target, env, log, ["keras"], _template_for(env))


def _template_for(env: Mapping[str, str], *preload: str) -> Template | None:
    """The pool's template, started on first use. None if there is no pool, or forking is unsafe."""
    # CUDA and macOS's frameworks do not survive a fork.
    is_safe = sys.platform == "linux" and env.get("CUDA_VISIBLE_DEVICES") == ""
    pool = _current_pool.get()
    if pool is None or not is_safe:
        return None
    if pool.template is None:
        pool.template = Template.start(["keras", *preload], env)
    return pool.template
