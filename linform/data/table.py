"""One partition of the data: some rows of the used columns, in memory."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from linform.arrays import Indices, Mask
from linform.data.changes import Checksum, checksums
from linform.data.columns import Values, missing_mask, normalize


class Table:
    """Columns that share an index, each converted when it is first read.

    Attributes
    ----------
    number
        The partition's place in its source, from 0. It is the same in every pass.
    memo
        What passes have worked out about these rows. A table in memory lives as long as its
        model, so that work is done once. A streamed table takes it along when it goes.
    """

    def __init__(self, columns: Mapping[str, Values], index: pd.Index, number: int = 0) -> None:
        self.columns = columns
        self.index = index
        self.number = number
        self._length = len(index)
        self.memo: dict[Hashable, Any] = {}
        self._values: dict[str, Values] = {}
        self._missing: dict[str, Mask | None] = {}

    def __len__(self) -> int:
        return self._length

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self.columns, self.index, self.number)

    def values(self, name: str) -> Values:
        if name not in self._values:
            column = self.columns[name]
            self._values[name] = column if isinstance(column, np.ndarray) else normalize(column)
        return self._values[name]

    def missing(self, name: str) -> Mask | None:
        if name not in self._missing:
            self._missing[name] = missing_mask(self.values(name))
        return self._missing[name]

    def checksums(self, names: Sequence[str]) -> list[Checksum]:
        """Of columns of numbers. One without gaps is then spared the search for missing values."""
        found = checksums([np.asarray(self.values(name)) for name in names])
        whole = (name for name, each in zip(names, found, strict=True) if not each.gaps)
        self._missing |= dict.fromkeys(whole)
        return found

    def take(self, positions: Indices) -> "Table":
        known = {**self.columns, **self._values}
        columns = {name: values.take(positions, axis=0) for name, values in known.items()}
        return Table(columns, self.index.take(positions), self.number)

    def with_column(self, name: str, values: Values) -> "Table":
        """The same rows with a column under a new name."""
        extended = Table({**self.columns, name: values}, self.index, self.number)
        extended._values, extended._missing = dict(self._values), dict(self._missing)
        return extended
