"""Cholesky factorisation that keeps the column order and steps over dependent columns."""

from dataclasses import dataclass

import numpy as np

from linform.arrays import Floats, Indices, Mask
from linform.linalg.triangular import BAND, multiply_from_left, multiply_from_right, upper_inverse

#: Past this growth, what is left of a column drowns in the rounding of the cross-products.
UNREADABLE_GROWTH = 3e5
# Columns are decided one by one within a panel of this many; BLAS does the rest.
_PANEL = 64
_NONE = np.empty(0, np.intp)


@dataclass(frozen=True, eq=False)
class Sweep:
    """Gram-Schmidt on columns known only by their cross-products.

    Attributes
    ----------
    r
        Upper triangular, with a zero row for each column that is not ``kept``.
    inverse
        The inverse of ``r`` on the kept columns, and zero elsewhere.
    skipped, skipped_remainders
        The columns that are not kept, and their ``remainders``.
    pivots
        The norm of each *remainder*: what is left of a column after the kept ones before it.
    bulk
        The norm that each remainder would have if nothing in it cancelled. Over the pivot this
        is the column's *growth*; rounding errors in the factor grow by its square.
    floors
        The norm of the data's own rounding in each remainder.
    """

    r: Floats
    inverse: Floats
    skipped: Indices
    skipped_remainders: Floats
    pivots: Floats
    bulk: Floats
    floors: Floats
    kept: Mask

    def remainders(self, columns: Indices) -> Floats:
        """The combinations that give these columns' remainders. Each ends in a 1 at its own."""
        remainders: Floats = self.inverse[:, columns] * self.pivots[columns]
        if len(self.skipped):
            is_skipped = ~self.kept[columns]
            places = self.skipped.searchsorted(columns[is_skipped])
            remainders[:, is_skipped] = self.skipped_remainders[:, places]
        return remainders


def sweep(gram: Floats, rounding: Floats) -> Sweep:
    """Factor ``gram``, where each column carries an error of norm ``rounding``."""
    return _sweep_at_once(gram, rounding) or _sweep_by_panels(gram, rounding)


def _sweep_at_once(gram: Floats, rounding: Floats) -> Sweep | None:
    """None unless every column is kept."""
    try:
        r = np.linalg.cholesky(gram).T
    except np.linalg.LinAlgError:
        return None
    inverse, pivots, squares = upper_inverse(r), r.diagonal(), gram.diagonal()
    bulk, floors = np.empty((2, len(r)))
    for start in range(0, len(r), BAND):
        stop = start + BAND
        sizes = np.abs(inverse[:stop, start:stop] * pivots[start:stop])
        bulk[start:stop] = (squares[:stop] @ sizes**2) ** 0.5
        floors[start:stop] = rounding[:stop] @ sizes
    kept = _is_readable(pivots, bulk, floors)
    if not kept.all():
        return None
    return Sweep(r, inverse, _NONE, inverse[:, :0], pivots, bulk, floors, kept)


def _is_readable(pivots: Floats, bulk: Floats, floors: Floats) -> Mask:
    return (pivots > floors) & (pivots * UNREADABLE_GROWTH > bulk)


def _sweep_by_panels(gram: Floats, rounding: Floats) -> Sweep:
    """LAPACK cannot skip a column without reordering, so decide each one here."""
    size = len(gram)
    r, remainders = np.zeros((size, size), order="F"), np.eye(size, order="F")
    pivots, bulk, floors, reciprocals = np.zeros((4, size))
    squares = gram.diagonal()
    for start in range(0, size, _PANEL):
        stop = min(start + _PANEL, size)
        earlier = remainders[:start, :start]
        above = r[:start, start:stop]
        above[...] = gram[:start, start:stop]
        multiply_from_right(above.T, earlier)
        above *= reciprocals[:start, None]
        remainders[:start, start:stop] = above * -reciprocals[:start, None]
        multiply_from_left(earlier, remainders[:start, start:stop])
        schur = gram[start:stop, start:stop] - above.T @ above
        for local, column in enumerate(range(start, stop)):
            remainder = remainders[:stop, column]
            pivots[column] = np.sqrt(max(schur[local, local], 0))
            bulk[column] = np.sqrt(squares[:stop] @ np.square(remainder))
            floors[column] = rounding[:stop] @ np.abs(remainder)
            if not _is_readable(pivots[column], bulk[column], floors[column]):
                continue
            reciprocals[column] = 1 / pivots[column]
            row = r[column, column:stop] = schur[local, local:] * reciprocals[column]
            schur[local:, local:] -= np.outer(row, row)
            shares = row[1:] * reciprocals[column]
            remainders[:stop, column + 1 : stop] -= np.outer(shares, remainder).T
    kept = reciprocals > 0
    skipped = np.flatnonzero(~kept)
    skipped_remainders = remainders[:, skipped]
    remainders /= np.where(kept, pivots, np.inf)
    return Sweep(r, remainders, skipped, skipped_remainders, pivots, bulk, floors, kept)
