"""A table of recorded curves, as a problem that any tuner can search."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from cluster.significance import ranks


class Table:
    """Each row has a column for each parameter, and `curve`: a validation loss for each epoch.

    Every tuner searches a number as its quantile in the column, which is uniform on the scale that
    the table was drawn on. Anything else is a choice.
    """

    def __init__(self, path: Path, every: int = 1) -> None:
        table = pq.read_table(path)
        self.name = path.stem
        curves = table["curve"].to_pylist() if "curve" in table.column_names else []
        if len({len(curve or ()) for curve in curves}) != 1 or not curves[0]:
            raise click.ClickException(f"{path} needs a column `curve`, of lists of one length")
        self.curves = np.array(curves, float)[:, ::-every][:, ::-1]
        self.epochs: int = self.curves.shape[1]
        self.choices: dict[str, int] = {}  # how many values each has
        self._columns: dict[str, NDArray[Any]] = {}
        for name in (name for name in table.column_names if name != "curve"):
            column = table[name]
            if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
                self._columns[name] = ranks(column.to_numpy()) / len(column)
            else:
                values = list(map(str, column.to_pylist()))
                kinds, self._columns[name] = np.unique(values, return_inverse=True)
                self.choices[name] = len(kinds)
        self.numbers = [name for name in self._columns if name not in self.choices]

    def distances(self, point: Mapping[str, Any]) -> NDArray[np.float64]:
        apart = np.zeros(len(self.curves))
        for name, column in self._columns.items():
            apart += column != point[name] if name in self.choices else (column - point[name]) ** 2
        return apart


def tables_in(folder: Path, every: int = 1) -> list[Table]:
    if not (paths := sorted(folder.glob("*.parquet"))):
        raise click.ClickException(f"{folder} holds no Parquet file")
    return [Table(path, every) for path in paths]


class Rows:
    """Gives each proposal the nearest row that no earlier one got, so none is wasted."""

    def __init__(self, table: Table) -> None:
        self._table, self._taken = table, np.zeros(len(table.curves), int)

    def curve_for(self, point: Mapping[str, Any]) -> NDArray[np.float64]:
        free = self._taken == self._taken.min()
        row = np.where(free, self._table.distances(point), np.inf).argmin()
        self._taken[row] += 1
        curve: NDArray[np.float64] = self._table.curves[row]
        return curve
