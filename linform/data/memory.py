"""The source for data that is already in memory."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from typing import Any, TypeVar

import pandas as pd

from linform.arrays import Indices
from linform.data.alignment import align, subset_positions
from linform.data.columns import Values
from linform.data.source import Source
from linform.data.table import Table
from linform.errors import DataError, listing

T = TypeVar("T")

_COPY_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3


class MemorySource(Source):
    """A pandas DataFrame, as a single partition."""

    in_memory = True
    table: Table

    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame
        self._labels = frame.columns.tolist()
        self._names = [str(label) for label in self._labels]
        self._chosen: Indices | None = None

    @property
    def columns(self) -> Sequence[str]:
        return self._names

    def select(self, names: Sequence[str], subset: Any = None) -> "MemorySource":
        # Unused columns stay within reach, for clusters, groups and ``augment``.
        selection = copy(self)
        selection._frame = self._snapshot()
        table = Table(selection._read(names), selection._frame.index)
        if subset is not None:
            given = self._column(subset, "subset") if isinstance(subset, str) else subset
            selection._chosen = subset_positions(given, table.index)
            table = table.take(selection._chosen)
        selection.table = table
        return selection

    def with_column(self, role: str, values: Any) -> tuple["MemorySource", str]:
        name = f"<{role}>"
        if isinstance(values, str):
            if values in self.table.columns:
                return self, values
            name, values = values, self._column(values, role)
        aligned = align(role, values, self._frame.index, self._chosen)
        extended = copy(self)
        extended.table = self.table.with_column(name, aligned)
        return extended, name

    def tables(self) -> Iterable[Table]:
        return (self.table,)

    def reduce(self, summarise: Callable[[Table], T], merge: Callable[[T, T], T]) -> T:
        return summarise(self.table)

    def per_row(self, compute: Callable[[Table], pd.DataFrame | pd.Series]) -> Any:
        return compute(self.table)

    def peek(self) -> pd.DataFrame:
        return self._frame.head(20)

    def frame(self) -> pd.DataFrame:
        return self._frame.copy() if self._chosen is None else self._frame.take(self._chosen)

    def _column(self, name: str, role: str) -> Values:
        if name not in self._names:
            raise DataError(
                f"{role} names the column {name!r}, which the data lacks. "
                f"Its columns are {listing(self._names, 12)}."
            )
        return self._read([name])[name]

    def _read(self, names: Sequence[str]) -> dict[str, Values]:
        labels = dict(zip(self._names, self._labels, strict=True))
        if len(labels) < len(self._names):
            for name in names:
                if self._names.count(name) > 1:
                    raise DataError(f"The data has several columns named {name!r}. Rename them.")
        return {name: self._frame[labels[name]] for name in names}

    def _snapshot(self) -> pd.DataFrame:
        return self._frame.copy(deep=not _COPY_ON_WRITE)
