"""Numbers and booleans that were typed in quotes. Any other value is returned as it is."""

import math
import re
from collections.abc import Sequence
from typing import Any

_WHOLE = re.compile(r"[-+]?[0-9]{1,100}")
_DECIMAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


def number(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if _WHOLE.fullmatch(text := value.strip()):
        return int(text)
    return float(text) if _DECIMAL.fullmatch(text) and math.isfinite(float(text)) else value


def boolean(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return {"true": True, "false": False}.get(value.strip().lower(), value)


def like(options: Sequence[Any], value: Any) -> Any:
    """As a number or boolean if some option is one, unless another is text that reads as one."""
    for read, kinds in ((number, (int, float)), (boolean, (bool,))):
        is_ambiguous = any(isinstance(option, str) and read(option) != option for option in options)
        if not is_ambiguous and any(type(option) in kinds for option in options):
            value = read(value)
    return value
