"""Values and scores as people read them, in the terminal and in the report."""

import json
from typing import Any


def shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def score(number: float | None) -> str:
    if number is None:
        return "-"
    return f"{number:.4f}" if 0.01 <= abs(number) < 1e5 else f"{number:.4g}"
