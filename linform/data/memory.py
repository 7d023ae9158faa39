"""The source for data in memory, and how a model keeps the values that it was made with.

- Small data is copied, and so is any column that is not plain numbers or category codes.
- Large columns are not. Copy-on-write turns away pandas 3's own edits. Any other write to their
  memory shows in a checksum, and the model then refuses to read them.
- On pandas 2, and in a dict, ordinary edits are made in place. There the used columns are always
  copied, and the unused ones, which may be named later as clusters or groups, get the checksum.
"""

from collections.abc import Sequence
from copy import copy
from itertools import islice
from typing import Any, Self

import numpy as np
import pandas as pd

from linform.arrays import Indices
from linform.data.alignment import align, subset_positions, true_rows
from linform.data.changes import SharedArray, refuse_edited, refuse_moved
from linform.data.columns import Values, is_plain_type
from linform.data.misreading import repeated_headers, shifted_columns, total_rows
from linform.data.pickled import PickledSource
from linform.data.source import PEEK_ROWS, SingleTableSource, Source, added_name
from linform.data.table import Table
from linform.errors import DataError, LinformWarning

COPY_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3

#: Up to this many unused values, all are copied where edits are made in place.
COPIED_CELLS = 2**20
# Used columns that are this short, or this small in all, cost less to copy than to check.
_SHORT_ROWS = 4096
SMALL_CELLS = 2**17
# pandas hands out a group of columns in the time that it takes for this many single ones.
_FEW_COLUMNS = 16


