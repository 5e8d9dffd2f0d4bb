"""A table of recorded curves, as a problem that any tuner can search."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from cluster.search.ranks import ranks
from scripts.simulation.problem import Curve, Trainer
from trainables.errors import InputError

_RESULTS = ("curve", "seconds")


class Table:
    """Each row has a column for each parameter, and `curve`: a validation loss for each epoch.

    An optional column, `seconds`, has what each epoch took: a list, or one number for all.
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
        self.seconds = _seconds(path, table, every) if "seconds" in table.column_names else None
        # pandas saves its index as a column, and that of a sorted table would leak the ranking.
        names = [n for n in table.column_names if n not in _RESULTS and "__index_" not in n]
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

    def trainer(self, seed: int) -> Trainer:
        """Gives each point the nearest row of those given least often, so none is wasted."""
        taken = np.zeros(len(self.curves), int)

        def train(point: Mapping[str, Any]) -> Curve:
            row = np.where(taken == taken.min(), self._distances(point), np.inf).argmin()
            taken[row] += 1
            return Curve(self.curves[row], None if self.seconds is None else self.seconds[row])

        return train

    def _distances(self, point: Mapping[str, Any]) -> NDArray[np.float64]:
        apart = np.zeros(len(self.curves))
        for name, column in self._columns.items():
            apart += column != point[name] if name in self.choices else (column - point[name]) ** 2
        return apart


def _seconds(path: Path, table: pa.Table, every: int) -> NDArray[np.float64]:
    """Each epoch's time as a multiple of the mean, with `every` epochs counted as one."""
    rows, epochs = len(table), len(table["curve"][0])
    problem = f"{path}: `seconds` must hold a time above 0 for each epoch of `curve`"
    try:
        given = np.array(table["seconds"].to_pylist(), float).reshape(rows, -1)
        seconds = np.broadcast_to(given, (rows, epochs))
    except ValueError as error:
        raise InputError(problem) from error
    if not (seconds > 0).all():
        raise InputError(problem)
    elapsed = seconds.cumsum(axis=1)[:, ::-every][:, ::-1]
    joined = np.diff(elapsed, prepend=0)
    return np.asarray(joined / joined.mean())


def tables_in(folder: Path, every: int = 1) -> list[Table]:
    if not (paths := sorted(folder.glob("*.parquet"))):
        raise InputError(f"{folder} holds no Parquet file")
    return [Table(path, every) for path in paths]
