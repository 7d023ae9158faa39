"""Notices that a column no longer holds the values that a model was made with.

A model does not copy large data, so the caller can still write to its memory, and Dask computes
its partitions anew for each pass. Both are checked with `checksum`.
"""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from linform.arrays import Floats, Indices

_RUN = 2048
_RUNS_AT_ONCE = 32
_SAMPLED_ROWS = 64
# Odd, so that no change to one integer cancels modulo 2**64.
_INTEGER_WEIGHTS = np.random.default_rng(0).integers(2**63, size=_RUN).astype(np.uint64) | 1
# They add up to less than 1, so that no sum of finite values overflows.
_WEIGHTS = np.random.default_rng(0).uniform(0.5, 1, _RUN) / _RUN


class Checksum(NamedTuple):
    """``sums`` has one number for each run of rows; ``gaps`` counts the NaNs and infinities."""

    sums: Floats
    gaps: int = 0

    def equals(self, other: "Checksum") -> bool:
        return self.gaps == other.gaps and np.array_equal(self.sums, other.sums)

    def total(self) -> float:
        """One number in place of ``sums``, which still depends on the order of the rows."""
        return float(checksum(self.sums).sums.sum())


def checksum(values: NDArray[Any]) -> Checksum:
    """Σ wᵢxᵢ over each run of 2,048 rows, with fixed random weights w.

    The weights make the sum depend on the rows' order. A hash of the bytes takes five times as
    long, whereas this costs the same as the search for NaN, which it replaces. Integers are summed
    exactly. An edit to a float is lost in rounding only below about 1e-12 of its neighbours' size.
    """
    if values.ndim > 1 or values.dtype.kind not in "fiub":
        # An array of objects gives their addresses.
        runs = (values[start : start + _RUN] for start in range(0, len(values), _RUN))
        return Checksum(np.array([zlib.crc32(run.tobytes()) for run in runs], np.float64))
    if values.dtype.kind != "f":
        exact = _weighted_sums(values.view(f"u{values.itemsize}"), _INTEGER_WEIGHTS)
        return Checksum((exact % np.uint64(2**53 - 1)).astype(np.float64))
    values = np.ascontiguousarray(values)  # a column of a row-major frame is slow to read twice
    sums = _weighted_sums(values, _WEIGHTS)
    if np.isfinite(sums).all():
        return Checksum(sums)
    gaps, pieces = 0, []
    for start in range(0, len(values), _RUN * _RUNS_AT_ONCE):
        piece = values[start : start + _RUN * _RUNS_AT_ONCE].copy()
        places = np.flatnonzero(~np.isfinite(piece))
        piece[places] = 0
        gaps += len(places)
        pieces.append(_weighted_sums(piece, _WEIGHTS))
    return Checksum(np.concatenate(pieces), gaps)


def _weighted_sums(values: NDArray[Any], weights: NDArray[Any]) -> NDArray[Any]:
    # Unlike BLAS, einsum adds in the same order every time, and wakes no threads.
    runs, rest = divmod(len(values), _RUN)
    sums = np.empty(runs + 1, np.result_type(values, weights))
    np.einsum("ij,j->i", values[: runs * _RUN].reshape(runs, _RUN), weights, out=sums[:-1])
    sums[-1] = np.einsum("j,j", values[runs * _RUN :], weights[:rest])
    return sums


# Within `compared_once`, the arrays that were found unedited.
_compared: ContextVar[set["SharedArray"] | None] = ContextVar("compared", default=None)


@contextmanager
def compared_once() -> Iterator[None]:
    """For a call of several passes, between which the caller cannot edit anything."""
    outer = _compared.get()
    token = _compared.set(set() if outer is None else outer)
    try:
        yield
    finally:
        _compared.reset(token)


class SharedArray:
    """An array that the caller can still write to, with a sample of what it held when it was read.

    `was_edited` needs its ``known`` checksum too.
    """

    def __init__(self, array: NDArray[Any], known: Checksum | None = None) -> None:
        self._array, self._checksum = array, known
        self._sample = self._sampled()
        self._copy: NDArray[Any] | None = None

    @classmethod
    def with_checksum(cls, array: NDArray[Any]) -> Self:
        return cls(array, checksum(array))

    def has_moved(self) -> bool:
        """The sample shows a shuffle or a new column at no cost, but not a small edit."""
        return self._sampled() != self._sample

    def was_edited(self, rows: Indices | None = None) -> bool:
        """Whether any of these rows was (None for all).

        A loop over groups cannot afford a checksum of the whole array for each. So the first
        request for some rows takes a copy, with which later ones are compared.
        """
        compared = _compared.get()
        if compared is not None and self in compared:
            return False
        if rows is not None and self._copy is not None:
            return self._array[rows].tobytes() != self._copy[rows].tobytes()
        assert self._checksum
        if self.has_moved() or not checksum(self._array).equals(self._checksum):
            return True
        if rows is not None:
            self._copy = self._array.copy()
        if compared is not None:
            compared.add(self)
        return False

    def _sampled(self) -> bytes:
        return self._array[:: len(self._array) // _SAMPLED_ROWS + 1].tobytes()
