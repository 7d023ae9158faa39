"""The sources for Arrow tables and polars frames. Only the used columns are converted.

Either may share its memory with a pandas frame or an array, which the caller can edit. So a small
one is copied whole, since any column may be named later, as clusters or groups.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from linform.data.arrow_columns import (
    WriterNotes,
    from_arrow,
    from_polars,
    has_arrow_type,
    has_pandas_levels,
    pa,
)
from linform.data.columns import Values
from linform.data.memory import SMALL_CELLS, MemorySource
from linform.data.source import PEEK_ROWS


class ArrowSource(MemorySource):
    """An Arrow table or record batch, on the pandas index that it may have stored."""

    _edited_in_place = False

    def __init__(self, table: Any) -> None:
        self._notes = WriterNotes(table.schema)
        names = [name for name in table.column_names if name not in self._notes.index_fields]
        super().__init__(pa.table(table) if isinstance(table, pa.RecordBatch) else table, names)

    def peek(self) -> pd.DataFrame:
        return _table_to_pandas(self._data.slice(0, PEEK_ROWS))

    def _freeze(self, names: Sequence[str]) -> None:
        if _is_copied(self._data, self._lasting):
            self._data = _own_table(self._data)
        notes, table = self._notes, self._data
        index = notes.stored_index(table) if notes.index_fields else notes.noted_range(len(table))
        self._index = pd.RangeIndex(len(table)) if index is None else index

    def _read(self, names: Sequence[str]) -> dict[str, Values]:
        return {name: self._notes.restored(self._data[name], self._index, name) for name in names}

    def _whole(self) -> pd.DataFrame:
        return _table_to_pandas(self._data)


class PolarsSource(MemorySource):
    """A polars DataFrame. Its rows are numbered from 0."""

    _edited_in_place = False

    def __init__(self, frame: Any) -> None:
        super().__init__(frame, frame.columns)

    def peek(self) -> pd.DataFrame:
        return _polars_to_pandas(self._data.head(PEEK_ROWS))

    def _freeze(self, names: Sequence[str]) -> None:
        frame = self._data
        self._data = (
            frame[np.arange(len(frame))] if _is_copied(frame, self._lasting) else frame.clone()
        )
        self._index = pd.RangeIndex(self._data.height)

    def _read(self, names: Sequence[str]) -> dict[str, Values]:
        return {name: from_polars(self._data.get_column(name), self._index) for name in names}

    def _whole(self) -> pd.DataFrame:
        return _polars_to_pandas(self._data)


def _is_copied(table: Any, lasting: bool) -> bool:
    rows, columns = table.shape
    return lasting and 0 < rows * columns <= SMALL_CELLS


def _own_table(table: Any) -> Any:
    """Arrow cannot ``take`` from every type, but it can join the pieces of any."""
    columns = [
        pa.chunked_array([pa.concat_arrays([c]) for c in column.chunks], column.type)
        for column in table.columns
    ]
    return pa.Table.from_arrays(columns, schema=table.schema)


def _table_to_pandas(table: Any) -> pd.DataFrame:
    odd = {}
    for place, field in enumerate(table.schema):
        if has_pandas_levels(field.type):
            odd[field.name] = from_arrow(table[place], pd.RangeIndex(len(table)), None).array
            table = table.set_column(place, field.name, pa.nulls(len(table)))
    return table.to_pandas().assign(**odd)


def _polars_to_pandas(frame: Any) -> pd.DataFrame:
    odd = {series.name: series.to_list() for series in frame if not has_arrow_type(series)}
    return frame.drop(*odd).to_pandas().assign(**odd)[frame.columns]
