"""The sources for Arrow tables and polars frames. Only the used columns are converted."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from linform.data.arrow_columns import PandasNotes, from_arrow, pa
from linform.data.columns import Values
from linform.data.memory import MemorySource
from linform.data.source import PEEK_ROWS


class ArrowSource(MemorySource):
    """An Arrow table or record batch, on the pandas index that it may have stored."""

    def __init__(self, table: Any) -> None:
        self._notes = PandasNotes(table.schema)
        names = [name for name in table.column_names if name not in self._notes.index_fields]
        super().__init__(pa.table(table) if isinstance(table, pa.RecordBatch) else table, names)

    def peek(self) -> pd.DataFrame:
        return self._data.slice(0, PEEK_ROWS).to_pandas()

    def _freeze(self, names: Sequence[str]) -> None:
        notes, table = self._notes, self._data
        index = notes.stored_index(table) if notes.index_fields else notes.noted_range(len(table))
        self._index = pd.RangeIndex(len(table)) if index is None else index

    def _read(self, names: Sequence[str]) -> dict[str, Values]:
        return {name: from_arrow(self._data.column(name), self._index, name) for name in names}

    def _whole(self) -> pd.DataFrame:
        return self._data.to_pandas()


class PolarsSource(MemorySource):
    """A polars DataFrame. Its rows are numbered from 0."""

    def __init__(self, frame: Any) -> None:
        super().__init__(frame, frame.columns)

    def peek(self) -> pd.DataFrame:
        return self._data.head(PEEK_ROWS).to_pandas()

    def _freeze(self, names: Sequence[str]) -> None:
        self._data = self._data.clone()
        self._index = pd.RangeIndex(self._data.height)

    def _read(self, names: Sequence[str]) -> dict[str, Values]:
        return {name: self._convert(self._data.get_column(name)) for name in names}

    def _whole(self) -> pd.DataFrame:
        return self._data.to_pandas()

    def _convert(self, series: Any) -> Values:
        kind = series.dtype.base_type().__name__
        if kind in ("Object", "Int128", "UInt128"):  # Arrow has no such types.
            return pd.Series(series.to_list(), self._index, object, series.name)
        values: Any = from_arrow(pa.chunked_array([series.to_arrow()]), self._index, series.name)
        if kind == "Categorical":
            # Unlike an Enum's, its levels stand in the order in which polars happened to meet them.
            return values.cat.reorder_categories(values.cat.categories.sort_values())
        return values
