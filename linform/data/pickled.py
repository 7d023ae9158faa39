"""The tables and sources that a pickle holds in place of the caller's data.

A dropped row keeps its place and its label, but its cells are blank. Further columns of booleans
record why it was dropped.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, Self

import numpy as np
import pandas as pd

from linform.arrays import Indices, Mask
from linform.data.alignment import align, as_series
from linform.data.columns import LOST_ORDER, Values, normalize
from linform.data.source import SingleTableSource, Source, added_name
from linform.data.table import Table
from linform.data.times import GIVEN_AS
from linform.errors import DataError

#: The column that marks the singletons, and how each of those that mark missing values starts.
SINGLETONS = "<dropped as a singleton>"
LACKING = "<dropped for lack of> "


def own_labels(index: pd.Index) -> pd.Index:
    """Without the levels and categories that only other rows had."""
    if isinstance(index, pd.MultiIndex):
        index = index.remove_unused_levels()
        return index.set_levels([*map(own_labels, index.levels)])
    return index.remove_unused_categories() if isinstance(index, pd.CategoricalIndex) else index


def own_values(values: Values, rows: Indices, blank: Mask, index: pd.Index) -> Values:
    """These ``rows`` of a column on their ``index``, missing where ``blank``, without ``attrs``."""
    if isinstance(values.dtype, pd.ArrowDtype) and values.dtype.name.startswith("dictionary"):
        values = normalize(values)  # as a Categorical, it can lose its unused levels
    cells: Any = values.array if isinstance(values, pd.Series) else values
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "fiub":
        # Left whole, an array is pickled once for both a model and its fit.
        numbers = np.asarray(values if len(rows) == len(values) else values.take(rows, axis=0))
        if not blank.any():
            return numbers
        if numbers.dtype.kind == "f" or numbers.ndim > 1:
            return np.where(blank, np.nan, numbers.T).T
        cells, rows = pd.array(numbers), np.arange(len(rows))  # floats would lose digits
    cells = cells.take(np.where(blank, -1, rows), allow_fill=True)
    own = pd.Series(cells, index, object if values.dtype == object else None)
    if isinstance(values, pd.Series):
        own.name = values.name
        own.attrs = {key: values.attrs[key] for key in values.attrs.keys() & {GIVEN_AS, LOST_ORDER}}
    return own


def own_categories(values: Any) -> Any:
    """Without the categories that only other rows had."""
    if not isinstance(values.dtype, pd.CategoricalDtype):
        return values
    trimmed = values.cat.remove_unused_categories()
    trimmed.attrs = values.attrs
    return trimmed


def own_series(values: Any) -> Any:
    """A Series without what it still knows of the frame that it was cut from."""
    if not isinstance(values, pd.Series):
        return values
    every, none = np.arange(len(values)), np.zeros(len(values), bool)
    index = own_labels(values.index)
    own = own_categories(own_values(values, every, none, index))
    return own if isinstance(own, pd.Series) else pd.Series(own, index, name=values.name)


def with_blanks_filled(table: Table, blank: Mask) -> Table:
    """With a real row in place of each ``blank`` one, since a caller's code may take no gaps."""
    rows = np.where(blank, blank.argmin(), np.arange(len(table)))
    columns = {
        name: values.set_axis(table.index) if isinstance(values, pd.Series) else values
        for name, values in table.take(rows).columns.items()
    }
    return Table(columns, table.index, table.number)


def blank_rows(table: Table) -> Mask | None:
    """The dropped rows of a pickle's table. None for any other table."""
    if SINGLETONS not in table.columns or not len(table):
        return None
    blank: Mask = np.logical_or.reduce([table.values(SINGLETONS), *recorded_gaps(table).values()])
    return blank


def recorded_gaps(table: Table) -> Mapping[str, Mask]:
    """In a pickle's table, the rows that lacked each column."""
    names = (name for name in table.columns if name.startswith(LACKING))
    return {name.removeprefix(LACKING): np.asarray(table.values(name)) for name in names}


class PickledSource(SingleTableSource):
    """One table, which nobody can edit.

    Attributes
    ----------
    names
        Those of its columns that are the data's own, and were not given beside it.
    n_rows, positions
        The length of the original data, and where the table's rows stood in it. None for all.
    """

    def __init__(
        self, table: Table, names: Sequence[str], n_rows: int, positions: Indices | None = None
    ) -> None:
        self.table, self.n_rows, self.positions = table, n_rows, positions
        self.names = [name for name in names if name in table.columns]

    @property
    def columns(self) -> Sequence[str]:
        return self.names

    def holding(self, table: Table, rows: Indices | None, lengths: Sequence[int]) -> Source:
        positions = self.positions
        if rows is not None:
            positions = rows if positions is None else positions[rows]
        return PickledSource(table, self.names, self.n_rows, positions)

    def select(self, names: Sequence[str], subset: Any = None) -> Self:
        assert subset is None  # a model is made from the caller's data, never from this
        self._require(names)
        return self

    def with_column(self, role: str, values: Any) -> tuple[Self, str]:
        if isinstance(values, str):
            self._require([values], role)
            return self, values
        if not isinstance(values, pd.Series | pd.DataFrame):
            values = as_series(role, values).array
            if self.positions is not None and len(values) == self.n_rows:
                values = values.take(self.positions)
        extended, name = copy(self), added_name(role, self.table.columns)
        extended.table = self.table.with_column(name, align(role, values, self.table.index))
        return extended, name

    def frame(self) -> pd.DataFrame:
        columns = {name: self.table.columns[name] for name in self.names}
        flat = {name: values for name, values in columns.items() if values.ndim == 1}
        return pd.DataFrame(flat, self.table.index, copy=True)

    def _require(self, names: Sequence[str], role: str = "The formula") -> None:
        for name in names:
            if name not in self.table.columns:
                raise DataError(
                    f"{role} names the column {name!r}, but a pickled or copied model keeps only "
                    f"the columns that it used. Pass the values themselves: data[{name!r}]."
                )


class LostSource(PickledSource):
    """Stands for rows that a pickle could not hold. Whatever needs them is told the ``reason``."""

    def __init__(self, reason: str) -> None:
        self.names, self.positions, self._reason = [], None, reason

    @property
    def table(self) -> Table:  # type: ignore[override]
        raise DataError(self._reason)
