"""The source for a dict of columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from linform.data.alignment import align
from linform.data.columns import Values
from linform.data.memory import MemorySource
from linform.errors import DataError, listing


class MappingSource(MemorySource):
    """Lists, arrays and Series by name. A scalar stands for every row, a matrix for several columns.

    The frame is built when the used columns are known, since they decide its length.
    """

    def __init__(self, columns: Mapping[Any, Any]) -> None:
        self._given = {str(name): values for name, values in columns.items()}
        self._names = list(self._given)
        self._matrices: dict[str, Values] = {}
        self._chosen = None

    def select(self, names: Sequence[str], subset: Any = None) -> MemorySource:
        index = self._index(names or self._names)
        columns = {}
        for name, values in self._given.items():
            if name not in names and _length(values) != len(index):
                continue
            if getattr(values, "ndim", 1) > 1:
                self._matrices[name] = np.array(values, np.float64) if name in names else values
            elif isinstance(values, pd.Series) and name in names:
                columns[name] = align(f"Column {name!r}", values, index)
            elif not isinstance(values, pd.Series) or values.index.equals(index):
                columns[name] = values
        MemorySource.__init__(self, pd.DataFrame(columns, index, copy=True))
        self._given = {}
        return super().select(names, subset)

    def peek(self) -> pd.DataFrame:
        return pd.DataFrame(columns=self._names)

    def _index(self, names: Sequence[str]) -> pd.Index:
        given = [self._given[name] for name in names]
        lengths = {name: n for name in names if (n := _length(self._given[name])) is not None}
        if len(set(lengths.values())) > 1:
            found = listing(f"{name} has {length}" for name, length in lengths.items())
            raise DataError(f"The columns must have the same length, but {found}.")
        labelled = (values.index for values in given if isinstance(values, pd.Series))
        return next(labelled, pd.RangeIndex(next(iter(lengths.values()), 1)))

    def _read(self, names: Sequence[str]) -> dict[str, Values]:
        return {name: self._matrices.get(name) for name in names} | super()._read(
            [name for name in names if name not in self._matrices]
        )

    def _snapshot(self) -> pd.DataFrame:
        return self._frame


def _length(values: Any) -> int | None:
    return len(values) if pd.api.types.is_list_like(values) else None
