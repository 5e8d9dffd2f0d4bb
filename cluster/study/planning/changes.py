"""What may change between the runs of one study, and what would make its scores incomparable."""

import difflib
import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from cluster.config import loading, unquoting, writing
from cluster.config.schema import Config, without_folder
from cluster.search.schedulers.scheduler import rung_epochs
from cluster.store.directory import Store
from cluster.store.records import DataSummary, Findings, Run, any_score
from cluster.study.observer import Observer
from cluster.worker.data import study_data
from cluster.worker.tasks.table import task_of
from trainables.credentials import without_login
from trainables.errors import InputError

_DIFF_LINES = 12
_LATER_KEYS = {"test", "resize", "columns", "images"}


def differences(
    store: Store, last: Run, config: Config, data: DataSummary | None, source: Mapping[str, bytes]
) -> list[str]:
    """Raises InputError if there are any, unless no trial has a score yet."""
    before, after = _identity(last.config, last.data), _identity(config, data)
    if config.precision not in ("auto", last.findings.precision):
        before["precision"], after["precision"] = last.findings.precision, config.precision
    if config.data and data is None:  # not downloaded yet, so not known
        before = {key: value for key, value in before.items() if not key.startswith("data")}
    found = [
        f"{key}: was {before.get(key, 'not set')}; is now {after.get(key, 'not set')}"
        for key in before | after
        if before.get(key) != after.get(key)
    ]
    found += _edits(store.source(last), source)
    if found and any_score(store.trials(last.since).values()):
        raise InputError(
            f"{config.location} holds scores that this change would make incomparable:\n  "
            + "\n  ".join(found)
            + "\nUndo it, or start another study with --set name=NEW (and search.warm_start to "
            "begin from this one's best trials)"
        )
    return found


def _identity(config: Config, data: DataSummary | None) -> dict[str, str]:
    search, task = config.search, task_of(config)
    code = config.code and f"{Path(config.code[0]).name}:{config.code[1]}"
    identity = {
        task.key: code or task.name,
        "objective": f"{config.objective.mode} {config.objective.metric}",
        "seed": config.seed,
        "fast_path": str(config.fast_path).lower(),
        "search.scheduler": without_folder(search.scheduler),
        "search.max_epochs": search.max_epochs,
        "search.repeats": search.repeats,
    }
    if config.data:
        identity["data.folds"] = config.data.folds or "not set"
        identity["data.epochs_per_pass"] = config.data.epochs_per_pass
    if rung_epochs(search):
        identity |= {"search.min_epochs": search.min_epochs, "search.reduction": search.reduction}
    if data:
        identity["data"] = f"images, labels and groups with fingerprint {data.fingerprint[:16]}"
        identity["data.validation, data.test, data.limit"] = (
            f"{data.train} to train, {data.validation} to validate, {data.test} to test"
        )
    if data and data.sides:  # with groups, another share may give other images but the same counts
        identity["data's split"] = hashlib.sha256(data.sides.encode()).hexdigest()[:16]
    if config.data and data and data.is_format_1:  # whose rules would pass these keys over
        chosen = config.data.model_dump(include=_LATER_KEYS, exclude_defaults=True)
        identity |= {f"data.{key}": json.dumps(value) for key, value in chosen.items()}
    for name, domain in config.space.items():
        shown = domain.model_dump(exclude_defaults=True)
        identity[f"space.{name}"] = json.dumps(
            shown["values"] if set(shown) == {"values"} else shown
        )
    return {key: str(value) for key, value in identity.items()}


def _edits(before: Mapping[str, bytes], after: Mapping[str, bytes]) -> Iterator[str]:
    for name in {**before, **after}:
        # By lines, so that a checkout with other line endings is the same source.
        old, new = (
            side.get(name, b"").decode(errors="replace").splitlines() for side in (before, after)
        )
        if old != new:
            yield f"{name} has changed:"
            diff = list(difflib.unified_diff(old, new, n=0, lineterm=""))[2:]
            yield from (f"  {line}" for line in diff[:_DIFF_LINES])


def for_the_store(config: Config) -> Config:
    """The config without the credentials that its URIs may hold."""
    plain = config.model_dump(mode="json")
    for section, key in (
        (plain, "storage"),
        (plain["data"], "path"),
        (plain["data"], "images"),
        (plain["search"], "warm_start"),
    ):
        if section and section[key]:
            section[key] = without_login(section[key])
    return Config.model_validate(plain)


def with_findings(config: Config, findings: Findings) -> Config:
    """With what a HyperModel's `fit` decides of the keys that the config leaves out, and with each
    quoted number read as the builder declares it.
    """
    changed: dict[str, Any] = {}
    if findings.objective and "objective" not in config.model_fields_set:
        changed["objective"] = findings.objective
    if findings.traits.objective_at_end and "scheduler" not in config.search.model_fields_set:
        changed["search"] = config.search.model_copy(update={"scheduler": "none"})
    return unquoting.for_builder(config.model_copy(update=changed), findings.declared)


def is_settled(store: Store, last: Run, config: Config) -> bool:
    """Whether the last run finished all the search that this config asks for."""
    heartbeat = store.heartbeat(last.number)
    finished = heartbeat is not None and heartbeat.outcome == "finished"
    return (
        finished
        and for_the_store(with_findings(config, last.findings)).search == last.config.search
    )


def relocated(run: Run, overrides: Mapping[str, Any] | None) -> Config:
    """A stored config, for more training on this machine."""
    for key in overrides or {}:
        if key not in ("data.path", "data.images", "backend") and not key.startswith("resources."):
            raise InputError(
                f"--set {key}: only data.path, data.images, backend and resources may change here"
            )
    return loading.load(writing.plain(run.config), overrides) if overrides else run.config


def require_same_data(run: Run, config: Config, observer: Observer) -> None:
    if not (config.data and run.data):
        return
    try:
        study_data(config.data, config.seed, run.data, observer.working)
    except InputError as error:
        raise InputError(
            f"{error}\nThis needs the study's data; add --set data.path=PATH"
        ) from error
