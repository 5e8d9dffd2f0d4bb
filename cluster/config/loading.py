"""From a file and its overrides to a checked config."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from cluster.config import pasted, schema, unquoting, yaml_text
from cluster.config.schema import Config
from cluster.config.space import builtin
from cluster.config.space.domains import Choice, Range
from trainables.errors import InputError, suggestion
from trainables.models.shared_parameters import METRICS
from trainables.models.table import MODELS

_TEXT_KEYS = {"name", "storage", "model", "trainable", "data.path", "search.warm_start"}
_TEXT_KEYS |= {"data.images", "data.columns.image", "data.columns.label"}
_SECTIONS: dict[str, type[BaseModel]] = {
    "": Config,
    "data": schema.Data,
    "columns": schema.Columns,
    "data.columns": schema.Columns,
    "objective": schema.Objective,
    "search": schema.Search,
    "resources": schema.Resources,
    "<range>": Range,
    "<choice>": Choice,
}


def parse_setting(setting: str) -> tuple[str, Any]:
    """`key=value`, as given to --set."""
    key, equals, text = setting.partition("=")
    if not (equals and key.strip()):
        raise InputError(f"--set {setting}: write key=value, as in search.trials=8")
    key = key.strip()
    is_class = key in ("search.sampler", "search.scheduler") and _is_unquoted_reference(text)
    with builtin.errors_prefixed(f"--set {key}"):
        pasted.check_word(key, is_key=True)
        if is_class or (key in _TEXT_KEYS and text != "null"):  # a path may hold YAML's punctuation
            pasted.check_word(text, is_key=False)
            return key, text
        return key, yaml_text.parse(text)


def _is_unquoted_reference(text: str) -> bool:
    code = schema.split_reference(text)
    return code is not None and code[1].isidentifier()


def load(source: Path | Mapping[str, Any], overrides: Mapping[str, Any]) -> Config:
    if not isinstance(source, Path):
        return _checked(_plain(source), overrides)
    content = _read(source)
    raw = _parse(content, folder := source.expanduser().absolute().parent)
    try:
        return _checked(raw, overrides).in_folder(folder)
    except InputError as error:
        if cause := yaml_text.pasted_cause(content, str(error)):
            raise InputError(f"{cause}\n{error}") from error
        raise


def _checked(raw: dict[str, Any], overrides: Mapping[str, Any]) -> Config:
    for key, value in _plain(overrides).items():
        _override(raw, key, value)
    raw = {key: value for key, value in raw.items() if value is not None}  # an emptied section
    raw.setdefault("storage", "runs")
    _anchor_files(raw, Path.cwd())
    _anchor(raw, "storage", Path.cwd())
    if type(raw.get("name")) is int:
        raw["name"] = str(raw["name"])
    if isinstance(raw.get("model"), str) and not schema.split_reference(raw["model"]):
        raw["model"] = raw["model"].strip().lower()
    try:
        config = Config.model_validate(raw)
    except ValidationError as error:
        # A misspelt key also causes a missing one, and the misspelling is the news.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise InputError(_explain(first)) from None
    if config.data and config.data.folds and "validation" in config.data.model_fields_set:
        raise InputError("data.validation: with data.folds, each fold validates in turn; remove it")
    return unquoting.references(_conform(config), {})


def _plain(mapping: Mapping[str, Any]) -> dict[str, Any]:
    def simpler(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else str(value)  # NumPy's types, or paths

    copy: dict[str, Any] = json.loads(json.dumps(dict(mapping), default=simpler))
    return copy


def _read(path: Path) -> bytes:
    try:
        with path.expanduser().open("rb") as file:
            return file.read(yaml_text.MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}") from error


def _parse(content: bytes, folder: Path) -> dict[str, Any]:
    raw = yaml_text.parse(content, folder)
    if not isinstance(raw, dict):
        raise InputError("expected keys such as name and model; `tunefleet init` writes an example")
    _anchor_files(raw, folder)
    return raw


def _override(raw: dict[str, Any], key: str, value: Any) -> None:
    *sections, last = key.split(".")
    for section in sections:
        if section == "objective" and isinstance(raw.get(section), str):
            raw[section] = {"metric": raw[section]}
        if not isinstance(raw.get(section), dict):
            raw[section] = {}
        raw = raw[section]
    # As a value, null means no scheduler, or a parameter that is fixed at None.
    is_value = key == "search.scheduler" or (sections == ["space"] and last not in raw)
    if value is None and last in raw and not is_value:
        del raw[last]
    elif value is not None or is_value or not _is_key(sections, last):
        raw[last] = value


def _is_key(sections: list[str], last: str) -> bool:
    section = _SECTIONS.get(".".join(sections))
    return section is not None and last in section.model_fields


def _anchor_files(raw: dict[str, Any], base: Path) -> None:
    _anchor(raw.get("data"), "path", base)
    _anchor(raw.get("data"), "images", base)
    _anchor(raw.get("search"), "warm_start", base)
    for key in ("model", "trainable"):
        _anchor_code(raw, key, base)
    for key in ("sampler", "scheduler"):
        _anchor_code(raw.get("search"), key, base)


def _anchor_code(section: Any, key: str, base: Path) -> None:
    value = section.get(key) if isinstance(section, dict) else None
    if isinstance(value, str) and (code := schema.split_reference(value)):
        section[key] = f"{_absolute(code[0], base)}:{code[1]}"


def _anchor(section: Any, key: str, base: Path) -> None:
    value = section.get(key) if isinstance(section, dict) else None
    if isinstance(value, str) and value and "://" not in value:
        section[key] = _absolute(value, base)


def _absolute(path: str, base: Path) -> str:
    try:
        return str((base / Path(path).expanduser()).resolve())
    except (RuntimeError, ValueError, OSError) as error:
        raise InputError(f"{path!r} is not a usable path: {error}") from error


def _conform(config: Config) -> Config:
    if config.model not in MODELS:
        return config
    if (metric := config.objective.metric) not in (*METRICS, "acc", "val_acc", schema.AUTO):
        hint = f"choose from {', '.join(METRICS)}"
        raise InputError(f"objective.metric: {config.model} does not report {metric}; {hint}")
    builtin.require_known(config.space, MODELS[config.model].parameters, config.model)
    return config.model_copy(
        update={"space": builtin.conform(config.space, MODELS[config.model].parameters)}
    )


def _explain(problem: ErrorDetails) -> str:
    parts = [str(part) for part in problem["loc"]]
    in_range = len(parts) == 5 and parts[2] == "<range>"  # pydantic adds int or float
    key = ".".join(
        part for part in parts[: 4 if in_range else None] if part not in ("<range>", "<choice>")
    )
    kind, got = problem["type"], problem["input"]
    if kind == "extra_forbidden":
        known = _SECTIONS[parts[-2] if len(parts) > 1 else ""].model_fields
        hint = "put a space after the colon" if ":" in parts[-1] else suggestion(parts[-1], known)
        if parts[:2] == ["space", "class_weight"]:
            hint = "write the weights as {value: {cat: 1, dog: 5}}"
        text = f"no such key; {hint}"
    elif kind == "missing":
        text = "this key is required"
    elif kind == "value_error":
        text = str(problem["ctx"]["error"])
    elif kind == "literal_error":
        choices = str(problem["ctx"]["expected"]).replace(" or", ",").replace("'", "").split(", ")
        text = f"{got} is not known; {suggestion(str(got), choices)}"
    elif kind in ("model_type", "dict_type"):
        text = f"got {got!r}, but it should hold keys and values"
    else:
        rule = "Input should be a number" if in_range else problem["msg"]
        text = f"got {got!r}, but {rule.replace('Input', 'it').replace('a valid', 'a')}"
    return f"{key}: {text}".replace("a integer", "a whole number") if key else text
