"""Cholesky factorisation that keeps the column order and steps over dependent columns."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from linform.arrays import Floats, Mask
from linform.linalg.triangular import upper_inverse

#: Past this growth, what is left of a column drowns in the rounding of the cross-products.
UNREADABLE_GROWTH = 3e5
_PANEL = 64


@dataclass(frozen=True, eq=False)
class Sweep:
    """Gram-Schmidt on columns known only by their cross-products.

    Attributes
    ----------
    r
        Upper triangular, with a zero row for each column that is not ``kept``.
    remainders
        Unit upper triangular. Column j combines the columns into what is left of column j
        after the kept ones before it.
    pivots
        The norm of each remainder.
    bulk
        The norm that each remainder would have if nothing in it cancelled. Over the pivot this
        is the column's *growth*; rounding errors in the factor grow by its square.
    floors
        The norm of the data's own rounding in each remainder.
    """

    r: Floats
    remainders: Floats
    pivots: Floats
    bulk: Floats
    floors: Floats
    kept: Mask

    def inverse(self) -> Floats:
        """The inverse of ``r`` on the kept columns, and zero elsewhere."""
        inverse: Floats = self.remainders / np.where(self.kept, self.pivots, np.inf)
        return inverse


def sweep(gram: Floats, rounding: Floats) -> Sweep:
    """Factor ``gram``, where each column carries an error of norm ``rounding``."""
    with suppress(np.linalg.LinAlgError):
        r = np.linalg.cholesky(gram).T
        pivots = r.diagonal()
        remainders = upper_inverse(r)
        remainders *= pivots
        bulk = np.sqrt(gram.diagonal() @ np.square(remainders))
        floors = rounding @ np.abs(remainders)
        kept = _is_readable(pivots, bulk, floors)
        if kept.all():
            return Sweep(r, remainders, pivots, bulk, floors, kept)
    return _sweep_by_panels(gram, rounding)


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
        above = reciprocals[:start, None] * (earlier.T @ gram[:start, start:stop])
        r[:start, start:stop] = above
        remainders[:start, start:stop] = earlier @ (above * -reciprocals[:start, None])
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
    return Sweep(r, remainders, pivots, bulk, floors, reciprocals > 0)
