"""The source that a pickle holds in place of data in memory: the used columns of the used rows."""

from collections.abc import Sequence
from copy import copy
from typing import Any, Self

import pandas as pd

from linform.arrays import Indices
from linform.data.alignment import align, as_series
from linform.data.columns import Values
from linform.data.source import SingleTableSource, added_name
from linform.data.table import Table
from linform.errors import DataError


class PickledSource(SingleTableSource):
    """One table, which nobody can edit.

    Attributes
    ----------
    names
        Those of its columns that are the data's own, and were not given beside it.
    n_rows, positions
        The length of the original data, and where the table's rows stood in it. None for all.
    refusal
        What to raise in place of a pass, if the data had been edited before it was pickled.
    """

    def __init__(
        self,
        table: Table,
        names: Sequence[str],
        n_rows: int,
        positions: Indices | None,
        refusal: str | None,
    ) -> None:
        self.table, self.names = table, names
        self.n_rows, self.positions, self.refusal = n_rows, positions, refusal

    @property
    def columns(self) -> Sequence[str]:
        return self.names

    def for_pickle(self, rows: Indices | None, keep_categories: bool) -> Self:
        kept = copy(self)
        if rows is not None:
            kept.table = self.table.take(rows)
            kept.positions = rows if self.positions is None else self.positions[rows]
        if kept.positions is not None:
            kept.table = _without_other_rows(kept.table, keep_categories)
        return kept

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

    def require_unchanged(self, rows: Indices | None = None) -> None:
        if self.refusal:
            raise DataError(self.refusal)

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


def _own_labels(index: pd.Index) -> pd.Index:
    if isinstance(index, pd.MultiIndex):
        index = index.remove_unused_levels()
        return index.set_levels([*map(_own_labels, index.levels)])
    return index.remove_unused_categories() if isinstance(index, pd.CategoricalIndex) else index


def _without_other_rows(table: Table, keep_categories: bool) -> Table:
    """Categories and the levels of an index still list the values of the rows that were left."""
    index = _own_labels(table.index)

    def trimmed(values: Values) -> Values:
        if not isinstance(values, pd.Series):
            return values
        if isinstance(values.dtype, pd.CategoricalDtype) and not keep_categories:
            values = values.cat.remove_unused_categories()
        return values.set_axis(index)

    return Table({name: trimmed(values) for name, values in table.columns.items()}, index)
