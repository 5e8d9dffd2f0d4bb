"""YAML 1.2, within limits. Under 1.1, `1e-4` would be a string and `no` would be false."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.constructor import DuplicateKeyError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from cluster.config import pasted
from trainables.errors import InputError

MOST_BYTES = 64 * 1024
MOST_DEPTH = 20
MOST_VALUES = 50_000
_HINTS = (("\\t", "indent with spaces, not tabs"), ("'`'", "delete any lines of ``` around it"))


class _PlainData(SafeConstructor):
    def finite_float(self, node: Any) -> float:
        if not math.isfinite(number := self.construct_yaml_float(node)):
            raise InputError(
                f"line {node.start_mark.line + 1}: {node.value} is not a finite number"
            )
        return float(number)


# A study named 2027-01-02 is text.
_PlainData.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)
_PlainData.add_constructor("tag:yaml.org,2002:float", _PlainData.finite_float)


def parse(text: bytes | str, folder: Path = Path()) -> Any:
    """`folder` is where the paths in it start from."""
    if len(text) > MOST_BYTES:
        raise InputError(f"it is over the limit of {MOST_BYTES // 1024} KiB for a config")
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _PlainData
    try:
        _check_shape(text)
        if pasted.has_any(decoded := _decoded(text)):
            pasted.check(_events(text), decoded, folder)
        # Through JSON, so that keys are text and an alias shares nothing with its anchor.
        return json.loads(json.dumps(yaml.load(text)))
    except DuplicateKeyError as error:
        key = str(error.problem).split('"')[1]
        raise InputError(f"{_line(error)}: {key} is given twice; keep one") from error
    except MarkedYAMLError as error:
        if cause := pasted.cause_of_bad_yaml(_decoded(text)):
            raise InputError(cause) from error
        hint = next((f"; {hint}" for sign, hint in _HINTS if sign in str(error.problem)), "")
        raise InputError(f"{_line(error)}: not valid YAML: {error.problem}{hint}") from error
    except ReaderError as error:
        raise InputError(f"byte {error.position} is not text; save the file as UTF-8") from error
    except (YAMLError, TypeError, ValueError) as error:
        raise InputError(
            f"it holds more than text, numbers, lists and mappings: {error}"
        ) from error


def pasted_cause(text: bytes, message: str) -> str | None:
    """The line of a pasted character in the value that an error's message is about, if any."""
    return pasted.cause_of_refusal(_events(text), _decoded(text), message)


def _decoded(text: bytes | str) -> str:
    return text if isinstance(text, str) else text.decode(json.detect_encoding(text), "replace")


def _events(text: bytes | str) -> Any:
    return YAML(typ="safe", pure=True).parse(text)


def _line(error: MarkedYAMLError) -> str:
    return f"line {(error.problem_mark or error.context_mark).line + 1}"


@dataclass
class _OpenCollection:
    """A list or mapping whose end the parser has not reached yet."""

    anchor: str | None
    values_before: int
    deepest_level: int


def _check_shape(text: bytes | str) -> None:
    """Measure the document as its aliases would expand it, before anything is built."""
    anchors: dict[str | None, tuple[int, int]] = {}  # values and depth under each anchor
    stack: list[_OpenCollection] = []
    total = 0
    for event in _events(text):
        level = len(stack)
        if isinstance(event, events.CollectionStartEvent):
            anchors[event.anchor] = (MOST_VALUES, 0)  # an alias inside its own anchor is endless
            level += 1
            stack.append(_OpenCollection(event.anchor, total, level))
            total += 1
        elif isinstance(event, events.CollectionEndEvent):
            closed = stack.pop()
            level = closed.deepest_level
            anchors[closed.anchor] = (total - closed.values_before, level - len(stack))
        elif isinstance(event, events.AliasEvent):
            values, depth = anchors.get(event.anchor, (1, 0))
            total += values
            level += depth
        elif isinstance(event, events.ScalarEvent):
            anchors[event.anchor] = (1 + len(event.value) // 100, 0)  # long text counts as several
            total += 1
        if stack:
            stack[-1].deepest_level = max(stack[-1].deepest_level, level)
        if level > MOST_DEPTH:
            raise InputError(f"it is nested over the limit of {MOST_DEPTH} levels")
        if total > MOST_VALUES:
            raise InputError(f"its aliases expand past the limit of {MOST_VALUES:,} values")
