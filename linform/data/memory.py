"""The source for data that is already in memory."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from linform.arrays import Indices
from linform.data.alignment import align, subset_positions, true_rows
from linform.data.columns import Values, is_plain
from linform.data.keeping import COPIED_CELLS, Seal
from linform.data.misreading import repeated_headers, shifted_columns, total_rows
from linform.data.source import PEEK_ROWS, PerRow, Source, added_name
from linform.data.table import Table
from linform.errors import DataError, LinformWarning

T = TypeVar("T")

COPY_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3


class MemorySource(Source):
    """A pandas DataFrame, as a single partition.

    Other containers override ``peek``, ``_freeze``, ``_read`` and ``_whole``.
    """

    in_memory = True
    table: Table
    _index: pd.Index

    def __init__(self, data: Any, names: Sequence[str] | None = None) -> None:
        self._data = data
        self._names = list(map(str, data.columns.to_numpy(object)) if names is None else names)
        self._held: dict[str, Values] = {}
        self._added: dict[str, Values] = {}
        self._seals: dict[str, Seal] = {}
        self._chosen: Indices | None = None
        self._frozen = False
        self._lasting = True

    @property
    def columns(self) -> Sequence[str]:
        return self._names

    def use_at_once(self) -> None:
        """Say that no unused column will be read later, so that none needs guarding from edits."""
        self._lasting = False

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
        self._check_seals(self._seals)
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
        fresh = [name for name in names if name not in self._held]
        if self._seals:
            self._check_seals(fresh)
        self._held = self._held | self._read(fresh)
        return Table({name: self._held[name] for name in names}, self._index)

    def _check_seals(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self._held and not self._seals.get(name, True):
                raise DataError(
                    f"Column {name!r} was edited after the model was made, and the model kept no "
                    "copy of it, since it is large and the formula does not use it. Make the "
                    "model again, from a copy of the data if you will edit it."
                )

    def _freeze(self, names: Sequence[str]) -> None:
        """Part from the caller's container, and settle the index."""
        # While this copy lives, pandas 3 leaves the arrays as they are. It also keeps the
        # unused columns within reach, for clusters, groups and ``augment``.
        self._data = self._data.copy(deep=False)
        if not COPY_ON_WRITE:
            self._data.index, self._data.columns = (axis.copy() for axis in self._data.axes)
            if self._lasting:
                self._guard_unused(set(names))
        self._index = self._data.index

    def _guard_unused(self, used: set[str]) -> None:
        unused = [place for place, name in enumerate(self._names) if name not in used]
        if unused and self._data.size <= COPIED_CELLS:
            self._data = self._data.copy()
            return
        self._seals, repeated = {}, self._data.columns.duplicated(keep=False)
        for place in unused:
            column = self._data.iloc[:, place]
            if isinstance(column.dtype, np.dtype) and not repeated[place]:
                self._seals[self._names[place]] = Seal(column.to_numpy())
            else:
                self._data.isetitem(place, column.array.copy())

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
            columns[name] = values if COPY_ON_WRITE else values.copy()
        return columns

    def _whole(self) -> pd.DataFrame:
        """Every row and column, for the caller to keep."""
        whole = self._data.copy(deep=not COPY_ON_WRITE)
        if not COPY_ON_WRITE:
            for name, values in self._held.items():
                whole.isetitem(self._names.index(name), values.copy())
        return whole
