"""The source for data that is already in memory."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from typing import Any, Self, TypeVar

import pandas as pd

from linform.arrays import Indices
from linform.data.alignment import align, subset_positions, true_rows
from linform.data.columns import Values, is_plain
from linform.data.misreading import repeated_headers, shifted_columns, total_rows
from linform.data.source import PEEK_ROWS, PerRow, Source, added_name
from linform.data.table import Table
from linform.errors import DataError, LinformWarning

T = TypeVar("T")

_COPY_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3


class MemorySource(Source):
    """A pandas DataFrame, as a single partition.

    Other containers override ``peek``, ``_freeze``, ``_read`` and ``_whole``.
    """

    in_memory = True
    table: Table
    _index: pd.Index

    def __init__(self, data: Any, names: Sequence[str] | None = None) -> None:
        self._data = data
        self._names = list(map(str, data.columns.tolist()) if names is None else names)
        self._held: dict[str, Values] = {}
        self._added: dict[str, Values] = {}
        self._chosen: Indices | None = None
        self._frozen = False

    @property
    def columns(self) -> Sequence[str]:
        return self._names

    def select(self, names: Sequence[str], subset: Any = None) -> Self:
        self._require(names)
        selection = copy(self)
        if not self._frozen:
            selection._freeze(names)
            selection._frozen = True
        table = selection._table(names)
        if subset is not None:
            selection._added = {}
            selection._chosen = selection._positions(subset)
        if selection._chosen is not None:
            table = table.take(selection._chosen)
        for name, values in selection._added.items():
            table = table.with_column(name, values)
        selection.table = table
        return selection

    def with_column(self, role: str, values: Any) -> tuple[Self, str]:
        if isinstance(values, str) and values in self.table.columns:
            return self, values
        extended = copy(self)
        if isinstance(values, str):
            self._require([values], role)
            name, table = values, extended._table([values])
            column = (table if self._chosen is None else table.take(self._chosen)).columns[name]
        else:
            name = added_name(role, self.table.columns)
            column = align(role, values, self._index, self._chosen)
        extended._added = {**self._added, name: column}
        extended.table = self.table.with_column(name, column)
        return extended, name

    def tables(self) -> Iterable[Table]:
        return (self.table,)

    def reduce(self, summarise: Callable[[Table], T], merge: Callable[[T, T], T]) -> T:
        return summarise(self.table)

    def per_row(self, compute: PerRow, numbered: bool = True) -> Any:
        return compute(self.table)

    def doubts(self) -> tuple[LinformWarning, ...]:
        return (
            *total_rows(self.table, self.frame),
            *repeated_headers(list(self.table.columns), self._names),
            *(shifted_columns(self._data) if isinstance(self._data, pd.DataFrame) else ()),
        )

    def peek(self) -> pd.DataFrame:
        return self._data.head(PEEK_ROWS)

    def frame(self) -> pd.DataFrame:
        whole = self._whole()
        return whole if self._chosen is None else whole.take(self._chosen)

    def _positions(self, subset: Any) -> Indices:
        if not isinstance(subset, str):
            picked = subset(self._whole()) if callable(subset) else subset
            return subset_positions(picked, self._index)
        if subset not in self._names and set(subset) & set("<>="):
            raise DataError(
                f"As text, subset must name a column. For a condition, pass data.eval({subset!r})."
            )
        self._require([subset], "subset")
        return true_rows(self._table([subset]).values(subset), subset)

    def _table(self, names: Sequence[str]) -> Table:
        """These columns of all rows. Each is read once, and held from then on."""
        self._held = self._held | self._read([name for name in names if name not in self._held])
        return Table({name: self._held[name] for name in names}, self._index)

    def _freeze(self, names: Sequence[str]) -> None:
        """Part from the caller's container, and settle the index."""
        # While this copy lives, pandas 3 leaves the arrays as they are. It also keeps the
        # unused columns within reach, for clusters, groups and ``augment``.
        self._data = self._data.copy(deep=False)
        if not _COPY_ON_WRITE:
            self._data.index, self._data.columns = (axis.copy() for axis in self._data.axes)
        self._index = self._data.index

    def _read(self, names: Sequence[str]) -> dict[str, Values]:
        places = {name: place for place, name in enumerate(self._names)}
        columns = {}
        for name in names:
            # The public ways all build a Series, which costs more than a small fit's arithmetic.
            values = self._data._get_column_array(places[name])
            if is_plain(values):
                values = values.view()
                values.setflags(write=False)
            else:
                values = self._data[self._data.columns[places[name]]]
            columns[name] = values if _COPY_ON_WRITE else values.copy()
        return columns

    def _whole(self) -> pd.DataFrame:
        """Every row and column, for the caller to keep."""
        whole = self._data.copy(deep=not _COPY_ON_WRITE)
        if not _COPY_ON_WRITE:
            for name, values in self._held.items():
                whole.isetitem(self._names.index(name), values.copy())
        return whole
