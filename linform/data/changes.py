"""Notices that a column no longer holds the values that a model was made with.

A model does not copy large data, so the caller can still write to its memory, and Dask computes
its partitions anew for each pass. Both are checked with `checksums`.
"""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from linform import threads
from linform.arrays import Floats, Indices
from linform.errors import DataError

_RUN = 2048
_PIECE, _SHORT_PIECE = 512 * _RUN, 16 * _RUN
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
        return float(_checksum(self.sums).sums.sum())


def checksums(arrays: Sequence[NDArray[Any]]) -> list[Checksum]:
    """For each array, Σ wᵢxᵢ over each run of 2,048 rows, with fixed random weights w.

    The weights make the sum depend on the rows' order. A hash of the bytes takes five times as
    long, whereas this costs the same as the search for NaN, which it replaces. Integers are summed
    exactly. An edit to a float is lost in rounding only below about 1e-12 of its neighbours' size.
    """
    n_rows = max(map(len, arrays), default=0)
    # The columns of a row-major frame share their memory, so each piece must stay in the cache.
    step = _PIECE if all(array.flags.c_contiguous for array in arrays) else _SHORT_PIECE
    pieces = [array[at : at + step] for at in range(0, n_rows or 1, step) for array in arrays]
    is_large = step == _PIECE and n_rows * len(arrays) >= threads.MANY_CELLS
    found = threads.in_threads(_checksum, pieces) if is_large else [*map(_checksum, pieces)]
    by_array = (found[number :: len(arrays)] for number in range(len(arrays)))
    return [
        Checksum(np.concatenate([each.sums for each in own]), sum(each.gaps for each in own))
        for own in by_array
    ]


def _checksum(values: NDArray[Any]) -> Checksum:
    if values.ndim > 1 or values.dtype.kind not in "fiub":
        # An array of objects gives their addresses.
        runs = (values[start : start + _RUN] for start in range(0, len(values), _RUN))
        return Checksum(np.array([zlib.crc32(run.tobytes()) for run in runs], np.float64))
    if values.dtype.kind != "f":
        exact = _weighted_sums(values.view(f"u{values.itemsize}"), _INTEGER_WEIGHTS)
        return Checksum((exact % np.uint64(2**53 - 1)).astype(np.float64))
    contiguous = np.ascontiguousarray(values)
    sums = _weighted_sums(contiguous, _WEIGHTS)
    if np.isfinite(sums).all():
        return Checksum(sums)
    filled = contiguous.copy() if values.flags.c_contiguous else contiguous
    gaps = np.flatnonzero(~np.isfinite(filled))
    filled[gaps] = 0
    return Checksum(_weighted_sums(filled, _WEIGHTS), len(gaps))


def _weighted_sums(values: NDArray[Any], weights: NDArray[Any]) -> NDArray[Any]:
    # Unlike BLAS, einsum adds in the same order every time, and wakes no threads.
    runs, rest = divmod(len(values), _RUN)
    sums: NDArray[Any] = np.einsum("ij,j->i", values[: runs * _RUN].reshape(runs, _RUN), weights)
    return np.append(sums, np.einsum("j,j", values[-rest:], weights[:rest])) if rest else sums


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
    """An array that the caller can still write to, with what is needed to notice that.

    A sample of its rows shows a shuffle or a new column at no cost. A small edit shows only if the
    ``checksum`` is given.
    """

    def __init__(self, array: NDArray[Any], checksum: Checksum | None = None) -> None:
        self.array, self.checksum = array, checksum
        self.copy: NDArray[Any] | None = None
        self._sample = self._sampled()

    @classmethod
    def with_checksum(cls, array: NDArray[Any]) -> Self:
        return cls(array, *checksums([array]))

    def has_moved(self) -> bool:
        return self._sampled() != self._sample

    def _sampled(self) -> bytes:
        return self.array[:: len(self.array) // _SAMPLED_ROWS + 1].tobytes()


def refuse_moved(arrays: Mapping[str, SharedArray]) -> None:
    """Refuse if the sample of any of these columns has changed."""
    for name, shared in arrays.items():
        if shared.has_moved():
            raise _edited(name)


def refuse_edited(arrays: Mapping[str, SharedArray], rows: Indices | None = None) -> None:
    """Refuse if any of these columns has changed, in these rows or (None) in any.

    A loop over groups cannot afford the whole checksum for each. So the first request for some
    rows takes a copy, with which later ones are compared.
    """
    compared, whole = _compared.get(), {}
    for name, shared in arrays.items():
        if compared is not None and shared in compared:
            continue
        if rows is None or shared.copy is None:
            whole[name] = shared
        elif shared.array[rows].tobytes() != shared.copy[rows].tobytes():
            raise _edited(name)
    if not whole:
        return
    refuse_moved(whole)
    found = checksums([shared.array for shared in whole.values()])
    for (name, shared), now in zip(whole.items(), found, strict=True):
        assert shared.checksum
        if not now.equals(shared.checksum):
            raise _edited(name)
        if rows is not None:
            shared.copy = shared.array.copy()
    if compared is not None:
        compared.update(whole.values())


def _edited(name: str) -> DataError:
    return DataError(
        f"Column {name!r} was edited after the model was made, and the model kept no copy of all "
        "the data. Make the model again, from a copy of the data if you will edit it."
    )
