"""The source for a Parquet file or folder: each pass reads the used columns, piece by piece."""

import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from linform.arrays import Indices
from linform.data.alignment import align, is_common_weight, subset_positions, true_rows
from linform.data.arrow_columns import from_arrow, pa
from linform.data.column_types import ColumnType
from linform.data.columns import LOST_ORDER, Values
from linform.data.parquet_files import ParquetDataset
from linform.data.pickled import PickledSource
from linform.data.source import PEEK_ROWS, PerRow, Source, added_name, first_found, side_by_side
from linform.data.table import Table
from linform.errors import DataError
from linform.progress import track

T = TypeVar("T")

#: The values in one partition, so that wide and narrow data take the same memory.
PARTITION_CELLS = 2**21
_FEWEST_ROWS = 4096


class ParquetSource(Source):
    """Holds two partitions at a time: the one in use, and the next one, which a thread reads.

    Data that is no larger than one partition is read only once.
    """

    def __init__(self, path: Path) -> None:
        self._files = ParquetDataset(path)
        self._types: dict[str, Any] = {}
        self._added: dict[str, pd.Series] = {}
        self._size = _FEWEST_ROWS
        # A subset is a boolean column, or else positions, as given and as sorted.
        self._mask: str | None = None
        self._chosen: Indices | None = None
        self._sorted: Indices | None = None
        self._kept: list[Table] | None = None

    def __getstate__(self) -> dict[str, Any]:
        # Also what ``copy`` uses, so that a new selection reads its own columns.
        return self.__dict__ | {"_kept": None}

    @property
    def columns(self) -> Sequence[str]:
        return self._files.names

    def select(self, names: Sequence[str], subset: Any = None) -> Self:
        selection = copy(self)
        selection._types = self._types_of(names)
        selection._size = max(_FEWEST_ROWS, PARTITION_CELLS // max(len(names), 8))
        if subset is None:
            return selection
        selection._added = {}
        selection._mask = selection._chosen = selection._sorted = None
        if isinstance(subset, str):
            self._require([subset], "subset")
            selection._mask = subset
        else:
            selection._chosen = subset_positions(subset, self._index_for("subset", subset))
            selection._sorted = np.sort(selection._chosen)
        return selection

    def with_column(self, role: str, values: Any) -> tuple[Self, str]:
        extended = copy(self)
        if isinstance(values, str):
            if values not in self._added:
                self._require([values], role)
                extended._types = self._types | self._types_of([values])
            return extended, values
        column = align(role, values, self._index_for(role, values), self._chosen)
        if self._chosen is not None:
            column = column.take(np.argsort(self._chosen, kind="stable"))
        name = added_name(role, [*self._types, *self._added])
        extended._added = {**self._added, name: column}
        return extended, name

    def tables(self) -> Iterator[Table]:
        if not self._is_small:
            return _read_ahead(self._tables())
        if self._kept is None:
            self._kept = list(self._tables())
        else:
            self._files.check_unchanged()
        return iter(self._kept)

    def first(self, find: Callable[[Table], T | None]) -> T | None:
        # The first partition nearly always answers, so the next one is not read ahead.
        return first_found(map(find, self.tables() if self._is_small else self._tables()))

    def reduce(self, summarise: Callable[[Table], T], merge: Callable[[T, T], T]) -> T:
        # Merged as a balanced tree, rounding grows with the logarithm of the partitions.
        subtrees: list[T] = []
        for count, summary in enumerate(map(summarise, self._pass()), 1):
            while count % 2 == 0:
                summary = merge(subtrees.pop(), summary)
                count //= 2
            subtrees.append(summary)
        return functools.reduce(merge, subtrees)

    def per_row(self, compute: PerRow, numbered: bool = True) -> Any:
        results = list(map(compute, self._pass()))
        filled = [result for result in results if len(result)] or results[:1]
        # Joining copies the columns, which Arrow hands over read-only.
        return pd.concat(filled) if len(filled) > 1 else filled[0].copy()

    def augmented(self, compute: PerRow, numbered: bool = True) -> Any:
        # One pass reads every column, in the partitions that the other passes have.
        everything = copy(self)
        everything._types = self._types_of(self.columns)
        return everything.per_row(lambda table: side_by_side(self._own(table), compute(table)))

    @property
    def refers_to_files(self) -> bool:
        return not self._added

    def holding(self, table: Table, rows: Indices | None, lengths: Sequence[int]) -> Source:
        return PickledSource(table, self.columns, len(table))

    def peek(self) -> pd.DataFrame:
        return self._files.head(PEEK_ROWS)

    def frame(self) -> pd.DataFrame:
        return self.select(self.columns).per_row(self._own)

    def _own(self, table: Table) -> pd.DataFrame:
        """Without the columns that were given beside the data."""
        columns = {name: table.columns[name] for name in self.columns}
        return pd.DataFrame(columns, table.index, copy=False)

    def _declared_types(self) -> dict[str, ColumnType]:
        no_rows, notes = pd.RangeIndex(0), self._files.notes
        return {
            name: ColumnType.of(from_arrow(pa.chunked_array([], kind), no_rows, name))
            for name, kind in self._types.items()
            if _is_number_or_text(kind) and not notes.is_categorical(name)
        }

    @property
    def _is_small(self) -> bool:
        return self._files.rows <= self._size

    def _types_of(self, names: Sequence[str]) -> dict[str, Any]:
        self._require(names)
        return {name: self._files.type_of(name) for name in names}

    def _pass(self) -> Iterator[Table]:
        return track(self.tables(), "Reading Parquet", self._files.count_pieces(self._size))

    def _index_for(self, role: str, values: Any) -> pd.Index:
        """Every row's label, to match values that were given beside the data."""
        is_labelled = self._files.labelled and isinstance(values, pd.Series)
        if self._files.regrouped and not (is_labelled or is_common_weight(role, values)):
            raise DataError(
                f"{role} cannot be matched with the rows, which lost their order when they were "
                "sorted into key=value folders. Store it as a column, and give that column's name."
            )
        first, *others = (index for index, _ in self._files.pieces({}, self._size))
        return first.append(others)

    def _tables(self) -> Iterator[Table]:
        mask, start = self._mask, 0
        types = self._types if mask is None else self._types | self._types_of([mask])
        for number, (index, columns) in enumerate(self._files.pieces(types, self._size)):
            converted = {name: self._convert(columns[name], index, name) for name in self._types}
            table = Table(converted, index, number)
            low, high = start, start + len(index)
            if self._sorted is not None:
                low, high = np.searchsorted(self._sorted, [low, high])
                table = table.take(self._sorted[low:high] - start)
            for name, values in self._added.items():
                table = table.with_column(name, values.iloc[low:high])
            if mask is not None:
                table = table.take(true_rows(from_arrow(columns[mask], index, mask), mask))
            yield table
            start += len(index)

    def _convert(self, column: Any, index: pd.Index, name: str) -> Values:
        values = self._files.notes.restored(column, index, name)
        if self._files.notes.is_categorical(name) and not pa.types.is_dictionary(column.type):
            # Parquet keeps categories of text only. Of the others, pandas leaves just a note.
            values = pd.Series(values, index, name=name).astype("category")
            values.attrs[LOST_ORDER] = self._files.notes.is_ordered(name)
        return values


def _is_number_or_text(kind: Any) -> bool:
    is_text = pa.types.is_string(kind) or pa.types.is_large_string(kind)
    return bool(is_text or pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _read_ahead(tables: Iterator[Table]) -> Iterator[Table]:
    with ThreadPoolExecutor(1, "linform-parquet") as reader:
        table = next(tables, None)
        while table is not None:
            following = reader.submit(next, tables, None)
            yield table
            table = following.result()
