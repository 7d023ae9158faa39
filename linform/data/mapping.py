"""The source for a dict of columns."""

from collections.abc import Mapping, Sequence, Sized
from copy import copy
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.extensions import ExtensionArray

from linform.data.alignment import align
from linform.data.changes import SharedArray
from linform.data.columns import Values, is_plain
from linform.data.memory import COPIED_CELLS, MemorySource
from linform.errors import DataError, listing


class MappingSource(MemorySource):
    """Lists, arrays and Series by name. A scalar stands for every row, a matrix for many columns.

    The used columns decide the number of rows, so the others may hold anything.
    """

    _edited_in_place = True

    def __init__(self, columns: Mapping[Any, Any]) -> None:
        given = {
            str(name): pd.Series(values) if isinstance(values, dict) else values
            for name, values in columns.items()
        }
        super().__init__(given, list(map(str, columns)))

    def peek(self) -> pd.DataFrame:
        return pd.DataFrame(columns=self._names)

    def _freeze(self, names: Sequence[str]) -> None:
        used = {name: self._data[name] for name in names or self._names}
        lengths = {name: n for name, values in used.items() if (n := _length(values)) is not None}
        if len(set(lengths.values())) > 1:
            by_length = {length: name for name, length in reversed(lengths.items())}
            found = listing(f"{name} has {length}" for length, name in sorted(by_length.items()))
            raise DataError(f"The columns must have the same length, but {found}.")
        labelled = [values.index for values in used.values() if isinstance(values, pd.Series)]
        n_rows = max(lengths.values(), default=1)
        self._index = labelled[0].copy() if labelled else pd.RangeIndex(n_rows)
        if self._lasting and len(self._data) > len(used):
            self._guard_unused(set(used))

    def _guard_unused(self, used: set[str]) -> None:
        unused = {name: given for name, given in self._data.items() if name not in used}
        arrays = {name: _array(given) for name, given in unused.items()}
        if sum(array.size for array in arrays.values()) > COPIED_CELLS:
            self._shared_unused = {
                name: SharedArray.with_checksum(array)
                for name, array in arrays.items()
                if array.size
            }
        for name, given in unused.items():
            if isinstance(given, pd.Series):
                unused[name] = given.copy(deep=name not in self._shared_unused)
            elif name not in self._shared_unused:
                unused[name] = _own_copy(given)
        self._data = self._data | unused

    def _read(self, names: Sequence[str]) -> dict[str, Values]:
        return {name: _column(name, self._data[name], self._index) for name in names}

    def _whole(self) -> pd.DataFrame:
        columns = {}
        for name, given in self._data.items():
            if name in self._held:
                columns[name] = self._held[name]
            elif _length(given) == len(self._index):
                try:
                    columns[name] = _column(name, given, self._index)
                except DataError:
                    continue  # Not a value per row, so not part of the table.
        flat = {name: values for name, values in columns.items() if values.ndim == 1}
        return pd.DataFrame(flat, self._index, copy=True)


def _array(given: Any) -> NDArray[Any]:
    """The NumPy array that the caller could edit, or else an empty one."""
    if isinstance(given, pd.Series) and isinstance(given.dtype, np.dtype):
        return np.asarray(given)
    return given if type(given) is np.ndarray and given.ndim else np.empty(0)


def _length(values: Any) -> int | None:
    if not (isinstance(values, Sized) and pd.api.types.is_list_like(values)):
        return None
    # A sparse matrix has a shape, but refuses len().
    shape = getattr(values, "shape", None)
    return shape[0] if shape else len(values)


def _column(name: str, given: Any, index: pd.Index) -> Values:
    """A copy of what was given, with a value for each row."""
    if isinstance(given, np.ndarray) and not given.ndim:
        given = given[()]
    if not pd.api.types.is_list_like(given):
        given = [given] * len(index)
    if getattr(given, "shape", ())[1:] == (1,) and isinstance(given, pd.DataFrame | np.ndarray):
        given = given.iloc[:, 0] if isinstance(given, pd.DataFrame) else np.ravel(given)
    if isinstance(given, pd.DataFrame):
        places = pd.Series(np.arange(len(given)), given.index)
        given = given.iloc[align(f"Column {name!r}", places, index)]
    if isinstance(given, list | tuple) and given and isinstance(given[0], int | float):
        # Numbers need no Series, which matters when one row is predicted.
        if set(map(type, given)) <= {int, float} and is_plain(numbers := np.array(given)):
            given = numbers
    elif getattr(given, "ndim", 1) > 1 or (isinstance(given, list) and _holds_rows(given)):
        given = _matrix(name, given)
    if is_plain(given) and len(given) == len(index):
        return given.copy()
    return align(f"Column {name!r}", given, index).rename(name)


def _matrix(name: str, given: Any) -> Values:
    try:
        matrix = np.asarray(given, np.float64)
    except (TypeError, ValueError):
        matrix = None
    if matrix is None or matrix.ndim != 2:
        raise DataError(
            f"Column {name!r} must hold one value, or one dense row of numbers, per row."
        )
    return matrix


def _own_copy(values: Any) -> Any:
    """Of whatever a dict holds. What offers no copy, such as an Arrow array, stays as it is."""
    if isinstance(values, list):
        return list(map(copy, values) if _holds_rows(values) else values)
    if isinstance(values, ExtensionArray):
        return values.copy()
    return copy(values) if hasattr(type(values), "__copy__") else values


def _holds_rows(cells: list[Any]) -> bool:
    return bool(cells) and isinstance(cells[0], list | np.ndarray)
