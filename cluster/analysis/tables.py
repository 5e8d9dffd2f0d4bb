"""The leaderboard as a typed table, for CSV and Parquet."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cluster.analysis.leaderboard import Result

_FIXED_COLUMNS = {
    "trial": pa.int64(),
    "status": pa.string(),
    "score": pa.float64(),
    "spread": pa.float64(),
    "epochs": pa.int64(),
    "best_epoch": pa.int64(),
    "reason": pa.string(),
}
_FORMULA_STARTS = ("=", "+", "-", "@")


def table(results: Sequence[Result]) -> pa.Table:
    columns = {
        n: pa.array([getattr(r, n) for r in results], kind) for n, kind in _FIXED_COLUMNS.items()
    }
    parameters = parameter_columns(results)
    for name, column in parameters.items():
        title = name
        while title in columns or (title != name and title in parameters):
            title = f"params.{title}"
        columns[title] = column
    return pa.table(columns)


def parameter_columns(results: Sequence[Result]) -> dict[str, pa.Array]:
    names = {name: None for result in results for name in result.params}
    return {name: _typed([result.params.get(name) for result in results]) for name in names}


def _typed(values: list[Any]) -> pa.Array:
    """Values of several types, lists and mappings become text."""
    kinds = {type(value) for value in values if value is not None}
    fits = all(abs(value) <= 2**53 for value in values if type(value) is int)
    if fits and (kinds <= {int, float} or kinds in ({bool}, {str})):
        return pa.array(values, None if kinds else pa.string())
    return pa.array([v if v is None or isinstance(v, str) else json.dumps(v) for v in values])


def as_parquet(results: Sequence[Result]) -> bytes:
    content = io.BytesIO()
    pq.write_table(table(results), content)
    return content.getvalue()


def as_csv(results: Sequence[Result]) -> str:
    typed = table(results)
    rows = zip(*(column.to_pylist() for column in typed.columns), strict=True)
    return csv_text([typed.column_names, *rows])


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    """The value for CSV. Text that a spreadsheet would run as a formula gets a leading quote."""
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return f"'{value}"
    return json.dumps(value) if isinstance(value, bool) else value
