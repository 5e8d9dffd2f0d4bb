"""A table of recorded curves, as a problem that any tuner can search."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from cluster.analysis.significance import ranks
from trainables.errors import InputError


class Table:
    """Each row has a column for each parameter, and `curve`: a validation loss for each epoch.

    Every tuner searches a number as its quantile in the column, which is uniform on the scale that
    the table was drawn on. Anything else is a choice.
    """

    def __init__(self, path: Path, every: int = 1) -> None:
        try:
            table = pq.read_table(path)
            curves = np.array(table["curve"].to_pylist(), float)[:, ::-every][:, ::-1]
        except (IndexError, KeyError, ValueError) as error:
            raise InputError(
                f"{path} must be Parquet, with a column `curve` of lists of numbers of one length"
            ) from error
        self.name, self.curves = path.stem, np.where(np.isfinite(curves), curves, np.nan)
        self.epochs: int = curves.shape[1]
        # pandas saves its index as a column, and that of a sorted table would leak the ranking.
        names = [n for n in table.column_names if n != "curve" and not n.startswith("__index_")]
        if not names or np.isnan(self.curves).all():
            raise InputError(f"{path} needs a parameter's column, and a finite loss")
        self.choices: dict[str, int] = {}  # how many values each has
        self._columns: dict[str, NDArray[Any]] = {}
        for title in names:
            name, column = title.replace("/", "_"), table[title]  # tuners take a slash for nesting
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
        raise InputError(f"{folder} holds no Parquet file")
    return [Table(path, every) for path in paths]


class Rows:
    """Gives each proposal the nearest row of those given least often, so none is wasted."""

    def __init__(self, table: Table) -> None:
        self._table, self._taken = table, np.zeros(len(table.curves), int)

    def curve_for(self, point: Mapping[str, Any]) -> NDArray[np.float64]:
        free = self._taken == self._taken.min()
        row = np.where(free, self._table.distances(point), np.inf).argmin()
        self._taken[row] += 1
        curve: NDArray[np.float64] = self._table.curves[row]
        return curve
