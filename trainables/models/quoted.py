"""Numbers and booleans that were typed in quotes. Any other value is returned as it is."""

import math
import re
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
