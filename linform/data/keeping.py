"""Guards the columns that a model does not use, where copy-on-write does not.

They may be named later, as clusters or groups, or shown by ``augment``. Small ones are copied.
A large array stays the caller's, under a checksum, and is refused once it has been edited.
"""

import zlib
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas.api.extensions import ExtensionArray

#: Up to this many unused values, all are copied.
COPIED_CELLS = 2**20
_CHECKED_ROWS = 2**15


class Seal:
    """True while the array holds what it held at first."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array
        self._checksum = _checksum(array)

    def __bool__(self) -> bool:
        return _checksum(self._array) == self._checksum

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle holds a copy of the array, which nobody can edit.
        return bool, (bool(self),)


def _checksum(array: NDArray[Any]) -> int:
    """An array of objects gives their addresses."""
    total = 0
    for start in range(0, len(array), _CHECKED_ROWS):
        total = zlib.crc32(array[start : start + _CHECKED_ROWS].tobytes(), total)
    return total


def own_copy(values: Any) -> Any:
    """Of whatever a dict holds. What offers no copy, such as an Arrow array, stays as it is."""
    if isinstance(values, list):
        return list(map(copy, values) if holds_rows(values) else values)
    if isinstance(values, ExtensionArray):
        return values.copy()
    return copy(values) if hasattr(type(values), "__copy__") else values


def holds_rows(cells: list[Any]) -> bool:
    return bool(cells) and isinstance(cells[0], list | np.ndarray)