class MemorySource(SingleTableSource):
    """A pandas DataFrame, as a single partition.

    Other containers override ``peek``, ``_freeze``, ``_read`` and ``_whole``.
    """

    #: Whether the caller's ordinary edits write to the arrays that the container holds.
    _edited_in_place = not COPY_ON_WRITE
    _index: pd.Index
    #: The frame's own column labels. `_freeze` may put numbers in their place.
    _header: pd.Index

    def __init__(self, data: Any, names: Sequence[str] | None = None) -> None:
        self._data = data
        self._names = list(map(str, data.columns.to_numpy(object) if names is None else names))
        # The columns that were read, at full length, and those given beside the data.
        self._held: dict[str, Values] = {}
        self._added: dict[str, Values] = {}
        # The caller's arrays: those that passes read, those that were copied, and the unused ones.
        self._shared: dict[str, SharedArray] = {}
        self._copied: dict[str, SharedArray] = {}
        self._shared_unused: dict[str, SharedArray] = {}
        self._chosen: Indices | None = None
        self._frozen = False
        self._lasting = True

    @property
    def columns(self) -> Sequence[str]:
        return self._names

    def use_at_once(self) -> None:
        self._lasting = False

    def select(self, names: Sequence[str], subset: Any = None) -> Self:
        self._require(names)
        selection = copy(self)
        if not self._frozen:
            selection._freeze(names)
            selection._frozen = True
        if subset is not None:
            selection._added = {}
            selection._chosen = selection._positions(subset)
        table = selection._selected(names)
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
            name, column = values, extended._selected([values]).columns[values]
        else:
            name = added_name(role, self.table.columns)
            column = align(role, values, self._index, self._chosen)
        extended._added = {**self._added, name: column}
        extended.table = self.table.with_column(name, column)
        return extended, name

    def require_unchanged(self, rows: Indices | None = None) -> None:
        refuse_edited(self._shared, rows)

    def holding(self, table: Table, rows: Indices | None, lengths: Sequence[int]) -> Source:
        whole = PickledSource(self.table, self._names, len(self._index), self._chosen)
        return whole.holding(table, rows, lengths)

    def misreadings(self) -> tuple[LinformWarning, ...]:
        is_frame = isinstance(self._data, pd.DataFrame)
        return (
            *total_rows(self.table, self.frame),
            *repeated_headers(list(self.table.columns), self._names),
            *(shifted_columns(self._data, self._names) if is_frame else ()),
        )

    def peek(self) -> pd.DataFrame:
        head = self._data.head(PEEK_ROWS)
        return head.set_axis(self._header, axis=1) if self._frozen else head

    def frame(self) -> pd.DataFrame:
        refuse_moved(self._shared | self._copied)
        refuse_edited(self._shared_unused)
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
        return true_rows(Table(self._read([subset]), self._index).values(subset), subset)

    def _selected(self, names: Sequence[str]) -> Table:
        """These columns of the chosen rows, guarded from later edits."""
        fresh = self._hold(names)
        guard = self._lasting and not self._edited_in_place
        watched = self._copy_or_watch(fresh, len(names)) if guard else []
        table = Table({name: self._held[name] for name in names}, self._index)
        if watched:
            self._shared = self._shared | _watch(table, watched)
        return table if self._chosen is None else table.take(self._chosen)

    def _copy_or_watch(self, fresh: dict[str, Values], n_used: int) -> list[str]:
        """Copy the columns that are cheap to copy or cannot be checked, and name the others."""
        n_rows = len(self._index)
        small = n_rows <= _SHORT_ROWS or n_rows * n_used <= SMALL_CELLS
        watched, copies, originals = [], {}, {}
        for name, values in fresh.items():
            if self._chosen is None:  # a subset is a copy already
                if not small and _holds_numbers(values):
                    watched.append(name)
                    continue
                copies[name] = values.copy()
            if isinstance(values, np.ndarray):
                originals[name] = SharedArray(values)
        self._held, self._copied = self._held | copies, self._copied | originals
        return watched

    def _hold(self, names: Sequence[str]) -> dict[str, Values]:
        """Read and return those of the columns that are not held yet. Each is read only once."""
        fresh = [name for name in names if name not in self._held]
        if not fresh:
            return {}
        if self._held:
            # If the rows have moved since, these columns would not match the held ones.
            refuse_moved(self._shared | self._copied)
        if unused := dict(self._shared_unused):
            refuse_edited({name: unused.pop(name) for name in fresh if name in unused})
            self._shared_unused = unused
        columns = self._read(fresh)
        self._held = self._held | columns
        return columns

    def _freeze(self, names: Sequence[str]) -> None:
        """Part from the caller's container, and settle the index."""
        if not self._lasting and len(self._data) <= _SHORT_ROWS:
            # A few rows that are read at once cost less to copy than their frame does.
            self._index, self._header = self._data.index.view(), self._data.columns
            self._edited_in_place = True
            return
        # While this copy lives, pandas 3 leaves the arrays as they are. It also keeps the
        # unused columns within reach, for clusters, groups and ``augment``.
        self._data = self._data.copy(deep=False)
        self._index, self._header = self._data.axes
        # pandas hands out a column faster by number than by name.
        self._data.columns = pd.RangeIndex.from_range(range(len(self._names)))
        if not COPY_ON_WRITE:
            self._index, self._header = self._index.copy(), self._header.copy()
            self._data.index = self._index
            if self._lasting:
                self._guard_unused(set(names))

    def _guard_unused(self, used: set[str]) -> None:
        unused = [place for place, name in enumerate(self._names) if name not in used]
        if unused and self._data.size <= COPIED_CELLS:
            self._data = self._data.copy()
            return
        self._shared_unused, repeated = {}, self._header.duplicated(keep=False)
        for place in unused:
            column = self._data.iloc[:, place]
            if isinstance(column.dtype, np.dtype) and not repeated[place]:
                shared = SharedArray.with_checksum(column.to_numpy())
                self._shared_unused[self._names[place]] = shared
            else:
                self._data.isetitem(place, column.array.copy())

    def _read(self, names: Sequence[str]) -> dict[str, Values]:
        """Whole columns. They are copies if edits are made in place, and else may be views."""
        places = {name: place for place, name in enumerate(self._names)}
        columns: dict[str, Values] = {}
        if len(names) > _FEW_COLUMNS and len(self._index) <= _SHORT_ROWS:
            columns = self._read_by_dtype({name: places[name] for name in names})
        if rest := {name: places[name] for name in names if name not in columns}:
            for name, series in self._read_singly(rest).items():
                if is_plain_type(series.dtype):
                    columns[name] = series.values
                else:
                    series.name = self._header[places[name]]  # for messages
                    columns[name] = series
        if self._edited_in_place:
            return {name: values.copy() for name, values in columns.items()}
        return columns

    def _read_singly(self, places: dict[str, int]) -> dict[str, pd.Series]:
        if (stop := max(places.values()) + 1) > len(places) + 1:
            labels = self._data.columns
            return {name: self._data[labels[place]] for name, place in places.items()}
        # With hardly a column to skip, going through them in turn is quicker.
        leading = [series for _, series in islice(self._data.items(), stop)]
        return {name: leading[place] for name, place in places.items()}

    def _read_by_dtype(self, places: dict[str, int]) -> dict[str, Values]:
        """The columns of plain numbers that share a type with several others, read together."""
        dtypes = self._data.dtypes.tolist()
        groups: dict[Any, list[str]] = {}
        for name, place in places.items():
            if is_plain_type(dtypes[place]):
                groups.setdefault(dtypes[place], []).append(name)
        columns: dict[str, Values] = {}
        for dtype, names in groups.items():
            wanted = [places[name] for name in names]
            if 2 * len(wanted) > len(dtypes) and _is_common_type(dtype, dtypes):
                # Converting a few columns too many costs far less than leaving them out.
                whole = self._data.to_numpy().T
                columns.update({name: whole[places[name]] for name in names})
            elif len(wanted) > _FEW_COLUMNS:
                matrix = self._data.take(wanted, axis=1).to_numpy()
                columns.update(zip(names, matrix.T, strict=True))
        return columns

    def _whole(self) -> pd.DataFrame:
        """Every row and column, for the caller to keep."""
        whole = self._data.copy(deep=not COPY_ON_WRITE)
        whole.columns = self._header.copy()
        for name, values in self._held.items():
            if name not in self._shared:  # the frame's own may have been edited since
                whole.isetitem(self._names.index(name), values.copy())
        return whole


def _is_common_type(dtype: Any, dtypes: list[Any]) -> bool:
    """Whether columns of these types, joined in one array, have this one."""
    promoted = dtypes.count(np.dtype(np.int64)) if dtype == np.float64 else 0
    return dtypes.count(dtype) + promoted == len(dtypes)


def _holds_numbers(values: Any) -> bool:
    """Whether a column travels as one array of numbers: its values, or a categorical's codes."""
    if isinstance(values, np.ndarray) or isinstance(values.dtype, pd.CategoricalDtype):
        return True
    return values.dtype.kind == "f" or (values.dtype.kind in "iub" and not values.hasnans)


def _watch(table: Table, names: list[str]) -> dict[str, SharedArray]:
    columns = {name: table.values(name) for name in names}
    plain = [name for name, values in columns.items() if isinstance(values, np.ndarray)]
    found = dict(zip(plain, table.checksums(plain), strict=True))
    return {
        name: SharedArray(values, found[name])
        if isinstance(values, np.ndarray)
        else SharedArray.with_checksum(values.array.codes)
        for name, values in columns.items()
    }
